"""A tool from a server doesn't take the whole request down."""

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.tools import FunctionTool

from keepthinking.testing import FakeClaude, call
from tests.chats import tool
from tests.histories.kit import assert_goes_on, on_wire
from tests.langchain import apps
from tests.llama_index import kit

NUMBER = {"type": "integer"}


def schema(**fields):
    return {**tool("odd"), "input_schema": {"type": "object", **fields}}


# The tool, what Claude must still read of it, and how many requests it takes to find the fault.
ODD = {
    "a long name": (tool("server_" * 30), "server_server_", 0),
    "a slash and a space": (tool("files/read all"), "files_read_all", 0),
    "no description": (tool("odd", None), "odd", 0),
    "an empty schema": ({**tool("odd"), "input_schema": {}}, "odd", 0),
    "anyOf at the top": (schema(anyOf=[{"properties": {"route": NUMBER}}, {"required": ["file"]}]), "anyOf", 0),
    "allOf at the top": (schema(allOf=[{"properties": {"route": NUMBER}}]), "route", 0),
    "brackets in a property": (schema(properties={"ids[]": NUMBER, "page": NUMBER}), "ids[]", 0),
    "the same tool twice": (tool("a"), "a", 0),
    "an old draft's tuple": (schema(properties={"range": {"type": "array", "items": [NUMBER, NUMBER]}}), "range", 1),
    "an old draft's required": (schema(properties={"page": {**NUMBER, "required": True}}), "page", 1),
}


@pytest.mark.parametrize("platform", ["api", "vertex"])
@pytest.mark.parametrize("late", [False, True], ids=["from the start", "late"])
@pytest.mark.parametrize("odd", ODD)
def test_an_odd_tool_is_offered(kind, odd, late, platform):
    (entry, words, refused), api = ODD[odd], FakeClaude(platform=platform)
    chat = kind(api, tools=[tool("a")])
    if late:
        chat.ask()
    chat.tools.append(entry)
    report = chat.ask()
    assert (report.retries, len(api.failed)) == (refused, refused)
    assert report.notices or (late and odd == "the same tool twice")
    assert_goes_on(chat, kept=1 + late)
    assert words in str(api.last.tools)


def test_names_that_differ_only_in_illegal_characters_stay_apart(start, api, mode):
    names = ["files.read", "files/read", "files_read"]
    chat = start(mode=mode, tools=list(map(tool, names)))
    api.rule = lambda seen: list(map(call, seen.tools))
    chat.messages.append(chat.user("Read."))
    chat.step(tool_choice={"type": "tool", "name": "files.read"})
    assert [name for _, name in chat.calls(chat.messages[-1])] == names
    chat.run_tools()
    assert (on_wire(api.last, "tool_use"), api.last.thinking_kept) == (api.requests[0].response["content"][1:], 1)


@pytest.mark.parametrize("how", ["invoke", "messages", "v3"])
def test_a_langchain_agent_runs_a_tool_with_a_dot(api, how):
    runs = []
    apps.agent(api, mode=how, tools=[apps.make_tool("files.read", runs=runs)]).ask("Read 'a'.")
    assert (runs, api.failed, api.last.thinking_kept) == ([("files.read", "a")], [], 1)


async def test_a_llama_index_agent_runs_a_tool_with_a_dot(api):
    output = await FunctionAgent(llm=kit.claude(api), tools=[FunctionTool.from_defaults(kit.add, "sums.add")]).run(
        "2, 3"
    )
    assert (output.tool_calls[0].tool_output.content, api.failed, api.last.thinking_kept) == ("5", [], 1)
