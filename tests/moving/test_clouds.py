"""From `ChatAnthropicBedrock`, `ChatBedrockConverse` and `ChatAnthropicVertex`, with their settings and threads."""

import json
from base64 import b64encode
from pathlib import Path

import anthropic
import pytest
from langchain.chat_models import init_chat_model
from langchain_aws import ChatAnthropicBedrock, ChatBedrockConverse
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, messages_from_dict
from langgraph.checkpoint.memory import InMemorySaver

from keepthinking import ThinkingLostWarning
from keepthinking.langchain import ChatAnthropic, CompactionMiddleware, forget, report
from keepthinking.testing import FakeClaude, Reply, call, redacted_thinking, text, thinking
from keepthinking.testing.serving import encodings
from tests.langchain.apps import SECRET, Setup, agent, assert_all_kept, blocks, claude, sent, weather
from tests.moving.converse_api import ConverseApi

ON_BEDROCK = "eu.anthropic.claude-opus-5-5"
AWS = {"region_name": "eu-west-1", "aws_access_key_id": "AKIADUMMY", "aws_secret_access_key": "dummy"}
GUARDRAIL = {"guardrailIdentifier": "gr-1", "guardrailVersion": "2", "trace": "enabled"}
HEADERS = {
    "X-Amzn-Bedrock-GuardrailIdentifier": "gr-1",
    "X-Amzn-Bedrock-GuardrailVersion": "2",
    "X-Amzn-Bedrock-Trace": "ENABLED",
}
PNG = b"\x89PNG\r\n\x1a\n\x00"
modes = pytest.mark.parametrize("mode", ["invoke", "messages", "v3"])


@pytest.fixture
def api(monkeypatch):
    with FakeClaude(platform="bedrock") as api:
        monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", api.base_url)
        yield api


def assert_guarded_and_signed(api):
    for seen in api.requests:
        assert {name: seen.headers.get(name.lower()) for name in HEADERS} == HEADERS
        assert "Credential=AKIADUMMY/" in seen.headers["authorization"]
        assert "/eu-west-1/bedrock/" in seen.headers["authorization"]
        assert seen.headers["x-amz-security-token"] == "a session"


def by_string():
    return init_chat_model(
        f"anthropic_bedrock:{ON_BEDROCK}", **AWS, aws_session_token="a session", guardrails=GUARDRAIL
    )


def by_recipe():
    aws = {"aws_region": "eu-west-1", "aws_access_key": "AKIADUMMY", "aws_secret_key": "dummy"}
    aws |= {"aws_session_token": "a session", "default_headers": HEADERS}
    clients = {"client": anthropic.AnthropicBedrock(**aws), "async_client": anthropic.AsyncAnthropicBedrock(**aws)}
    return ChatAnthropic(model=ON_BEDROCK, secret=SECRET, **clients)


async def carry_on(api, model, saver, mode, kept):
    """Our model takes over a thread that has `kept` thinking blocks, and then the prompt changes."""
    setup = Setup()
    thread = agent(api, setup, mode=mode, model=model, checkpointer=saver)
    thread.ask("The weather in 'Rome'?")
    setup.prompt = "You are a travel agent.\nBe brief."
    await thread.aask("The weather in 'Bern'?")
    assert_all_kept(api, kept + 3)
    assert all(f"weather: {city}" in api.last.text for city in ("Oslo", "Rome", "Bern"))
    assert (report(thread.messages[-1]).kept, report(thread.messages[-1]).notices) == (kept + 3, ())


@modes
@pytest.mark.parametrize("build", [by_string, by_recipe])
async def test_from_chat_anthropic_bedrock(api, install, build, mode):
    saver, stock = InMemorySaver(), by_string()
    assert type(stock) is ChatAnthropicBedrock
    agent(api, mode=mode, model=stock, checkpointer=saver).ask("The weather in 'Oslo'?")
    install(secret=SECRET)
    model = build()
    assert type(model) is ChatAnthropic
    await carry_on(api, model, saver, mode, kept=2)
    assert_guarded_and_signed(api)


@pytest.mark.parametrize("build", [by_string, by_recipe])
def test_a_summary_and_a_call_with_its_own_headers_are_guarded_too(api, install, build):
    install(secret=SECRET)
    thread = agent(api, CompactionMiddleware(trigger=("messages", 5), keep=("messages", 1)), model=build())
    thread.ask("The weather?")
    thread.ask("The weather?")
    build().invoke("Hello.", extra_headers={"X-Request-Id": "1"})
    assert "compaction" in [seen.kind for seen in api.requests]
    assert_guarded_and_signed(api)


def test_a_bedrock_string_takes_both_classes_arguments(api, install):
    install(secret=SECRET, max_retries=7, max_tokens=100)
    model = init_chat_model(f"anthropic_bedrock:{ON_BEDROCK}", **AWS, max_tokens=200, on_mismatch="raise")
    assert (model.client.max_retries, model.max_tokens, model.on_mismatch) == (7, 200, "raise")
    assert model.model_kwargs == {}
    assert model.profile == ChatAnthropicBedrock(model=ON_BEDROCK, **AWS).profile


def test_a_guardrail_is_never_dropped_in_silence(api, install):
    install(secret=SECRET)
    with pytest.raises(TypeError, match="guardrail_config"):
        by_string().invoke("Hello.", guardrail_config=GUARDRAIL)
    install(client=by_recipe().client)
    with pytest.raises(ValueError, match="Set the connection in one place"):
        by_string()
    assert api.requests == []


def test_a_guardrails_verdict_is_in_a_streamed_reply(api, monkeypatch):
    verdict = {"amazon-bedrock-guardrailAction": "INTERVENED", "amazon-bedrock-trace": {"guardrail": {"input": {}}}}
    frame = encodings._aws_frame
    monkeypatch.setattr(encodings, "_aws_frame", lambda e: frame(e | verdict if e["type"] == "message_stop" else e))
    for model in (by_string(), by_recipe()):  # the stock class, then ours
        metadata = agent(api, mode="messages", model=model, tools=[]).ask("Hello.").response_metadata
        assert metadata.items() >= verdict.items()


def converse(api, model=ON_BEDROCK):
    boto = ConverseApi(api)
    return ChatBedrockConverse(model=model, client=boto, bedrock_client=boto, disable_streaming=False, **AWS)


def test_a_converse_string_is_left_alone_with_a_warning(api, install):
    install()
    boto = ConverseApi(api)
    settings = {"client": boto, "bedrock_client": boto, "guardrails": GUARDRAIL, **AWS}
    with pytest.warns(UserWarning, match="leaves Claude under 'bedrock_converse'") as caught:
        model = init_chat_model(f"bedrock_converse:{ON_BEDROCK}", **settings)
    assert (type(model), model.guardrail_config, caught[0].filename) == (ChatBedrockConverse, GUARDRAIL, __file__)
    assert type(init_chat_model("bedrock_converse:amazon.nova-pro-v1:0", **settings)) is ChatBedrockConverse


@modes
async def test_from_chat_bedrock_converse(api, mode):
    saver = InMemorySaver()
    api.script(
        Reply([thinking("Hm."), redacted_thinking(), text("Looking."), call("weather", text="Oslo")], think=False)
    )
    earlier = agent(api, mode=mode, model=converse(api), checkpointer=saver)
    earlier.ask("The weather in 'Oslo'?")
    assert earlier.messages[1].content[0]["type"] == ("reasoning" if mode == "v3" else "reasoning_content")
    await carry_on(api, by_recipe(), saver, mode, kept=3)
    assert blocks(api.last, "assistant")[:4] == api.requests[0].response["content"]


def test_converse_thinking_from_another_prompt_is_lost_and_the_content_stays(api):
    saver = InMemorySaver()
    agent(api, model=converse(api), checkpointer=saver).ask("The weather in 'Oslo'?")
    thread = agent(api, model=by_recipe(), checkpointer=saver, system_prompt="You are a guide.")
    with pytest.warns(ThinkingLostWarning, match="api_mismatch"):
        thread.ask("The weather in 'Rome'?")
    assert ("weather: Oslo" in api.last.text, api.last.thinking_kept) == (True, 1)


def test_forget_erases_converse_reasoning(api):
    api.script([thinking("PRIVATE"), "Noted."])
    thread = agent(api, model=converse(api))
    thread.ask("Hello.")
    assert "PRIVATE" in str(thread.messages)
    assert "PRIVATE" not in str(forget(thread.messages))


@pytest.mark.parametrize(("model", "signature"), [("us.deepseek.r1-v1:0", "theirs"), (ON_BEDROCK, "")])
def test_reasoning_that_claude_didnt_sign_is_left_out(api, model, signature):
    reasoning = {"type": "reasoning_content", "reasoning_content": {"text": "PRIVATE", "signature": signature}}
    cited = text("Rain.", citations=[{"title": "Forecast", "source_content": [{"text": "Rain"}], "location": {}}])
    metadata = {"model_provider": "bedrock_converse", "model_name": model}
    by_recipe().invoke([HumanMessage("Weather?"), AIMessage([reasoning, cited], response_metadata=metadata), "More."])
    assert ("PRIVATE" in sent(api.last), "Rain." in api.last.text, api.failed) == (False, True, [])


def test_converse_blocks_that_the_application_wrote(api):
    point, pdf = ChatBedrockConverse.create_cache_point(), b"%PDF-1.4"
    question = [
        {"text": "One."},
        {"type": "guard_content", "text": "Two."},
        {"guardContent": {"text": {"text": "Three."}}},
        {"image": {"format": "png", "source": {"bytes": PNG}}},
        {"type": "document", "document": {"format": "pdf", "name": "Plan", "source": {"bytes": pdf}}},
        {"document": {"format": "csv", "name": "Prices", "source": {"bytes": "Tromsø,9".encode()}}},
        point,
    ]
    called = AIMessage("", tool_calls=[{"id": "tooluse_a-B", "name": "weather", "args": {"text": "Oslo"}}])
    result = ToolMessage([{"type": "json", "json": {"rain": True}}, {"json": [1]}], tool_call_id="tooluse_a-B")
    history = [SystemMessage([{"text": "Be brief."}, point]), HumanMessage(question), called, result]
    claude(api, model=ON_BEDROCK, prompt_cache=False).bind_tools([weather]).invoke(history)

    *words, image, plan, prices, answered = blocks(api.last, "user")
    assert (api.failed, api.last.system, words) == ([], "Be brief.", [text("One."), text("Two."), text("Three.")])
    assert (image["source"]["data"], plan["source"]["data"]) == (b64encode(PNG).decode(), b64encode(pdf).decode())
    assert (prices["title"], prices["source"]["data"]) == ("Prices", "Tromsø,9")
    assert (answered["tool_use_id"], answered["content"]) == ("tooluse_a-B", [text('{"rain": true}'), text("[1]")])


@pytest.mark.parametrize("typed", [{}, {"type": "document"}])
def test_a_file_that_only_converse_reads_is_an_error(api, typed):
    sheet = {"document": {"format": "xlsx", "name": "Prices", "source": {"bytes": b"PK"}}}
    with pytest.raises(ValueError, match=r"Message 0 \(user\) can't be sent: .*xlsx"):
        by_recipe().invoke([HumanMessage([sheet | typed])])


@pytest.mark.parametrize("path", ["invoke", "stream"])
async def test_from_chat_anthropic_vertex(install, path):
    """The threads are as langchain-google-vertexai 3.3.0 stored them from the fake. Its pins conflict with ours."""
    stored = messages_from_dict(json.loads((Path(__file__).parent / "vertex_threads.json").read_text())[path])
    with FakeClaude(platform="vertex") as api:
        google = {"project_id": "my-project", "region": "europe-west1", "access_token": "dummy"}
        google |= {"base_url": api.base_url}
        clients = anthropic.AnthropicVertex(**google), anthropic.AsyncAnthropicVertex(**google)
        install(client=clients[0], async_client=clients[1], secret=SECRET)
        setup = Setup()
        thread = agent(api, setup, model="anthropic:claude-opus-5-5")
        thread.run({"messages": [*stored, ("user", "The weather in 'Rome'?")]})
        setup.prompt = "You are a travel agent.\nBe brief."
        await thread.aask("The weather in 'Bern'?")
    assert ([seen.thinking_kept for seen in api.requests], api.failed) == ([2, 3, 4, 5], [])
    assert all(message.text in api.last.text for message in stored)
    assert {seen.headers["authorization"] for seen in api.requests} == {"Bearer dummy"}
