"""Tools that come and go, from real MCP servers, and calls to tools that have gone."""

import sys
from urllib.parse import urlsplit

import pytest
from langchain.tools import ToolRuntime
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools

from keepthinking.langchain import LiveToolsMiddleware
from keepthinking.testing import call
from tests.langchain.apps import Setup, agent, assert_all_kept, blocks, make_tool, tool_changes, weather
from tests.mcp_server import SCRIPT, http_server, write_tools


async def test_a_stdio_server_connects_late_rewords_reorders_leaves_and_returns(api, mode, tmp_path):
    listing, live = tmp_path / "tools.json", LiveToolsMiddleware()
    thread = agent(api, live, mode=mode)
    await thread.aask("Weather?")
    server = {"transport": "stdio", "command": sys.executable, "args": [SCRIPT, "stdio", str(listing)]}

    async def turn(question, **tools):
        write_tools(listing, **tools)
        live.set("files", await load_mcp_tools(session)) if tools else live.withdraw("files")
        before = tool_changes(api.last)
        await thread.aask(question)
        assert {name: tool["description"] for name, tool in api.last.tools.items()} == {
            "weather": "Use weather.",
            **tools,
        }
        return thread.messages[-2].text, tool_changes(api.last)[len(before) :]

    async with MultiServerMCPClient({"files": server}).session("files") as session:
        both = [("addition", "read"), ("addition", "write")]
        assert await turn("read 'a'", read="Reads.", write="Writes.") == ("read: a", both)
        assert await turn("write 'b'", read="Reads a file.", write="Writes.") == ("write: b", both[:1])
        assert await turn("read 'c'", write="Writes.", read="Reads a file.") == ("read: c", [])
        assert await turn("weather 'd'") == ("weather: d", [("removal", "read"), ("removal", "write")])
        assert await turn("read 'e'", read="Reads a file.", write="Writes.") == ("read: e", both)
    assert all(seen.body["tools"] == api.requests[0].body["tools"] for seen in api.requests)
    assert_all_kept(api, 11)


async def test_an_http_server_goes_down_and_comes_back_changed(api, tmp_path):
    listing, live = tmp_path / "tools.json", LiveToolsMiddleware()
    thread = agent(api, live, mode="messages", tools=[])
    await thread.aask("Hello.")
    write_tools(listing, read="Reads.", write="Writes.")
    with http_server(listing) as url:
        client = MultiServerMCPClient({"files": {"transport": "streamable_http", "url": url}})
        live.set("files", await client.get_tools())
        await thread.aask("read 'a'")
        assert thread.messages[-2].text == "read: a"

    live.withdraw("files")
    api.script(call("read", text="b"), "The files are out of reach.")
    assert (await thread.aask("read 'b'")).text == "The files are out of reach."
    assert (api.last.tools, thread.messages[-2].status) == ({}, "error")

    write_tools(listing, write="Writes.", read="Reads a file.")
    with http_server(listing, urlsplit(url).port):
        live.set("files", await client.get_tools())
        await thread.aask("read 'c'")
    assert thread.messages[-2].text == "read: c"
    assert api.last.tools["read"]["description"] == "Reads a file."
    assert_all_kept(api, 6)


def test_a_hidden_tool_that_claude_calls_anyway_is_not_run(api, mode):
    runs = []
    tools = [make_tool(name, runs=runs) for name in ("weather", "refund", "never_offered")]
    setup = Setup(offered=tools[:2])
    thread = agent(api, setup, mode=mode, tools=tools)
    api.script("Hello.", [call("refund", text="all"), call("weather", text="Oslo")], "No refund, and rain.")
    thread.ask("Hello.")
    setup.offered = tools[:1]
    assert thread.ask("Refund me.").text == "No refund, and rain."
    assert runs == [("weather", "Oslo")]
    assert blocks(api.last, "assistant")[-3:] == api.requests[1].response["content"]
    refused = blocks(api.last, "user")[-2]
    assert refused["is_error"]
    assert "not available" in refused["content"]
    assert "never_offered" not in api.last.text
    assert_all_kept(api, 2)


def test_a_tool_that_goes_while_claude_answers_is_not_run(api):
    runs, live = [], LiveToolsMiddleware()
    live.set("files", [make_tool("read", runs=runs)])
    api.rule = lambda seen: live.withdraw("files")
    thread = agent(api, live, tools=[])
    thread.ask("read 'a'")
    assert (runs, thread.messages[-2].status) == ([], "error")
    assert_all_kept(api, 1)


def test_a_plain_function_is_a_tool_and_gets_its_runtime(api):
    def count(text: str, runtime: ToolRuntime) -> str:
        """Counts the messages."""
        return f"{len(runtime.state['messages'])} messages"

    live = LiveToolsMiddleware()
    live.set("local", [count])
    thread = agent(api, live)
    thread.ask("count")
    assert thread.messages[-2].content == "2 messages"


def test_a_name_clash_is_named(api):
    live = LiveToolsMiddleware()
    live.set("first", [weather.model_copy(update={"description": "Another."})])
    with pytest.raises(ValueError, match="'weather' comes from both 'first' and 'second'"):
        live.set("second", [weather])
    with pytest.raises(ValueError, match="'weather' is given more than once"):
        agent(api, live).ask("Weather?")
