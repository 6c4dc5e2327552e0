"""Each notebook shows what its text says: as stored, on its own fake, and switched to another endpoint."""

import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from keepthinking.testing import FakeClaude, call
from tests.examples.notebooks import EXAMPLES, METADATA, NOTEBOOKS, execute, read, shown

REFUSED = r"400 messages\.1\.content\.0: Invalid `signature` in `thinking` block"
QUICK_START = {
    "problem": ["Monday: It arrives tomorrow", REFUSED, "`system` prompt differs"],
    "fix": ["Monday: It arrives tomorrow", "Tuesday: Yes, it arrives today"],
    "report": ["2 kept, 0 lost; appended: prompt"],
    "timeline": ["Order 1041 is due", "1 prompt change", "2 kept at the last call, 0 lost in all"],
}
MCP = ["1 tool addition", "pump: 3", "1 tool removal", "3 kept at the last call, 0 lost in all"]
COMPACTED = [r"\b4\d\d\d tokens in", r"\b1\d\d\d tokens in; thinking blocks: 2 kept, 0 lost; compacted: 15"]
HANDED_OVER = ["1 handoff", "Refunded order 1041", "1 kept at the last call, 0 lost in all"]
# By notebook and cell id, the patterns that the output has, in order.
SHOWS = {
    "01_langchain_quick_start": QUICK_START,
    "02_llamaindex_quick_start": QUICK_START,
    "03_mcp_tools": {"problem": [REFUSED, "`tools` list differs"], "langchain": MCP, "llamaindex": MCP},
    "04_compaction": {
        "problem": [REFUSED, "is missing from this request"],
        "langchain": [*COMPACTED, "4 kept, 0 lost", "24 messages stored"],
        "llamaindex": [*COMPACTED, "4 kept, 0 lost", "24 messages stored, 10 active"],
    },
    "05_handoffs": {
        "problem": [REFUSED],
        "langchain": HANDED_OVER,
        "append": ["1 prompt change", "Refunded order 1041", "2 kept at the last call, 0 lost in all"],
        "llamaindex": HANDED_OVER,
    },
    "06_recovering_a_thread": {
        "problem": [REFUSED, REFUSED],
        "recover": ["ThinkingLostWarning", "0 kept, 2 lost; causes: api_mismatch; retries: 1"],
        "after": ["1 prompt change", "1 kept at the last call, 2 lost in all"],
        "edit": ["ThinkingLostWarning.* at message 8", "1 kept, 1 lost; causes: history_edited(?!.*retries)"],
    },
    "07_testing_your_agent": {
        "problem": ["the system prompt changed", "- Today is Monday", r"\+ Today is Tuesday", "1 failed in"],
        "fix": ["= 1 passed in"],
        "raise": [r"Thinking was lost at message 0 \(history_trimmed\)"],
    },
}
HANDOFF = [call("handoff", to_agent="billing", reason="Twice."), call("refund", order=1041), "Done."]
# What the other endpoint replies, the thinking that it then reads at the last call, and how many requests it refuses.
ELSEWHERE = {
    "01_langchain_quick_start": ([], 3, 1),
    "02_llamaindex_quick_start": ([], 3, 1),
    "03_mcp_tools": ([], 3, 1),
    "04_compaction": ([], 4, 1),
    "05_handoffs": ([HANDOFF[0], *HANDOFF * 3], 1, 1),
    "06_recovering_a_thread": ([], 1, 3),
    "07_testing_your_agent": ([], 1, 0),
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def assert_shows_its_story(path, notebook):
    cells = shown(notebook)
    assert cells["setup"].startswith("Using the fake API")
    for cell, patterns in SHOWS[path.stem].items():
        assert re.search("(?s:.*)".join(patterns), cells[cell]), f"Cell {cell!r} shows:\n{cells[cell]}"
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"] == []
    assert re.findall(r"(?:/tmp|/home|/root|/Users|site-packages|127\.0\.0\.1|localhost)\S*", str(outputs)) == []


@each_notebook
def test_it_runs_on_the_fake_even_with_a_key_in_the_environment(path):
    with FakeClaude() as billed:
        urls = dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"], billed.base_url)
        notebook = execute(read(path), ANTHROPIC_API_KEY=billed.api_key, **urls)
    assert billed.requests == []
    assert_shows_its_story(path, notebook)


@each_notebook
def test_the_live_setting_sends_it_to_the_users_endpoint(path):
    replies, kept, refused = ELSEWHERE[path.stem]
    with FakeClaude() as api:
        api.script(*replies)
        notebook = execute(
            read(path), KEEPTHINKING_LIVE="1", ANTHROPIC_BASE_URL=api.base_url, ANTHROPIC_API_KEY=api.api_key
        )
    assert shown(notebook)["setup"] == "Using the real API. Calls are billed.\n"
    assert (api.last.thinking_kept, len(api.failed)) == (kept, refused)


@each_notebook
def test_it_is_stored_with_the_output_of_one_clean_run(path):
    notebook = read(path)
    nbformat.validate(notebook)
    assert_shows_its_story(path, notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert notebook.metadata == METADATA
    assert [cell.id for cell in notebook.cells if cell.metadata] == []


def test_the_first_cell_can_be_run_again_and_only_a_1_goes_live():
    source = """
import os
import anthropic
from offline import use_fake_unless_live

for setting in ["", "0", "false", "1", "0"]:
    os.environ["KEEPTHINKING_LIVE"] = setting
    use_fake_unless_live("free")
    messages = [{"role": "user", "content": "Hello."}]
    reply = anthropic.Anthropic().messages.create(model="claude-opus-5-6", max_tokens=100, messages=messages)
    print(reply.content[-1].text)
"""
    with FakeClaude(rule=lambda seen: "paid") as api:
        notebook = new_notebook(cells=[new_code_cell(source, id="loop")])
        execute(notebook, ANTHROPIC_BASE_URL=api.base_url, ANTHROPIC_API_KEY=api.api_key)
    assert shown(notebook)["loop"].splitlines()[1::2] == ["free", "free", "free", "paid", "free"]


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


def test_the_readme_lists_every_notebook_and_no_link_is_broken():
    readme = (EXAMPLES / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"\]\((\w+)\.ipynb\)", readme) == [path.stem for path in NOTEBOOKS] == list(SHOWS)
    prose = [cell.source for path in NOTEBOOKS for cell in read(path).cells if cell.cell_type == "markdown"]
    links = re.findall(r"\]\(([^)#]+)", "\n".join([readme, *prose]))
    assert [link for link in links if not (EXAMPLES / link).is_file()] == []
