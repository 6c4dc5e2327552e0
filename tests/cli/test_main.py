"""The command as a process, `probe`, and the errors that it shares with `demo`."""

import re
import subprocess
import sys

import pytest

from keepthinking.cli import main
from keepthinking.testing import Fault, Gateway, Reply


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "keepthinking", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert all(command in done.stdout for command in ("demo", "explain", "probe"))
    assert not re.findall(r"\| +(anthropic|cryptography|langchain\w*|llama_index)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    "command", [["demo", "--framework", "langchain"], ["demo", "--framework", "llamaindex"], ["probe"]]
)
def test_an_unknown_model_is_one_line_of_error(command, fake_claude, capsys):
    assert main([*command, "--model", "no-such-model"]) == 2
    assert capsys.readouterr().err == f"keepthinking {command[0]}: the API answered 404: model: no-such-model\n"


@pytest.mark.parametrize("command", [["demo", "--live"], ["probe", "--model", "claude-opus-5-5"]])
def test_a_billed_command_without_a_key(command, fake_claude, monkeypatch, tmp_path, capsys):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    assert main(command) == 2
    assert "Set ANTHROPIC_API_KEY" in capsys.readouterr().err
    assert not fake_claude.requests


@pytest.mark.parametrize(
    ("model", "account", "script", "outcome", "calls"),
    [
        ("claude-opus-5-5", {}, [], "enforced:", 2),
        ("claude-opus-5-6", {"enforce": False}, [], "enforced:", 2),
        ("claude-opus-5-5", {"enforce": False}, [], "silent:", 3),
        ("claude-opus-5-5", {}, [Reply("No need to think.", think=False)], "inconclusive: the reply had no", 1),
        (
            "claude-haiku-4-5",
            {},
            [],
            "inconclusive: the reply had no thinking, so there was nothing to invalidate. This",
            1,
        ),
        ("claude-opus-5-5", {}, [Reply("Cut", "max_tokens")], "inconclusive: the reply stopped early", 1),
        ("claude-opus-5-5", {}, ["One.", Fault(400, "Something else.")], "inconclusive: the request was refused", 2),
        ("claude-opus-5", {}, [], "inconclusive: the API answered 200 and reported no stale", 3),
        (
            "claude-opus-5-5",
            {"enforce": False, "gateway": Gateway(strips_betas=True)},
            [],
            "inconclusive: the API answered 200 with no report",
            3,
        ),
    ],
)
def test_probe(fake_claude, capsys, model, account, script, outcome, calls):
    for name, value in account.items():
        setattr(fake_claude, name, value)
    fake_claude.script(*script)
    assert main(["probe", "--model", model]) == outcome.startswith("inconclusive")
    notice, result = capsys.readouterr().out.split("\n", 1)
    assert "billed" in notice
    assert result.startswith(outcome)
    assert len(fake_claude.requests) == calls
    assert not any("thinking" in seen.body for seen in fake_claude.requests)
