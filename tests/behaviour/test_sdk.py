"""What hooks into the SDK goes on working."""

import base64
import functools
from copy import deepcopy

import anthropic
import pytest
import wrapt
from anthropic.resources.beta.messages import Messages
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.chats import MODEL, LangChainChat, tool


def test_middleware_sees_the_whole_body_as_plain_json(start, api):
    bodies = []

    def watch(request, call_next):
        bodies.append(request.json)
        return call_next(request)

    chat = start(tools=[tool("a")])
    chat.clients["client"] = chat.clients["client"].with_middleware(watch)
    chat.reconfigure()
    chat.ask()
    chat.ask(extra_body={"service_tier": "auto"})
    assert bodies == [request.body for request in api.requests]
    assert (api.last.body["service_tier"], api.last.thinking_kept) == ("auto", 1)


@pytest.mark.parametrize("how", ["functools", "wrapt", "on the client"])
def test_a_tracer_that_wraps_the_sdks_method_sees_the_messages_and_tools(start, api, monkeypatch, how):
    seen = []

    def traced(create, instance, args, kwargs):
        seen.append(deepcopy((kwargs["messages"], kwargs["tools"])))
        reply = create(*args, **kwargs)
        kwargs["messages"][0]["content"] = "Masked by the tracer."
        return reply

    chat = start(tools=[tool("a")])
    owner = chat.clients["client"].beta.messages if how == "on the client" else Messages
    create = owner.create
    plain = functools.wraps(create)(lambda *args, **kwargs: traced(create, None, args, kwargs))
    monkeypatch.setattr(owner, "create", wrapt.FunctionWrapper(create, traced) if how == "wrapt" else plain)
    chat.ask()
    chat.ask()
    assert seen == [(request.body["messages"], request.body["tools"]) for request in api.requests]
    assert (api.last.thinking_kept, api.failed) == (1, [])


@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-haiku-4-5"], ids=["beta", "stable"])
def test_the_sdks_own_span_has_the_usage_and_the_messages(start, api, mode, model):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing = {"tracer_provider": provider, "traces": {"content_mode": "content"}}
    chat = start(mode=mode)
    chat.clients = {name: client.with_options(open_telemetry=tracing) for name, client in chat.clients.items()}
    chat.reconfigure(model=model)
    chat.ask("QUESTION9")
    [span] = exporter.get_finished_spans()
    usage = [span.attributes.get(f"gen_ai.usage.{kind}_tokens") for kind in ("input", "output")]
    assert usage == [api.last.input_tokens, api.last.usage["output_tokens"]]
    assert "QUESTION9" in span.attributes["gen_ai.input.messages"]


def test_betas_from_the_client_the_headers_and_the_call_are_all_sent(chat, api):
    chat.clients["client"] = chat.clients["client"].with_options(default_headers={"anthropic-beta": "one-2025-01-01"})
    chat.reconfigure()
    chat.ask(extra_headers={"Anthropic-Beta": "two-2025-01-01"}, betas=["three-2025-01-01"])
    assert {beta.split("-")[0] for beta in api.last.betas} == {"one", "two", "three", "thinking"}


def test_a_large_max_tokens_needs_no_stream(start, api):
    start(max_tokens=128_000).ask()
    assert float(api.last.headers["x-stainless-read-timeout"]) == 3_600


def test_the_sdk_still_reads_a_file_that_is_given_by_path(api, tmp_path):
    (path := tmp_path / "dot.png").write_bytes(b"\x89PNG pixels")
    LangChainChat(api).ask([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": path}}])
    assert base64.b64decode(api.last.body["messages"][0]["content"][0]["source"]["data"]) == b"\x89PNG pixels"


@pytest.mark.parametrize("number", [7, 10**30], ids=["by orjson", "too long for orjson"])
def test_only_our_own_bodies_skip_the_sdks_encoder(start, api, mode, monkeypatch, number):
    """This relies on a private method of the SDK's client. If that goes, calls are slower and this test fails."""
    encoded, dumps = [], anthropic._base_client.openapi_dumps
    monkeypatch.setattr(anthropic._base_client, "openapi_dumps", lambda body: encoded.append(body) or dumps(body))
    chat = start(mode=mode, tools=[tool("a", input_examples=[{"query": number}])])
    chat.ask("Grüße \N{GRINNING FACE}")
    assert (len(encoded), api.last.question) == (number > 7, "Grüße \N{GRINNING FACE}")
    assert api.last.body["tools"][0]["input_examples"] == [{"query": number}]
    chat.clients["client"].messages.create(model=MODEL, max_tokens=9, messages=[{"role": "user", "content": "Hi."}])
    assert len(encoded) == 1 + (number > 7)
