"""The drop-in surface: arguments, content, events, structured output and secrets."""

import base64
import copy
import inspect
import json
import pickle
from types import SimpleNamespace

import anthropic
import pytest
from llama_index.core.base.llms.types import (
    AudioBlock,
    CacheControl,
    CachePoint,
    CitableBlock,
    DocumentBlock,
    ImageBlock,
    TextBlock,
)
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.llms import ChatMessage
from llama_index.core.prompts import PromptTemplate
from llama_index.core.tools import FunctionTool, ToolMetadata
from pydantic import BaseModel, Field

from keepthinking import Compaction, PrefixMismatchError, ThinkingLostWarning
from keepthinking.llama_index import Anthropic, report
from keepthinking.llama_index.convert import streams
from keepthinking.testing import FakeClaude, Fault, Reply, call, text
from tests.llama_index.kit import SECRET, add, ask, claude, system, user

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
SERVER = {"type": "url", "url": "https://mcp.example.com/PRIVATE", "name": "docs", "authorization_token": "PRIVATE"}


@pytest.fixture
def events(monkeypatch):
    heard = []
    handler = SimpleNamespace(handle=lambda event, **_: heard.append(event))
    monkeypatch.setattr(get_dispatcher(), "event_handlers", [handler])
    return heard


async def answer(llm, method):
    """The last response of one of the eight ways to call."""
    value = getattr(llm, method)([user("Hi.")] if "chat" in method else "Hi.")
    value = await value if inspect.isawaitable(value) else value
    if "stream" not in method:
        return value
    responses = [item async for item in value] if method.startswith("a") else list(value)
    assert "".join(response.delta for response in responses) == "Hello there."
    return responses[-1]


@pytest.mark.parametrize(
    "method", [a + s + k for a in ("", "a") for s in ("", "stream_") for k in ("chat", "complete")]
)
async def test_each_way_to_call_answers_and_is_counted_and_limited_once(api, events, method):
    waits = []

    async def wait():
        waits.append(1)

    counter, limiter = TokenCountingHandler(), SimpleNamespace(acquire=lambda: waits.append(1), async_acquire=wait)
    api.script("Hello there.")
    response = await answer(claude(api, callback_manager=CallbackManager([counter]), rate_limiter=limiter), method)

    assert (str(response).removeprefix("assistant: "), waits) == ("Hello there.", [1])
    assert counter.prompt_llm_token_count == api.last.input_tokens
    assert counter.completion_llm_token_count == api.last.usage["output_tokens"]
    kind = "LLMChat" if "chat" in method else "LLMCompletion"
    stages = ["Start", "InProgress", "End"] if "stream" in method else ["Start", "End"]
    assert list(dict.fromkeys(event.class_name() for event in events)) == [f"{kind}{s}Event" for s in stages]
    assert all(getattr(event, "messages", None) == [user("Hi.")] or event.prompt == "Hi." for event in events)


def test_cached_tokens_are_counted_as_prompt_tokens(api):
    counter = TokenCountingHandler()
    llm, history = claude(api, callback_manager=CallbackManager([counter])), [system("A long prompt. " * 2_000)]
    for question in ("One.", "Two.", "Three."):
        ask(llm, history, question)

    assert api.last.usage["cache_read_input_tokens"] > 5_000
    assert counter.llm_token_counts[-1].prompt_token_count == api.last.input_tokens


def test_it_takes_the_stock_arguments_in_their_order():
    from llama_index.llms.anthropic import Anthropic as Stock

    theirs = list(inspect.signature(Stock.__init__).parameters)
    assert list(inspect.signature(Anthropic.__init__).parameters)[: len(theirs)] == theirs


def test_the_stock_arguments_reach_the_api(api):
    search = {"type": "web_search_20250305", "name": "web_search"}
    with api:
        llm = Anthropic(
            base_url=api.base_url,
            api_key=api.api_key,
            secret="a secret for the test",
            default_headers={"x-team": "blue"},
            system_prompt="Be brief.",
            thinking_dict={"type": "adaptive", "display": "summarized"},
            tools=[search],
            betas=["advisor-tool-2026-03-01"],
            additional_kwargs={"stop_sequences": ["END"]},
        )
        llm.predict(PromptTemplate("Say {word}."), word="hi")

    body = api.last.body
    assert (body["system"], body["tools"], body["stop_sequences"]) == ("Be brief.", [search], ["END"])
    assert (body["thinking"]["display"], body["max_tokens"], api.last.question) == ("summarized", 16_384, "Say hi.")
    assert (api.last.headers["x-team"], "advisor-tool-2026-03-01" in api.last.betas) == ("blue", True)


@pytest.mark.parametrize("model", ["claude-fable-5-2", "global.anthropic.claude-opus-9-1-v1:0", "our-gateway-alias"])
def test_any_model_name_has_metadata(model):
    metadata = Anthropic(model).metadata
    assert (metadata.model_name, metadata.is_function_calling_model) == (model, True)
    assert metadata.context_window >= 200_000


def test_sampling_parameters_are_left_out_with_a_warning(api):
    with pytest.warns(UserWarning, match="temperature is not sent"):
        llm = claude(api, "claude-sonnet-4-6", temperature=0)
    with pytest.warns(UserWarning, match="top_p is not sent"):
        llm.complete("Hi.", top_p=0.5)
    assert (api.last.status, {"temperature", "top_p"} & api.last.body.keys()) == (200, set())


async def test_a_large_max_tokens_needs_no_stream(api):
    llm = claude(api, max_tokens=64_000)
    llm.complete("Hi.")
    await llm.acomplete("Hi.")
    assert [seen.body["max_tokens"] for seen in api.requests] == [64_000, 64_000]


def test_the_default_max_tokens_leaves_room_beyond_a_thinking_budget(api):
    claude(api, "claude-sonnet-4-5", thinking_dict={"type": "enabled", "budget_tokens": 20_000}).complete("Hi.")
    assert (api.last.status, api.last.body["max_tokens"]) == (200, 36_384)


def test_options_are_taken_per_call(api, llm):
    history = [system("One.")]
    ask(llm, history, "Hi.", scope="ada")
    history[1] = user("Edited.")
    with pytest.raises(PrefixMismatchError):
        ask(llm, history, "Again.", scope="ada", on_mismatch="raise")
    assert len(api.requests) == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"on_mismatch": "ignore"}, "on_mismatch"), ({"secret": "short"}, "16 characters"), ({"modle": "x"}, "modle")],
)
def test_a_bad_argument_is_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        Anthropic(**arguments)


async def test_a_missing_or_wrong_client_is_an_error_not_another_endpoint(api):
    with pytest.raises(ValueError, match="async_client="):
        await Anthropic(client=api.client()).acomplete("Hi.")
    with pytest.raises(TypeError, match="client must be a sync client"):
        Anthropic(client=api.async_client())
    with pytest.raises(ValueError, match="needs client="):
        Anthropic.from_json(claude(api).to_json()).complete("Hi.")


def test_no_credential_is_serialised_printed_or_put_in_an_event(api, events):
    headers = {"authorization": "Bearer PRIVATE"}
    with api:
        llm = Anthropic(
            base_url=api.base_url,
            api_key="sk-ant-PRIVATE",
            aws_secret_access_key="PRIVATE",
            secret="PRIVATE" * 3,
            default_headers=headers,
            mcp_servers=[SERVER],
            additional_kwargs={"extra_headers": headers},
        )
        response = llm.chat([user("Hi.")], mcp_servers=[{**SERVER, "name": "more"}], extra_headers=headers)
        shown = [repr(llm), str(llm), llm.to_json(), llm.to_payload(), pickle.dumps(llm), response.model_dump_json()]
        assert "PRIVATE" not in str([*shown, *(event.model_dump() for event in events)])
        assert len(api.last.body["mcp_servers"]) == len(events) == 2
        assert copy.deepcopy(llm).complete("Still connected?").text


def test_a_password_in_the_base_url_is_used_and_not_shown():
    llm = Anthropic(base_url="http://app:PRIVATE@127.0.0.1/v1", api_key="none")
    assert ("PRIVATE" in str(llm.client.base_url.password), "PRIVATE" in repr(llm) + llm.to_json()) == (True, False)


def test_settings_survive_json_and_pickle(api):
    llm = Anthropic(max_tokens=999, aws_region="eu-west-1", compaction=Compaction(("tokens", 5_000)), scope="ada")
    for loaded in (Anthropic.from_json(llm.to_json()), pickle.loads(pickle.dumps(llm))):
        assert (loaded.max_tokens, loaded.aws_region, loaded.scope) == (999, "eu-west-1", "ada")
        assert loaded.compaction.clauses == llm.compaction.clauses


def test_images_documents_and_search_results(api, llm, tmp_path):
    (tmp_path / "notes.txt").write_text("abcd")
    pdf = b"%PDF-1.4 and so on"
    blocks = [
        ImageBlock(image=PNG),
        DocumentBlock(data=pdf),
        DocumentBlock(path=tmp_path / "notes.txt"),
        CitableBlock(title="Tea", source="tea.md", content="Tea is hot."),
    ]
    llm.chat([ChatMessage(blocks=blocks)])

    image, document, notes, found = api.last.body["messages"][0]["content"]
    assert image["source"] == {"type": "base64", "media_type": "image/png", "data": base64.b64encode(PNG).decode()}
    assert (document["source"]["media_type"], base64.b64decode(document["source"]["data"])) == ("application/pdf", pdf)
    assert notes["source"] == {"type": "text", "media_type": "text/plain", "data": "abcd"}
    assert (found["type"], found["content"], found["citations"]) == (
        "search_result",
        [text("Tea is hot.")],
        {"enabled": True},
    )


def test_a_file_whose_bytes_change_is_noticed_before_sending(api, llm, tmp_path):
    (path := tmp_path / "chart.png").write_bytes(PNG)
    history = [ChatMessage(blocks=[ImageBlock(path=path)])]
    ask(llm, history)
    ask(llm, history, "Sure?")
    path.write_bytes(PNG + b"new")
    with pytest.warns(ThinkingLostWarning, match="history_edited"):
        ask(llm, history, "And now?")

    assert ([seen.thinking_kept for seen in api.requests], api.failed) == ([0, 1, 0], [])


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (ChatMessage(blocks=[AudioBlock(audio=b"RIFF", format="wav")]), "no audio blocks"),
        (ChatMessage(blocks=[DocumentBlock(data=b"\xff\xfe\x00")]), "PDF or UTF-8"),
        (ChatMessage(blocks=[CachePoint(cache_control=CacheControl(type="ephemeral"))]), "CachePoint"),
        (ChatMessage("3", role="tool"), "tool_call_id"),
        ({"role": "user", "content": "Hi."}, "must be a ChatMessage"),
    ],
)
def test_content_that_cannot_be_sent_is_named(llm, message, words):
    with pytest.raises((ValueError, TypeError), match=f"Message 1 .*{words}"):
        llm.chat([user("Hi."), message])


def test_a_cache_point_stays_beside_our_marker(api, llm):
    point = CachePoint(cache_control=CacheControl(type="ephemeral", ttl="1h"))
    history = [ChatMessage(blocks=[TextBlock(text="Rules."), point], role="system")]
    ask(llm, history, "One.")
    ask(llm, history, "Two.")

    assert api.last.body["system"] == [{**text("Rules."), "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    assert ("cache_control" in api.last.body, api.last.thinking_kept) == (True, 1)


@pytest.mark.parametrize("cache_idx", [-1, 5])
def test_cache_idx_sets_one_marker_and_leaves_the_messages_alone(api, cache_idx):
    llm, history = claude(api, cache_idx=cache_idx), []
    for turn in range(5):
        ask(llm, history, f"Question {turn}.")

    assert (json.dumps(api.last.body["messages"]).count("cache_control"), api.last.thinking_kept) == (cache_idx > 0, 4)
    assert not any(message.additional_kwargs for message in history)


def test_calls_listed_the_old_way_are_sent(api, llm):
    listed = {"tool_calls": [{"id": "functions.add:0", "name": "add", "input": {"a": 1}}]}
    answered = ChatMessage("1", role="tool", additional_kwargs={"tool_call_id": "functions.add:0"})
    llm.chat([user("Add."), ChatMessage(role="assistant", additional_kwargs=listed), answered])

    (made,), (given,) = (message["content"] for message in api.last.body["messages"][1:])
    assert (made["input"], given["tool_use_id"], given["content"]) == ({"a": 1}, made["id"], "1")


def test_predict_and_call_runs_the_tool_and_leaves_the_callers_list_alone(api, llm):
    history = [system("Add up.")]
    api.script(call("add", a=2, b=3))
    output = llm.predict_and_call([FunctionTool.from_defaults(add)], user("2 and 3?"), history)
    assert (str(output), api.last.question, len(history)) == ("5", "2 and 3?", 1)


def test_a_tools_schema_is_worked_out_once_and_is_never_stale(api, llm, monkeypatch):
    cities = ["Paris"]

    class Fixed(BaseModel):
        city: str

    class Changing(BaseModel):
        city: str = Field(json_schema_extra=lambda schema: schema.update(enum=list(cities)))

    class Nested(BaseModel):
        trip: Changing

    made, stock = [], ToolMetadata.get_parameters_dict
    monkeypatch.setattr(ToolMetadata, "get_parameters_dict", lambda self: made.append(self.name) or stock(self))
    tools = [FunctionTool.from_defaults(add, name=kind.__name__, fn_schema=kind) for kind in (Fixed, Changing, Nested)]
    llm.chat_with_tools(tools, "Go.")
    cities.append("Rome")
    tools[0].metadata.description = "Reworded."
    llm.chat_with_tools(tools, "Go.")
    assert (made.count("Fixed"), api.last.tools["Fixed"]["description"]) == (1, "Reworded.")
    assert json.dumps(api.last.tools).count("Rome") == 2

    Fixed.model_fields["city"].description = "Where to."
    Fixed.model_rebuild(force=True)
    llm.chat_with_tools(tools, "Go.")
    assert api.last.tools["Fixed"]["input_schema"] == stock(tools[0].metadata)
    assert made.count("Fixed") == 2


@pytest.mark.parametrize("fault", [Fault(cut_after=4), Fault(error_after=4)], ids=["cut", "error event"])
@pytest.mark.parametrize("method", ["stream_chat", "astream_chat"])
async def test_a_broken_stream_is_an_error_and_the_next_call_works(api, llm, events, fault, method):
    api.script(fault, "Hello there.")
    with pytest.raises(Exception, match=r"(?i)stream|overloaded|connection|closed"):
        await answer(llm, method)
    assert events[-1].class_name() == "ExceptionEvent"
    assert (await answer(llm, method)).message.content == "Hello there."


@pytest.mark.parametrize("method", ["stream_chat", "astream_chat"])
async def test_a_stream_that_ends_quietly_without_a_stop_reason_is_not_an_answer(method):
    import httpx2

    start = {"type": "message_start", "message": {"role": "assistant", "content": [], "stop_reason": None}}
    body = f"event: message_start\ndata: {json.dumps(start)}\n\n"
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, text=body))
    options = {"api_key": "none", "base_url": "http://127.0.0.1"}
    llm = Anthropic(
        secret=SECRET,
        client=anthropic.Anthropic(http_client=httpx2.Client(transport=transport), **options),
        async_client=anthropic.AsyncAnthropic(http_client=httpx2.AsyncClient(transport=transport), **options),
    )
    with pytest.raises(anthropic.APIConnectionError):
        await answer(llm, method)


def test_streamed_arguments_grow_and_are_parsed_in_linear_time(api, llm, monkeypatch):
    parsed, stock = [], streams.from_json
    monkeypatch.setattr(
        streams, "from_json", lambda data, **options: parsed.append(len(data)) or stock(data, **options)
    )
    api.script(call("write", body="x" * 16_000))
    responses = llm.stream_chat([user("Write.")], tools=[{"name": "write", "input_schema": {"type": "object"}}])
    calls = [made for r in responses for made in llm.get_tool_calls_from_response(r, error_on_no_tool_call=False)]
    sizes = [len(made.tool_kwargs.get("body", "")) for made in calls]

    assert (sizes == sorted(sizes), sizes[-1], len(set(sizes)) > 2) == (True, 16_000, True)
    assert sum(parsed) < 12 * 16_000


class City(BaseModel):
    name: str
    people: int


class Census(BaseModel):
    people: dict[str, int]


PROMPT = PromptTemplate("Describe {place}.")


@pytest.mark.parametrize("method", [a + s + "structured_predict" for a in ("", "a") for s in ("", "stream_")])
@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-opus-4-1"])
async def test_structured_output(api, model, method):
    native = model == "claude-opus-5-6"
    api.script('{"name": "Paris", "people": 2000000}' if native else call("City", name="Paris", people=2_000_000))
    llm = claude(api, model, system_prompt="Be exact.")
    output = getattr(llm, method)(City, PROMPT, {"max_tokens": 500}, place="Paris")
    output = await output if inspect.isawaitable(output) else output
    if "stream" in method:
        *partial, output = [item async for item in output] if method.startswith("a") else output
        assert partial

    assert output == City(name="Paris", people=2_000_000)
    assert ("output_config" in api.last.body, api.last.body["max_tokens"]) == (native, 500)
    assert (api.last.system, api.last.question) == ("Be exact.", "Describe Paris.")


def test_a_dict_field_is_asked_for_through_a_tool_because_the_format_would_empty_it(api, llm):
    api.script(call("Census", people={"Paris": 2}))
    assert llm.structured_predict(Census, PROMPT, place="France") == Census(people={"Paris": 2})
    assert list(api.last.tools) == ["Census"]


def test_a_recursive_model_is_asked_for_through_a_tool(api, llm):
    class Tree(BaseModel):
        children: list["Tree"]

    api.script(call("Tree", children=[{"children": []}]))
    assert llm.structured_predict(Tree, PROMPT, place="a tree") == Tree(children=[Tree(children=[])])
    assert api.last.tools["Tree"]["input_schema"]["type"] == "object"


def test_structured_output_that_was_cut_off_says_so(api, llm):
    api.script(Reply('{"name": "Par', stop_reason="max_tokens"))
    with pytest.raises(ValueError, match="Raise max_tokens"):
        llm.structured_predict(City, PROMPT, place="Paris")


def test_tokens_are_counted_by_the_api(api, llm):
    history = [system("Be brief.")]
    ask(llm, history, "One.")
    count = llm.count_tokens([*history, user("Two.")])
    ask(llm, history, "Two.")

    assert count == api.last.input_tokens
    assert len(llm.tokenizer.encode("word " * 100)) == api.last.input_tokens > 100


def test_report_takes_one_reply(llm):
    history = []
    ask(llm, history, "One.")
    response = llm.chat([*history, user("Two.")])
    assert report(response).kept == report(response.message).kept == 1
    with pytest.raises(TypeError, match="not a list"):
        report(history)


def test_streamed_thinking_is_on_the_chunks_message_too_but_not_on_the_one_that_is_stored(api, llm):
    api.thinking_text = "Let me think."
    *chunks, last = llm.stream_chat([user("Hi.")])
    assert "".join(chunk.message.additional_kwargs["thinking_delta"] for chunk in chunks) == "Let me think."
    assert "".join(getattr(chunk.raw.get("delta"), "thinking", "") for chunk in chunks) == "Let me think."
    assert last.message.additional_kwargs == {}


@pytest.mark.parametrize("method", ["chat", "stream_chat", "acomplete"])
async def test_raw_reads_like_the_sdks_objects_and_is_plain_json(api, llm, method):
    api.script("Hello there.")
    response = await answer(llm, method)
    usage, block = response.raw["usage"], response.raw["content"][-1]

    assert usage.input_tokens == usage["input_tokens"] == usage.model_dump()["input_tokens"] == api.last.input_tokens
    assert (block.type, block.text, block.citations, hasattr(block, "thinking")) == (
        "text",
        "Hello there.",
        None,
        False,
    )
    copies = json.loads(response.model_dump_json())["raw"], json.loads(json.dumps(response.raw))
    assert all(raw == response.raw for raw in (*copies, pickle.loads(pickle.dumps(response.raw))))


async def test_a_client_assigned_as_with_the_stock_class_is_used(api):
    with FakeClaude() as other:
        llm = Anthropic(base_url=other.base_url, api_key=other.api_key, secret="a secret for the test")
        untouched = llm.model_copy()
        llm.complete("Before.")
        llm._client = api.client()
        assert llm._aclient.base_url == untouched.client.base_url
        llm._aclient = api.async_client()
        llm.complete("One.")
        await llm.acomplete("Two.")
        untouched.complete("Copy.")

    assert [[seen.question for seen in fake.requests] for fake in (api, other)] == [
        ["One.", "Two."],
        ["Before.", "Copy."],
    ]
    with pytest.raises(TypeError, match="must be a sync client"):
        llm._client = api.async_client()


@pytest.mark.parametrize("empty", [user(""), user(" \n"), ChatMessage(blocks=[])])
def test_an_empty_question_is_named_and_the_conversation_goes_on(api, llm, empty):
    with pytest.raises(ValueError, match=r"Message 0 \(user\) is empty"):
        llm.chat([empty])
    history = []
    ask(llm, history, "One.")
    with pytest.raises(ValueError, match=r"Message 2 \(user\) is empty"):
        llm.chat([*history, empty, system("Be brief.")])
    llm.chat([*history, user("Two."), empty])
    assert (api.last.thinking_kept, api.failed) == (1, [])


async def test_span_handlers_see_no_credential_of_a_call(api, llm, monkeypatch):
    spans = []
    handler = SimpleNamespace(
        span_enter=lambda bound_args, **_: spans.append(bound_args.arguments),
        span_exit=lambda result, **_: spans.append(result),
    )
    monkeypatch.setattr(get_dispatcher(), "span_handlers", [handler])
    private = {"mcp_servers": [SERVER], "extra_headers": {"x-token": "PRIVATE"}}
    api.rule = lambda seen: '{"name": "Paris", "people": 2}'
    for way in ("", "a", "stream_", "astream_"):
        for kind, args, kwargs in [
            ("chat", [[user("Hi.")]], private),
            ("complete", ["Hi."], {"extra_body": {"mcp_servers": [SERVER]}, "extra_headers": private["extra_headers"]}),
            ("chat_with_tools", [[], "Hi."], private),
            ("structured_predict", [City, PROMPT, private], {"place": "Paris"}),
            ("structured_predict", [City, PROMPT], {"llm_kwargs": private, "place": "Paris"}),
            *[("predict_and_call", [[], "Hi."], private | {"error_on_no_tool_call": False})] * ("stream" not in way),
        ]:
            before = len(spans), len(api.requests)
            value = getattr(llm, way + kind)(*args, **kwargs)
            value = await value if inspect.isawaitable(value) else value
            if "stream" in way:
                assert [item async for item in value] if way == "astream_" else list(value)
            assert (len(spans) > before[0], len(api.requests)) == (True, before[1] + 1)
            assert (api.last.body["mcp_servers"], api.last.headers["x-token"]) == ([SERVER], "PRIVATE")

    assert "PRIVATE" not in repr(spans) + json.dumps(spans, default=str)
    assert inspect.iscoroutinefunction(llm.achat)
