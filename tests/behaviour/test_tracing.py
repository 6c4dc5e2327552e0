"""The report in traces and logs. The real tracers start threads that last, so each runs in a process of its own."""

import asyncio
import logging

import pytest
from langchain_core.messages import HumanMessage
from langgraph.store.memory import InMemoryStore
from llama_index.core.agent.workflow import FunctionAgent
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tests.conftest  # noqa: F401  (a new process, too, may only use loopback)
from keepthinking import PrefixMismatchError
from keepthinking.llama_index import CompactingMemory
from keepthinking.testing import FakeClaude
from tests.chats import MODES, LangChainChat, LlamaIndexChat
from tests.langchain.apps import PATHS, agent, answer, claude, in_new_process

WORDS = "thinking blocks: {} kept, 0 lost"


def reports(span):
    return [event.attributes["keepthinking.kept"] for event in span.events if event.name == "keepthinking.report"]


def assert_on_model_spans(exporter, is_model_call, attribute, kept):
    """Each model call's span has its own report, and no other span has any."""
    spans = sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)
    exporter.clear()
    calls = list(filter(is_model_call, spans))
    assert sorted(map(reports, calls)) == [[count] for count in kept]
    assert [span.attributes[attribute] for span in calls] == [WORDS.format(*reports(span)) for span in calls]
    assert [span.name for span in spans if reports(span) and span not in calls] == []


def with_langfuse():
    from langfuse import Langfuse
    from langfuse.langchain import CallbackHandler

    exporter, api = InMemorySpanExporter(), FakeClaude()
    keys = {"public_key": "pk-test", "secret_key": "sk-test", "base_url": "http://127.0.0.1:0"}
    langfuse = Langfuse(**keys, span_exporter=exporter, tracer_provider=TracerProvider())
    config = {"callbacks": [CallbackHandler(public_key="pk-test")]}

    def check(*kept):
        langfuse.flush()
        is_generation = lambda span: span.attributes.get("langfuse.observation.type") == "generation"  # noqa: E731
        assert_on_model_spans(exporter, is_generation, "langfuse.observation.metadata.keepthinking_report", kept)

    for mode in MODES:
        LangChainChat(api, mode=mode).ask(config=config)
        LangChainChat(api, mode=mode, callbacks=config["callbacks"]).ask()
        check(0, 0)
    for mode in ("invoke", "messages", "v3"):
        thread = agent(api, mode=mode)
        thread.config |= config
        thread.ask("The weather?")
        asyncio.run(thread.aask("The weather?"))
        check(0, 1, 2, 3)

    async def at_once():
        model, short = claude(api), [HumanMessage("Hello.")]
        long = [*short, model.invoke(short), HumanMessage("Go on.")]
        await model.abatch([short, long], config)
        streams = [model.astream(short, config), model.astream(long, config)]
        for stream in streams:
            await anext(stream)
        for stream in streams:
            [chunk async for chunk in stream]
        await (await model.astream_events(long, config, version="v3")).output

    asyncio.run(at_once())
    check(0, 0, 1, 1, 1)

    chat = LangChainChat(api, mode="astream", on_mismatch="raise")
    chat.ask()
    chat.set_text(0, "Edited.")
    with pytest.raises(PrefixMismatchError):
        chat.ask(config=config)
    langfuse.flush()
    assert [reports(span) for span in exporter.get_finished_spans()] == [[0]]
    langfuse.shutdown()


def with_openinference():
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

    exporter, provider, api = InMemorySpanExporter(), TracerProvider(), FakeClaude()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    LlamaIndexInstrumentor().instrument(tracer_provider=provider)

    def check(*kept):
        names = [f"Anthropic.{way}{kind}" for way in ("", "a", "stream_", "astream_") for kind in ("chat", "complete")]
        assert_on_model_spans(exporter, lambda span: span.name in names, "keepthinking.report", kept)

    for mode in MODES:
        chat = LlamaIndexChat(api, mode=mode)
        chat.ask()
        with provider.get_tracer("app").start_as_current_span("request"):
            chat.ask()
        check(0, 1)
    list(chat.model.stream_complete("Hello."))
    check(0)

    async def run_agent():
        await FunctionAgent(llm=chat.model, tools=[add]).run("What is 2 + 3?")

    asyncio.run(run_agent())
    check(0, 1)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.mark.parametrize("tracer", [with_langfuse, with_openinference])
def test_the_report_is_on_the_model_calls_span(tracer):
    in_new_process(tracer)


def test_a_stream_that_outlives_its_span_reports_to_the_current_one(api):
    tracer, chat = TracerProvider().get_tracer("app"), LlamaIndexChat(api)
    with tracer.start_as_current_span("opening"):
        stream = chat.model.stream_chat([chat.user("Hello.")])
    with tracer.start_as_current_span("reading") as span:
        list(stream)
    assert reports(span) == [0]


@pytest.mark.parametrize("path", PATHS)
def test_a_langchain_reply_has_the_report_in_words_once(api, path):
    assert answer(claude(api), "Hello.", path).response_metadata["keepthinking_report"] == WORDS.format(0)


def test_a_llama_index_response_has_it_and_the_stored_message_doesnt(api, mode):
    chat = LlamaIndexChat(api, mode=mode)
    chat.ask()
    assert chat.response.additional_kwargs["keepthinking_report"] == WORDS.format(0)
    assert "thinking blocks" not in str(chat.dump())


def test_forget_takes_it_away(chat):
    chat.ask()
    chat.forget()
    assert "thinking blocks" not in str(chat.dump())


async def in_langchain(api, name):
    thread = agent(api, tools=[], mode="messages")
    thread.config["configurable"]["thread_id"] = name
    await thread.aask("Hello.")


async def in_llama_index(api, name):
    memory = CompactingMemory.from_defaults(session_id=name)
    await FunctionAgent(llm=LlamaIndexChat(api).model).run("Hello.", memory=memory)


@pytest.mark.parametrize("ask", [in_langchain, in_llama_index])
@pytest.mark.parametrize(
    ("name", "logged"),
    [("tråd-%s", "tråd-%s"), ("1\nERROR forged\r\u2028\x1b[2J", r"1\nERROR forged\r\u2028\x1b[2J")],
    ids=["ordinary", "with line breaks"],
)
async def test_a_log_record_names_the_thread_on_one_line(api, caplog, ask, name, logged):
    caplog.set_level(logging.INFO, "keepthinking")
    await ask(api, name)
    [record] = [record for record in caplog.records if record.name == "keepthinking"]
    assert (record.keepthinking_thread, record.getMessage()) == (logged, f"{WORDS.format(0)}; thread: {logged!r}")


def test_so_does_the_record_of_a_store_that_is_down(api, caplog):
    class Down(InMemoryStore):
        def batch(self, ops):
            raise ConnectionError

    agent(api, tools=[], model=claude(api, reply_store=Down())).ask("Hello.")
    assert [(record.keepthinking_thread, "ConnectionError" in record.message) for record in caplog.records] == [
        ("1", True)
    ]


def test_a_call_without_a_thread_still_has_the_attribute(chat, caplog):
    caplog.set_level(logging.INFO, "keepthinking")
    chat.ask()
    assert (caplog.records[-1].keepthinking_thread, caplog.records[-1].getMessage()) == (None, WORDS.format(0))
