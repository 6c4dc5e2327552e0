"""The manual's code runs, its links lead somewhere, and it lists what the library can report."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest

from keepthinking.core.api.capabilities import PLATFORMS, Capabilities
from keepthinking.core.repairs.content import RULES
from keepthinking.core.repairs.refused import REFUSALS
from keepthinking.core.report import ADVICE, Cause, Notice

ROOT = Path(__file__).parents[1]
WITH_DETAIL = {Notice.REFUSED: "refused:<name>", Notice.REPAIRED: "repaired:<rule>"}
PAGES = [ROOT / "README.md", *ROOT.glob("examples/*.md"), *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"```python\n(.*?)```", text(page), re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_the_examples_run_in_order(page, fake_claude, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in examples(page):
        exec(compile(code, name(page), "exec"), names)
        assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
    for key, value in names.items():
        if key.startswith("test_") and inspect.isfunction(value):
            value(fake_claude)
    assert fake_claude.failed == []
    assert {seen.headers.get("x-stainless-retry-count", "0") for seen in fake_claude.requests} <= {"0"}


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("examples/*.ipynb"))], ids=name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("troubleshooting", [*Cause, *(WITH_DETAIL.get(notice, notice) for notice in Notice)]),
        ("repairs", [*(rule.__name__ for rule in RULES), *(refusal.how for refusal in REFUSALS)]),
        ("platforms", [*PLATFORMS, *(field.name for field in fields(Capabilities))]),
    ],
)
def test_nothing_is_left_out(page, words):
    assert [word for word in words if f"`{word}`" not in text(ROOT / "docs" / f"{page}.md")] == []


def test_each_cause_has_advice():
    assert list(ADVICE) == list(Cause)
