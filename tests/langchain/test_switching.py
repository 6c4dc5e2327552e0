"""Other models, providers, platforms and batches."""

import json

import httpx
import pytest
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI

from keepthinking import ThinkingLostWarning
from keepthinking.langchain import CompactionMiddleware, ContextEditingMiddleware, report
from keepthinking.testing import FakeClaude, Fault, Reply, call, text, thinking
from tests.langchain.apps import MODEL, Setup, agent, assert_all_kept, blocks, claude, clock, make_tool, told, weather


def other_provider(requests):
    """Calls the clock once, then answers."""

    def respond(request):
        requests.append(request)
        asked = {"id": "call_1", "type": "function", "function": {"name": "clock", "arguments": '{"text": "Oslo"}'}}
        message = {"role": "assistant", **({"tool_calls": [asked]} if len(requests) == 1 else {"content": "Noon."})}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return httpx.Response(200, json={"id": f"chat-{len(requests)}", "model": "other", "choices": [choice]})

    client = httpx.Client(transport=httpx.MockTransport(respond))
    return ChatOpenAI(
        model="other", api_key="unused", base_url="http://127.0.0.1:0", http_client=client, disable_streaming=True
    )


def test_another_provider_answers_one_turn_and_claude_returns(api, mode):
    requests, setup = [], Setup("Today is Monday.", [weather])
    middleware = CompactionMiddleware(), ContextEditingMiddleware(), ModelFallbackMiddleware(other_provider(requests))
    thread = agent(api, setup, *middleware, mode=mode, tools=[weather, clock])
    thread.ask("Weather?")
    setup.prompt, setup.offered = "Today is Tuesday.", [weather, clock]
    thread.ask("Weather?")
    api.script(Fault(529), Fault(529))
    with pytest.warns(UserWarning, match="had no effect on this call"):
        assert thread.ask("The time?").text == "Noon."
    thread.ask("Weather?")

    body = json.loads(requests[-1].content)
    assert body.keys() <= {"model", "messages", "tools", "stream"}
    assert [m["content"] for m in body["messages"] if m["role"] == "system"] == ["Today is Tuesday."]
    foreign = ("anthropic", "block_binding", "tool_addition", "kt2.", "signature")
    assert not any(word in f"{body} {dict(requests[-1].headers)}" for word in foreign)
    assert "Noon." in api.last.text
    assert ([seen.status for seen in api.failed], api.last.thinking_kept) == ([529, 529], 5)


@pytest.mark.parametrize("version", ["responses/v1", "v1"])
def test_another_providers_own_blocks_are_left_out(api, version):
    content = [
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "x"}},
        {"type": "text", "text": "Rain.", "annotations": [], "id": "msg_1"},
        {"type": "function_call", "call_id": "call_1", "name": "clock", "arguments": "{}", "id": "fc_1"},
    ]
    calls = [{"name": "clock", "args": {}, "id": "call_1"}]
    reply = AIMessage(content, tool_calls=calls, response_metadata={"model_provider": "openai"})
    if version == "v1":
        reply.content, reply.response_metadata["output_version"] = reply.content_blocks, "v1"
    claude(api).invoke([HumanMessage("Weather?"), reply, ToolMessage("Noon.", tool_call_id="call_1")])
    assert blocks(api.last, "assistant") == [text("Rain."), call("clock") | {"id": "call_1"}]


def test_an_older_claude_answers_one_turn(api, mode):
    setup = Setup("Today is Monday.", [weather])
    fallback = ModelFallbackMiddleware(claude(api, model="claude-sonnet-5"))
    thread = agent(api, setup, fallback, mode=mode, tools=[weather, clock])
    thread.ask("Weather?")
    setup.prompt, setup.offered = "Today is Tuesday.", [clock]
    api.script(Fault(529), "Noon.")
    with pytest.warns(ThinkingLostWarning, match="works on return"):
        thread.ask("The time?")
    assert (api.last.model, api.last.instructions, list(api.last.tools)) == (
        "claude-sonnet-5",
        [setup.prompt],
        ["clock"],
    )
    thread.ask("The time?")
    assert (api.last.model, len(api.failed)) == (MODEL, 1)
    assert api.last.thinking_kept == 4
    assert {loss.cause for loss in thread.losses()} == {"model_binding_mismatch"}


@pytest.mark.parametrize("asked_for", [True, False], ids=["fallbacks set", "set by a gateway"])
def test_a_server_side_fallback_in_the_middle_of_an_answer(api, mode, asked_for):
    runs = []
    marker = {"type": "fallback", "from": {"model": "claude-fable-5"}, "to": {"model": "claude-opus-4-8"}}
    content = [thinking("a"), call("book", text="declined"), marker, thinking("b"), call("book", text="wanted")]
    api.script(Reply(content, model="claude-opus-4-8"), "Booked.")
    options = {"model_kwargs": {"fallbacks": [{"model": "claude-opus-4-8"}]}} if asked_for else {}
    model = claude(api, model="claude-fable-5", **options)
    thread = agent(api, mode=mode, tools=[make_tool("book", runs=runs)], model=model)
    assert thread.ask("Book it.").text == "Booked."
    assert runs == [("book", "wanted")]
    assert blocks(api.last, "assistant") == api.requests[0].response["content"][2:]
    assert len([block for block in blocks(api.last, "user") if block["type"] == "tool_result"]) == 1
    assert "server-side-fallback-2026-07-01" in api.last.betas
    assert (api.failed, api.last.thinking_kept) == ([], 1)
    assert thread.messages[1].response_metadata["model_name"] == "claude-opus-4-8" or not asked_for


@pytest.mark.parametrize("platform", ["aws", "foundry", "vertex", "vertex-anthropic", "bedrock-mantle"])
async def test_a_clouds_client_keeps_thinking_through_prompt_and_tool_changes(platform, mode):
    with FakeClaude(platform=platform) as api:
        setup = Setup("Today is Monday.", [weather])
        thread = agent(api, setup, mode=mode, tools=[weather, clock], model=claude(api, secret="sixteen characters"))
        thread.ask("Weather?")
        setup.prompt, setup.offered = "Today is Tuesday.", [clock]
        await thread.aask("The clock in 'Oslo'?")
    assert thread.messages[-2].content == "clock: Oslo"
    assert ("Tuesday" in told(api.last), list(api.last.tools)) == (True, ["clock"])
    assert_all_kept(api, 3)


async def test_bedrock_keeps_thinking_through_a_prompt_change_and_a_tool_change(mode):
    with FakeClaude(platform="bedrock") as api:
        setup = Setup("Today is Monday.", [weather])
        thread = agent(api, setup, mode=mode, tools=[weather, clock], model=claude(api, secret="sixteen characters"))
        thread.ask("Weather?")
        setup.prompt = "Today is Tuesday."
        await thread.aask("Weather?")
        assert_all_kept(api, 3)
        setup.offered = [clock]
        thread.ask("The time?")
    assert (api.failed, list(api.last.tools), api.last.thinking_kept) == ([], ["clock"], 5)


def test_a_conversation_passes_through_a_batch(api):
    model, batches = claude(api), api.client().beta.messages.batches
    history = [SystemMessage("Today is Monday."), HumanMessage("Hello.")]
    history += [model.invoke(history), HumanMessage("The weather in 'Oslo'?")]
    history[0] = SystemMessage("Today is Tuesday.")

    item = model.to_batch_item(history, tools=[weather])
    batch = batches.create(requests=[{"custom_id": "1", "params": item.params}], betas=item.betas)
    (result,) = batches.results(batch.id)
    reply = model.from_batch_result(result, history, tools=[weather])
    assert item.params["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert (reply.tool_calls[0]["args"], report(reply).changes) == ({"text": "Oslo"}, ("prompt", "tool_added"))

    model.bind_tools([weather]).invoke([*history, reply, weather.invoke(reply.tool_calls[0])])
    assert_all_kept(api, 2)
    with pytest.raises(ValueError, match="its result is 'expired'"):
        model.from_batch_result({"custom_id": "1", "result": {"type": "expired"}}, history)
