"""The stock class's arguments and methods."""

import copy
import pickle

import anthropic
import langchain_anthropic
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import IncompleteStreamError, OutputParserException
from langchain_core.messages import AIMessage, FunctionMessage, HumanMessage, SystemMessage, ToolMessage, trim_messages
from langchain_core.runnables import ConfigurableField
from pydantic import BaseModel

from keepthinking import ThinkingLostWarning
from keepthinking.langchain import ChatAnthropic, report
from keepthinking.testing import FakeClaude, Fault, Reply, call, text, thinking
from tests.langchain.apps import MODEL, PATHS, Thread, agent, answer, blocks, claude, told, weather
from tests.waits import NEVER

Stock = langchain_anthropic.ChatAnthropic
every_path = pytest.mark.parametrize("path", PATHS)
MARKER = {"type": "ephemeral"}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def begun(model, **arguments):
    """A history with one thinking block, made on Monday, and a new question."""
    question = HumanMessage("Hello.")
    return [question, model.invoke([SystemMessage("Today is Monday."), question], **arguments), HumanMessage("Go on.")]


def on_tuesday(history):
    return [SystemMessage("Today is Tuesday."), *history]


@pytest.mark.parametrize(
    "options",
    [
        {"model": "claude-haiku-4-5", "stop": ["END"]},
        {"model": "claude-sonnet-4-6", "thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2048},
        {"model": "claude-opus-4-8", "effort": "high", "inference_geo": "us", "betas": ["context-1m-2025-08-07"]},
        {"model": "claude-opus-4-8", "model_kwargs": {"service_tier": "auto"}, "container": "container_1"},
    ],
    ids=lambda options: "+".join(options),
)
def test_an_older_model_gets_the_request_that_stock_sends(api, options):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    pdf = {"type": "file", "base64": "JVBERi0=", "mime_type": "application/pdf"}
    history = [
        SystemMessage("Be brief."),
        HumanMessage(["Look.", image, pdf]),
        AIMessage("Checking.", tool_calls=[{"name": "weather", "args": {"text": "Oslo"}, "id": "functions.weather:0"}]),
        ToolMessage([image], tool_call_id="functions.weather:0"),
        HumanMessage("Well?"),
    ]
    for model in (claude(api, Stock, **options), claude(api, prompt_cache=False, **options)):
        model.bind_tools([weather], parallel_tool_calls=False).invoke(history)
    stock, ours = api.requests
    assert (ours.body, ours.betas) == (stock.body, stock.betas)


@every_path
def test_a_reply_has_what_the_stock_reply_has(path):
    replies = []
    for cls, options in ((Stock, {}), (ChatAnthropic, {"prompt_cache": False})):
        api = FakeClaude()
        api.script([thinking("Hm."), text("Let me look."), call("weather", text="Oslo")])
        replies.append(
            answer(
                claude(api, cls, **options), "Weather?", path, tools=claude(api).bind_tools([weather]).kwargs["tools"]
            )
        )
    stock, ours = replies
    assert (ours.text, ours.tool_calls) == (stock.text, stock.tool_calls)
    assert [block["type"] for block in ours.content_blocks] == [block["type"] for block in stock.content_blocks]
    for key in ("input_tokens", "output_tokens", "total_tokens", "output_token_details"):
        assert ours.usage_metadata.get(key) == stock.usage_metadata.get(key)
    for key in stock.response_metadata.keys() - {"usage"}:
        assert ours.response_metadata.get(key) == stock.response_metadata[key], key


@every_path
def test_usage_counts_the_cache(api, path):
    model, history = claude(api), [HumanMessage("word " * 3000)]
    for _ in range(3):
        history += [answer(model, history, path), HumanMessage("Go on.")]
    usage = history[-2].usage_metadata
    assert usage["input_tokens"] == api.last.input_tokens
    assert usage["input_token_details"]["cache_read"] == api.requests[1].input_tokens > 3000


def test_text_streams_as_strings_where_stock_does(api):
    class Tokens(BaseCallbackHandler):
        def on_llm_new_token(self, token, **details):
            tokens.append(token)

    tokens = []
    api.script("A reply that takes several chunks to arrive.", Reply([]))
    model = claude(api, model="claude-haiku-4-5", stream_usage=False)
    chunks = list(model.stream("Hello.", {"callbacks": [Tokens()]}))
    assert "".join(chunk.content for chunk in chunks) == "".join(tokens) == api.last.response["content"][0]["text"]
    assert not any(chunk.usage_metadata for chunk in chunks)
    assert answer(model, "Hello.", "stream").response_metadata["model_name"] == api.last.response["model"]


async def test_batch_and_the_async_forms(api):
    model = claude(api)
    history = on_tuesday(begun(model))
    replies = [*model.batch([history] * 2), *await model.abatch([history] * 2), await model.ainvoke(history)]
    replies.append([chunk async for chunk in model.astream(history)][-1])
    replies.append([event async for event in model.astream_events(history)][-1]["data"]["output"])
    replies.append(await (await model.astream_events(history, version="v3")).output)
    replies.append(model.generate([history]).generations[0][0].message)
    replies.append(claude(api, streaming=True).invoke(history))
    assert [report(reply).kept for reply in replies] == [seen.thinking_kept for seen in api.requests[1:]] == [1] * 10


@pytest.mark.parametrize("path", ["invoke", "stream", "v3", "ainvoke", "astream"])
@pytest.mark.parametrize(
    "fault",
    [*map(Fault, (400, 401, 403, 404, 429, 500, 529)), Fault(400, "prompt is too long: 9 tokens > 8 maximum")],
    ids=lambda fault: str(fault.message or fault.status),
)
async def test_errors_have_the_stock_types(api, path, fault):
    async def run(model):
        if path == "astream":
            return [chunk async for chunk in model.astream("Hello.")]
        return await model.ainvoke("Hello.") if path == "ainvoke" else answer(model, "Hello.", path)

    types = []
    for cls in (Stock, ChatAnthropic):
        api.script(fault)
        with pytest.raises(anthropic.APIStatusError) as caught:
            await run(claude(api, cls))
        types.append(caught.type)
    assert types[0] is types[1]
    assert len(api.requests) == 2


def test_a_stream_that_ends_early_is_an_error(api):
    api.script(Fault(cut_after=4))
    with pytest.raises((IncompleteStreamError, anthropic.APIConnectionError)):
        answer(claude(api), "Hello.", "stream")


async def test_a_stalled_stream_times_out(api):
    api.script(Fault(delay=NEVER))
    with pytest.raises(TimeoutError):
        await anext(claude(api, stream_chunk_timeout=0.02).astream("Hello."))


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (FunctionMessage("Rain.", name="weather"), "Message 1 is a FunctionMessage"),
        (AIMessage([{"type": "tool_use", "name": "weather"}]), r"Message 1 \(ai\) .* lacks 'id'"),
    ],
)
def test_a_bad_message_is_named(api, message, words):
    with pytest.raises(ValueError, match=words):
        claude(api).invoke([HumanMessage("Hello."), message, HumanMessage("Go on.")])
    assert api.requests == []


def test_a_bad_question_is_named(api):
    with pytest.raises(ValueError, match=r"Message 1 \(user\) .* type"):
        claude(api).invoke([HumanMessage("Hello."), HumanMessage([{"words": "Hello."}])])
    assert api.requests == []


def test_a_bad_option_is_named(api):
    with pytest.raises(ValueError, match="on_mismatch"):
        claude(api, on_mismatch="ignore")
    with pytest.raises(ValueError, match="on_prompt_change must be one of"):
        claude(api).invoke("Hello.", on_prompt_change="replace")


def test_a_conversation_goes_on_from_a_reply_in_the_llm_cache(api, mode):
    model = claude(api, cache=InMemoryCache())
    first, again = agent(api, model=model, mode=mode), agent(api, model=model, mode=mode)
    first.ask("Weather?")
    again.ask("Weather?")
    assert [seen.question for seen in api.requests].count("Weather?") == 1
    again.ask("And tomorrow?")
    assert (api.failed, api.last.thinking_kept) == ([], 3)


@pytest.mark.parametrize(
    "other",
    [
        {"scope": "user-2"}, {"secret": "another secret, long enough"}, {"betas": ["context-1m-2025-08-07"]},
        {"stop": ["END"]}, {"default_headers": {"anthropic-beta": "context-1m-2025-08-07"}}, {"output_version": "v1"},
    ],
    ids=lambda other: next(iter(other)),
)  # fmt: skip
def test_the_llm_cache_tells_settings_apart(api, other):
    cache = InMemoryCache()
    for options in ({}, {}, other, other):
        claude(api, cache=cache, **options).invoke("Hello.")
    assert len(api.requests) == 2


@pytest.mark.filterwarnings("ignore:keepthinking has no secret")
def test_the_llm_cache_gives_no_record_that_another_api_key_sealed(served_api):
    cache, history = InMemoryCache(), [HumanMessage("Hello.")]
    for key in ("a" * 40, "b" * 40, "b" * 40):
        model = ChatAnthropic(model=MODEL, max_tokens=99, api_key=key, base_url=served_api.base_url, cache=cache)
        reply = model.invoke([SystemMessage("It is Monday."), *history])
    model.invoke([SystemMessage("It is Tuesday."), *history, reply, HumanMessage("Again.")])
    assert ([seen.thinking_kept for seen in served_api.requests], served_api.failed) == ([0, 0, 1], [])


def test_the_llm_cache_tells_signed_in_users_apart(api):
    graph = agent(api, tools=[], model=claude(api, cache=InMemoryCache())).graph
    for number, user in enumerate(["user-1", "user-1", "user-2"]):
        Thread(graph, thread_id=str(number), langgraph_auth_user={"identity": user}).ask("Hello.")
    assert len(api.requests) == 2


def test_token_counting_measures_the_request_that_would_be_sent(api):
    model = claude(api)
    history = on_tuesday(begun(model))
    count = model.get_num_tokens_from_messages(history, tools=[weather])
    model.bind_tools([weather]).invoke(history)
    assert count == api.last.input_tokens
    history[1] = HumanMessage("word " * 200)
    assert trim_messages(history, max_tokens=100, token_counter=model, start_on="human") == history[-1:]
    assert api.failed == []


def test_images_and_documents_stay_bound(api):
    model = claude(api)
    image = {"type": "image", "base64": PIXEL, "mime_type": "image/png"}
    history = [HumanMessage([image, {"type": "text-plain", "text": "Notes.", "mime_type": "text/plain"}, "Look."])]
    history += [model.invoke(history), HumanMessage("Go on.")]
    model.invoke(on_tuesday(history))
    assert [block["type"] for block in blocks(api.last, "user")] == ["image", "document", "text", "text"]
    assert (api.failed, api.last.thinking_kept) == ([], 1)


class Trip(BaseModel):
    """A trip."""

    city: str


@pytest.mark.parametrize("name", [MODEL, "claude-opus-7", "claude-haiku-5-5", "claude-haiku-4-5"])
def test_structured_output_works_whether_or_not_a_tool_can_be_forced(api, name):
    structured = claude(api, model=name).with_structured_output(Trip)
    assert structured.invoke("Go to 'Oslo'.") == list(structured.stream("Go to 'Oslo'."))[-1] == Trip(city="Oslo")
    assert api.last.body["tool_choice"]["type"] == ("tool" if "haiku" in name else "auto")
    assert ("Trip" in told(api.last)) == ("opus" in name)


def test_structured_output_says_when_claude_answers_in_text(api):
    api.script("No.", "Still no.")
    with pytest.raises(OutputParserException, match="without a complete call to Trip"):
        claude(api).with_structured_output(Trip).invoke("Go.")


def test_the_applications_betas_and_thinking_are_sent(api):
    model = claude(api, betas=["context-1m-2025-08-07"], thinking={"type": "adaptive", "display": "summarized"})
    model.invoke(on_tuesday(begun(model)))
    assert "context-1m-2025-08-07" in api.last.betas
    assert api.last.body["thinking"]["display"] == "summarized"
    assert (model.betas, len(model.thinking), api.last.thinking_kept) == (["context-1m-2025-08-07"], 2, 1)


@every_path
def test_a_stock_history_is_adopted_even_with_thinking_set_on_the_model(api, path):
    history = on_tuesday(begun(claude(api, Stock)))
    model = claude(api, thinking={"type": "adaptive"})
    with pytest.warns(ThinkingLostWarning):
        history += [answer(model, history, path), HumanMessage("More.")]
    model.invoke(history)
    assert [(seen.status, seen.thinking_kept) for seen in api.requests[1:]] == [(400, 0), (200, 0), (200, 1)]


def test_the_applications_block_binding_is_respected(api):
    history = on_tuesday(begun(claude(api, Stock)))
    dropping, strict = (
        claude(api, thinking={"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": setting}})
        for setting in ("drop_block", "error")
    )
    with pytest.warns(ThinkingLostWarning):
        dropping.invoke(history)
    with pytest.raises(anthropic.BadRequestError):
        strict.invoke(history)
    assert [seen.status for seen in api.requests] == [200, 200, 400]


@every_path
def test_the_applications_cache_marker_on_a_reply_is_sent_beside_ours(api, path):
    model, question = claude(api), HumanMessage("Hello.")
    reply = answer(model, [question], path)
    reply.content[-1]["cache_control"] = MARKER
    model.invoke([question, reply, HumanMessage("Go on.")])
    assert blocks(api.last, "assistant")[-1]["cache_control"] == MARKER == api.last.body["cache_control"]
    assert (api.failed, api.last.thinking_kept) == ([], 1)


@every_path
def test_the_callers_messages_and_arguments_are_never_changed(api, path):
    model = claude(api, capabilities={"automatic_caching": False})
    arguments = {"tools": model.bind_tools([weather]).kwargs["tools"], "thinking": {"type": "adaptive"}}
    history = [SystemMessage([text("Today is Monday.")]), HumanMessage([text("Weather? ")])]
    history.append(answer(model, history, path, **arguments))
    history[0] = SystemMessage([text("Today is Tuesday.")])
    history += [ToolMessage([text("Rain. ")], tool_call_id=history[-1].tool_calls[0]["id"])]
    history += [AIMessage([text("Unrecorded. ")]), HumanMessage([text("Go on.")])]
    before = copy.deepcopy((history, arguments))
    answer(model, history, path, **arguments)
    assert (history, arguments) == before
    assert api.last.thinking_kept == 1


def test_a_message_that_is_edited_in_place_is_not_served_from_a_cache(api):
    model, history = claude(api), [HumanMessage([text("First wording.")])]
    model.invoke(history)
    history[0].content[0]["text"] = "Second wording."
    model.invoke(history)
    assert api.last.question == "Second wording."


@every_path
def test_the_last_container_is_reused(api, path):
    api.script(Reply("Done.", fields={"container": {"id": "container_1", "expires_at": "2026-01-01T00:00:00Z"}}))
    model, question = claude(api, reuse_last_container=True), HumanMessage("Run it.")
    model.invoke([question, answer(model, [question], path), HumanMessage("Again.")])
    assert api.last.body["container"] == "container_1"


def test_the_model_can_be_configured_copied_and_pickled(served_api):
    api = served_api
    model = ChatAnthropic(model=MODEL, max_tokens=99, base_url=api.base_url, api_key=api.api_key, secret="s" * 16)
    others = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model), model.bind(prompt_cache="1h")]
    others.append(
        model.configurable_fields(max_tokens=ConfigurableField("most")).with_config(configurable={"most": 50})
    )
    history = on_tuesday(begun(model))
    assert [report(other.invoke(history)).kept for other in others] == [1] * 4
    assert api.last.body["max_tokens"] == 50
    assert api.requests[-2].body["cache_control"]["ttl"] == "1h"


def test_a_model_newer_than_langchain_has_a_profile(api):
    profile = claude(api, model="claude-opus-7").profile
    assert (profile["max_input_tokens"], profile["mid_conversation_tools"]) == (1_000_000, True)
