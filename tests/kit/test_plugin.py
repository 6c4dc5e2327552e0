"""The `fake_claude` fixture, as a user's project meets it."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import anthropic
import httpx2
import pytest

from keepthinking import pytest_plugin
from keepthinking.testing import FakeClaude

REQUEST = {"model": "claude-opus-5-6", "max_tokens": 100, "messages": [{"role": "user", "content": "Hello."}]}


def run_pytest(folder, **files):
    for name, source in files.items():
        (folder / f"{name}.py").write_text(source)
    # Other packages' plugins may import anything, so only ours is loaded, by its entry point.
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "keepthinking"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


def test_the_plugin_costs_nothing_until_used(tmp_path):
    source = """
import sys
def test_nothing_is_loaded():
    assert "keepthinking.pytest_plugin" in sys.modules
    assert not {"anthropic", "httpx2", "cryptography", "keepthinking.testing"} & set(sys.modules)
"""
    assert "1 passed" in run_pytest(tmp_path, test_user=source)


def test_the_plugin_loads_with_only_what_pytest_6_and_pluggy_1_0_have(monkeypatch):
    """An error on loading would stop every pytest run in the environment, whether or not it uses the fixture."""

    def hookimpl(function=None, hookwrapper=False, optionalhook=False, tryfirst=False, trylast=False):
        return function or hookimpl

    monkeypatch.setitem(sys.modules, "pytest", SimpleNamespace(fixture=lambda function: function, hookimpl=hookimpl))
    assert "fake_claude" in runpy.run_path(pytest_plugin.__file__)


def test_the_manuals_agent_fails_with_the_cause_and_passes_once_the_import_is_changed(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "testing.md").read_text(encoding="utf-8")
    ours = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    stock = ours.replace("keepthinking.langchain", "langchain_anthropic")
    shown = run_pytest(tmp_path, test_ours=ours, test_stock=stock)
    assert "1 failed, 1 passed" in shown
    assert "FAILED test_stock.py" in shown
    assert re.search(r"E +- Today is Monday\.\nE +\+ Today is Tuesday\.", shown)


@pytest.fixture
def own_settings(monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "my-own-key")
    monkeypatch.setenv("ANTHROPIC_API_URL", "http://127.0.0.1:0")


@pytest.mark.usefixtures("own_settings")
def test_another_process_is_pointed_at_the_fake_and_gets_no_real_key(fake_claude):
    source = f"import anthropic; anthropic.Anthropic().messages.create(**{REQUEST})"
    subprocess.run([sys.executable, "-c", source], check=True)
    assert fake_claude.api_key in str(fake_claude.last.headers)
    assert "my-own-key" not in os.environ.values()
    assert os.environ["ANTHROPIC_API_URL"] == fake_claude.base_url


@pytest.fixture
def gateway():
    """Stands for a real endpoint, and notes what reaches it."""
    reached = []
    return reached, httpx2.MockTransport(lambda request: reached.append(request) or httpx2.Response(204))


async def test_a_client_with_its_own_key_and_address_reaches_the_fake_too(gateway, fake_claude):
    reached, transport = gateway
    options = {"api_key": "my-own-key", "base_url": "http://127.0.0.1:0/gateway"}
    anthropic.Anthropic(**options, http_client=httpx2.Client(transport=transport)).messages.create(**REQUEST)
    client = anthropic.AsyncAnthropic(**options, http_client=httpx2.AsyncClient(transport=transport))
    async with client.messages.stream(**REQUEST) as stream:
        assert "from the fake" in await stream.get_final_text()
    assert not reached
    assert ["my-own-key" in str(seen.headers) for seen in fake_claude.requests] == [False, False]


def test_a_cloud_client_reaches_the_fake(gateway, fake_claude):
    reached, transport = gateway
    fake_claude.platform = "vertex"
    options = {"access_token": "my-own-key", "project_id": "p", "region": "global", "base_url": "http://127.0.0.1:0"}
    anthropic.AnthropicVertex(**options, http_client=httpx2.Client(transport=transport)).messages.create(**REQUEST)
    assert not reached
    assert "my-own-key" not in str(fake_claude.last.headers)


def test_other_requests_and_other_fakes_are_left_alone(gateway, fake_claude):
    reached, transport = gateway
    httpx2.Client(transport=transport).get("http://127.0.0.1:0/weather")
    with FakeClaude() as served:
        served.client().messages.create(**REQUEST)
    (in_process := FakeClaude()).client().messages.create(**REQUEST)
    assert [len(seen) for seen in (reached, served.requests, in_process.requests, fake_claude.requests)] == [1, 1, 1, 0]
