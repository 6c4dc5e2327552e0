"""Each notebook shows what its text says: as stored, on its own fake, and switched to another endpoint."""

import re
import runpy

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from keepthinking.testing import FakeClaude
from tests.examples.notebooks import EXAMPLES, METADATA, NOTEBOOKS, execute, read, shown

QUICK_START = {
    "problem": ["It arrives tomorrow", "400 .* Invalid `signature` in `thinking` block", "`system` prompt differs"],
    "fix": ["It arrives tomorrow", "Yes, it arrives today", "2 kept, 0 lost; appended: prompt"],
    "timeline": ["Order 1041 is due", "1 prompt change", "2 kept at the last call, 0 lost in all"],
    "delete": [r"\AThinkingLostWarning(?!(?s:.*)Warning)", "0 kept, 3 lost; causes: text_removed", "1 kept, 0 lost"],
    "rescue": ["ThinkingLostWarning", "Yes, it arrives today", "0 kept, 2 lost; causes: api_mismatch; retries: 1"],
    "test": ["last instruction: .*Today is Tuesday"],
}
TOOLS = {
    "mcp": ["1 tool addition", "pump: 3", "1 tool removal", "3 kept at the last call, 0 lost in all"],
    "handoff": ["1 handoff", "Refunded order 1041", "1 kept at the last call, 0 lost in all"],
}
STREAM = [r"\AYes\. Book[^|]*\|[^|]+\|"]
PRODUCTION = {
    "store": ["1 kept, 0 lost", "3 kept, 0 lost"],
    "compaction": [r"4,\d+ tokens in", r"1,\d+ tokens in.* 2 kept, 0 lost.*compacted: 15", "4 kept", "24 messages"],
    "bill": [r"Fixed prompt.*\([+-]0%\)", r"With the time.*\(-[67]\d%\)"],
}
# By notebook and cell id, the patterns that the output has, in order.
SHOWS = {
    "langchain_1_quick_start": QUICK_START,
    "langchain_2_tools": TOOLS,
    "langchain_3_rag_chat": {
        "chat": ["1 thinking block: text_removed", "1 kept at the last call, 1 lost in all"],
        "stream": STREAM,
        "stored": ["2 kept, 0 lost"],
    },
    "langchain_4_production": PRODUCTION,
    "llamaindex_1_quick_start": QUICK_START,
    "llamaindex_2_tools": TOOLS,
    "llamaindex_3_rag_chat": {
        "chat": ["2 kept at the last call, 0 lost in all"],
        "stream": STREAM,
        "stored": ["3 kept, 0 lost"],
    },
    "llamaindex_4_production": PRODUCTION,
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def assert_shows_its_story(path, notebook):
    cells = shown(notebook)
    for cell, patterns in SHOWS[path.stem].items():
        assert re.search("(?s:.*)".join(patterns), cells[cell]), f"Cell {cell!r} shows:\n{cells[cell]}"
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"] == []
    assert re.findall(r"(?:/tmp|/home|/root|/Users|site-packages|127\.0\.0\.1|localhost)\S*", str(outputs)) == []


def words(notebook):
    """Its output without the figures, since token counts move with the frameworks' versions."""
    return {cell: " ".join(re.findall(r"[A-Za-z]+", text)) for cell, text in shown(notebook).items()}


@each_notebook
def test_it_runs_on_the_fake_as_stored_even_with_a_key_in_the_environment(path):
    with FakeClaude() as billed:
        urls = dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"], billed.base_url)
        notebook = execute(read(path), ANTHROPIC_API_KEY=billed.api_key, **urls)
    assert billed.requests == []
    assert shown(notebook)["setup"].startswith("Using the fake API")
    assert_shows_its_story(path, notebook)
    assert words(notebook) == words(read(path)), "Store it afresh: python -m tests.examples.notebooks"


@each_notebook
def test_the_live_setting_sends_it_to_the_users_endpoint(path):
    with FakeClaude(rule=runpy.run_path(EXAMPLES / "offline.py")["next_reply"]) as api:
        notebook = execute(
            read(path), KEEPTHINKING_LIVE="1", ANTHROPIC_BASE_URL=api.base_url, ANTHROPIC_API_KEY=api.api_key
        )
    assert shown(notebook)["setup"] == "Using the real API. Calls are billed.\n"
    assert_shows_its_story(path, notebook)
    assert max(seen.thinking_kept for seen in api.requests) >= 2
    assert len(api.failed) == (2 if "quick_start" in path.stem else 0)  # the problem, and the rescue's first try


@each_notebook
def test_it_is_stored_with_the_output_of_one_clean_run(path):
    notebook = read(path)
    nbformat.validate(notebook)
    assert_shows_its_story(path, notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert notebook.metadata == METADATA
    assert [cell.id for cell in notebook.cells if cell.metadata] == []


@each_notebook
def test_it_uses_one_framework_with_our_default_options(path):
    cells = read(path).cells
    other = "llama" if path.stem.startswith("langchain") else "langchain|langgraph"
    assert [cell.id for cell in cells if re.search(other, cell.source, re.IGNORECASE)] == []
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    assert re.findall("on_prompt_change|prompt_cache", code) == []


def test_the_first_cell_can_be_run_again_and_only_a_1_goes_live():
    source = """
import os
import anthropic
from offline import use_fake_unless_live

for setting in ["", "0", "false", "1", "0"]:
    os.environ["KEEPTHINKING_LIVE"] = setting
    use_fake_unless_live()
    messages = [{"role": "user", "content": "What do you sell?"}]
    reply = anthropic.Anthropic().messages.create(model="claude-opus-5-6", max_tokens=100, messages=messages)
    print(reply.content[-1].text)
"""
    with FakeClaude(rule=lambda seen: "paid") as api:
        notebook = new_notebook(cells=[new_code_cell(source, id="loop")])
        execute(notebook, ANTHROPIC_BASE_URL=api.base_url, ANTHROPIC_API_KEY=api.api_key)
    assert shown(notebook)["loop"].splitlines()[1::2] == [*3 * ["Bicycles and parts."], "paid", "Bicycles and parts."]


def test_a_kernel_has_no_key_and_only_loopback(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")
    source = """
import os, sys
print("ANTHROPIC_API_KEY" in os.environ)
try:
    sys.audit("socket.getaddrinfo", "example.invalid")  # only the event: nothing is looked up
except RuntimeError as error:
    print(error)
"""
    output = shown(execute(new_notebook(cells=[new_code_cell(source, id="probe")])))["probe"]
    assert output == "False\nNotebooks under test may only use loopback, not 'example.invalid'.\n"


def test_the_readme_lists_every_notebook():
    readme = (EXAMPLES / "README.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"\]\((\w+)\.ipynb\)", readme)) == [path.stem for path in NOTEBOOKS] == list(SHOWS)
