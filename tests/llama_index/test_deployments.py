"""MCP servers, other providers, clouds, gateways and batches."""

import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import anthropic
import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory
from llama_index.tools.mcp import BasicMCPClient, McpToolSpec

from keepthinking.llama_index import Anthropic, CompactingMemory, LiveTools, report
from keepthinking.testing import FakeClaude, Gateway, call
from tests import mcp_server
from tests.llama_index.kit import (
    MODEL,
    SECRET,
    OtherProvider,
    add,
    ask,
    claude,
    kept,
    lookup,
    multiply,
    system,
    user,
)


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_an_mcp_server_comes_late_rewords_reorders_goes_and_returns(api, llm, tmp_path, transport):
    listing, live, memory = tmp_path / "tools.json", LiveTools(), Memory.from_defaults()
    agent = FunctionAgent(llm=llm, tools=[add], tool_retriever=live)

    async def list_tools(client, **tools):
        mcp_server.write_tools(listing, **tools)
        live.set("server", await McpToolSpec(client).to_tool_list_async())

    async def turn(*script):
        """The changes announced for this turn, and what its tools answered."""
        api.script(*script, "Done.")
        output = await agent.run("Go.", memory=memory)
        replies = [message for message in (await memory.aget())[-1 - 2 * len(script) :] if message.role == "assistant"]
        changes = [change for reply in replies for change in report(reply).changes]
        return changes, [made.tool_output.content for made in output.tool_calls]

    def connect(servers, port=0):
        if transport == "stdio":
            return BasicMCPClient(sys.executable, args=[mcp_server.SCRIPT, "stdio", str(listing)])
        return BasicMCPClient(servers.enter_context(mcp_server.http_server(listing, port)))

    await turn()
    with ExitStack() as servers:
        client = connect(servers)
        await list_tools(client, echo="Echoes.", shout=None)
        changes, (answer,) = await turn(call("echo", text="hi"))
        assert (changes, "echo: hi" in answer) == (["tool_added", "tool_added"], True)
        await list_tools(client, shout=None, echo="Repeats.")
        assert "tool_added" in (await turn())[0]
        assert api.last.tools["echo"]["description"] == "Repeats."
        await list_tools(client, echo="Repeats.", shout=None)
        assert await turn() == ([], [])
    live.withdraw("server")
    changes, (answer,) = await turn(call("echo", text="anyone?"))
    assert (changes, "not found" in answer, list(api.last.tools)) == (["tool_removed"] * 2, True, ["add"])
    with ExitStack() as servers:
        await list_tools(connect(servers, urlsplit(client.command_or_url).port), echo="Repeats.")
        changes, (answer,) = await turn(call("echo", text="back"))
        assert (changes, "echo: back" in answer) == (["tool_added"], True)

    assert (kept(api), api.failed) == (list(range(9)), [])
    assert all(seen.body["tools"] == api.requests[0].body["tools"] for seen in api.requests)


def test_two_sources_cannot_give_the_same_tool():
    live = LiveTools()
    live.set("one", [add])
    with pytest.raises(ValueError, match="'add' comes from both"):
        live.set("two", [add])
    assert [tool.metadata.name for tool in live.retrieve("anything")] == ["add"]


def test_a_connector_server_added_late_keeps_thinking_and_its_token_stays_out_of_the_history(api, llm):
    server = {"type": "url", "url": "https://mcp.example.com/x", "name": "docs", "authorization_token": "PRIVATE"}
    history = []
    ask(llm, history, "One.")
    ask(llm, history, "Two.", mcp_servers=[server])
    ask(llm, history, "Three.", mcp_servers=[server])

    assert (list(api.last.tools), kept(api), api.failed) == (["mcp:docs"], [0, 1, 2], [])
    assert "PRIVATE" not in str([message.model_dump() for message in history])


async def test_another_provider_takes_a_turn_and_claudes_thinking_is_valid_on_return(api, llm):
    function = {"name": "multiply", "arguments": '{"a": 2, "b": 3}'}
    other = OtherProvider({"content": None, "tool_calls": [{"id": "call_1", "type": "function", "function": function}]})
    memory = Memory.from_defaults()
    for model, tools, day in [(llm, [add], 1), (llm, [multiply], 2), (other.llm, [multiply], 3), (llm, [add], 4)]:
        agent = FunctionAgent(llm=model, tools=tools, system_prompt=f"It is day {day}.", streaming=False)
        await agent.run("2 and 3?", memory=memory)

    for request in other.requests:
        sent = request.content.decode() + str(request.headers)
        assert not [word for word in ("keepthinking", "kt2.", "signature", "anthropic", "day 1") if word in sent]
    assert "From elsewhere." in api.last.text
    assert str(api.last.body).count("call_1") == 2
    assert (kept(api), api.failed) == ([0, 1, 2, 3, 4, 5], [])


@pytest.mark.filterwarnings("ignore:.*model_binding_mismatch")
async def test_a_detour_to_an_older_claude_model(api, llm):
    memory = Memory.from_defaults()
    for model, tools, day in [(llm, [add], 1), (claude(api, "claude-sonnet-4-5"), [multiply], 2), (llm, [lookup], 3)]:
        await FunctionAgent(llm=model, tools=tools, system_prompt=f"Day {day}.").run("2, 3?", memory=memory)
        assert (list(api.last.tools), f"Day {day}." in api.last.instructions[-1]) == ([tools[0].__name__], True)

    assert (kept(api)[-2:], api.failed) == ([2, 3], [])


async def changing_agent(llm, memory, tool_sets):
    for day, tools in enumerate(tool_sets):
        await FunctionAgent(llm=llm, tools=tools, system_prompt=f"It is day {day}.").run("2 and 3?", memory=memory)


@pytest.mark.parametrize("platform", ["aws", "foundry", "vertex", "vertex-anthropic", "bedrock-mantle"])
async def test_a_cloud_through_its_own_client_keeps_thinking(platform):
    api = FakeClaude(platform=platform)
    await changing_agent(claude(api), Memory.from_defaults(), [[add], [add, multiply], [multiply]])

    assert (kept(api), list(api.last.tools), api.failed) == ([0, 1, 2, 3, 4, 5], ["multiply"], [])


async def test_bedrock_through_the_stock_arguments_keeps_thinking_when_the_tools_change():
    with FakeClaude(platform="bedrock") as api:
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        llm = Anthropic(f"us.anthropic.{MODEL}", base_url=api.base_url, aws_region="us-east-1", secret=SECRET, **keys)
        await changing_agent(llm, Memory.from_defaults(), [[add], [add], [multiply]])

    assert (kept(api), list(api.last.tools), api.failed) == ([0, 1, 2, 3, 4, 5], ["multiply"], [])


def test_the_stock_arguments_choose_vertex():
    llm = Anthropic(region="europe-west1", project_id="ours")  # no call: that would look for credentials
    assert (type(llm.client), type(llm.async_client)) == (anthropic.AnthropicVertex, anthropic.AsyncAnthropicVertex)
    assert (llm.client.region, llm.client.project_id) == ("europe-west1", "ours")


async def test_without_on_demand_compaction_our_memory_is_still_bounded():
    api, memory = FakeClaude(platform="vertex-anthropic"), CompactingMemory.from_defaults(token_limit=3_000)
    with pytest.warns(Warning, match="plain_summary"):
        await changing_agent(claude(api), memory, [[lookup]] * 12)

    assert (max(seen.input_tokens for seen in api.requests) < 3_500, api.failed) == (True, [])
    assert len(await memory.aget()) < len(await memory.aget_all()) == 48


async def test_a_gateway_that_refuses_the_setting_fails_only_once():
    api = FakeClaude(gateway=Gateway(refuses=("block_binding",)))
    await changing_agent(claude(api), Memory.from_defaults(), [[add], [multiply]])

    assert (kept(api), api.failed) == ([0, 0, 1, 2, 3], api.requests[:1])


def test_a_batch_turn_continues_a_conversation(api, llm):
    history = [system("It is Monday.")]
    ask(llm, history, "One.")
    history = [system("It is Tuesday."), *history[1:], user("Two.")]
    item = llm.to_batch_item(history, max_tokens=2_000)
    batches = llm.client.beta.messages.batches
    batch = batches.create(requests=[{"custom_id": "1", "params": item.params}], betas=item.betas)
    (entry,) = batches.results(batch.id)
    history.append(llm.from_batch_result(entry, history, max_tokens=2_000))
    ask(llm, history, "Three.")

    assert item.params["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert (report(history[-3]).changes, [seen.thinking_kept for seen in api.requests]) == (("prompt",), [0, 1, 2])
