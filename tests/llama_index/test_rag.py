"""Context chat engines with `CompactingMemory`, and the reports of responses that have only text."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from anthropic import PermissionDeniedError
from llama_index.core import Document, MockEmbedding, PromptHelper, Settings, VectorStoreIndex
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
    SimpleChatEngine,
)
from llama_index.core.llms import ChatMessage, MockLLM
from llama_index.core.memory import FactExtractionMemoryBlock, Memory
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.storage.kvstore import SimpleKVStore
from llama_index.llms.anthropic import base as stock

import keepthinking.llama_index
from keepthinking import Report, ThinkingLostWarning
from keepthinking.llama_index import CompactingMemory, engines, forget, report
from keepthinking.sending import endpoints
from keepthinking.testing import Fault, text, thinking
from tests.benchmarks import in_llamaindex
from tests.benchmarks.frameworks import conditions
from tests.benchmarks.traffic import STORIES, best_stock, play
from tests.benchmarks.workload import prose
from tests.chats import MODES
from tests.llama_index.kit import Notes, claude, compactions, user
from tests.waits import await_jobs

PROMPT = "You are the library's assistant. Cite your sources."


class Library(BaseRetriever):
    """Gives new passages each time, or those in `next`."""

    def __init__(self):
        super().__init__()
        self.count, self.next = 0, []

    def _retrieve(self, query_bundle):
        self.count += 1
        texts = self.next.pop(0) if self.next else [f"Passage {self.count}: {prose(self.count, 100)}"]
        return [NodeWithScore(node=TextNode(text=words), score=1) for words in texts]


@pytest.fixture(params=[ContextChatEngine, CondensePlusContextChatEngine], ids=["context", "condense plus context"])
def kind(request):
    return request.param


def engine_of(kind, llm, memory=None, **settings):
    library, memory = Library(), memory or CompactingMemory.from_defaults()
    return kind.from_defaults(library, llm=llm, memory=memory, **settings), library, memory


async def say(engine, question, mode="async"):
    if mode == "call":
        return engine.chat(question)
    if mode == "async":
        return await engine.achat(question)
    if mode == "stream":
        assert list((response := engine.stream_chat(question)).response_gen)
    else:
        response = await engine.astream_chat(question)
        assert [token async for token in response.async_response_gen()]
    return response


def answers(api):
    """The requests but for those that condense a question or write a summary."""
    return [seen for seen in api.requests if seen.kind == "message" and "Standalone question" not in seen.question]


def replayed(api):
    assert api.failed == []
    assert all(seen.thinking_kept == seen.thinking_sent for seen in api.requests)
    return [seen.thinking_kept for seen in answers(api)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("prompt", [None, PROMPT], ids=["no prompt", "a prompt"])
async def test_all_thinking_is_kept_and_only_the_current_passages_are_read(api, llm, kind, mode, prompt):
    engine, _, _ = engine_of(kind, llm, system_prompt=prompt)
    for turn in range(1, 5):
        response = await say(engine, f"Question {turn}.", mode)
        assert (api.last.text.count("Passage "), f"Passage {turn}:" in api.last.text) == (1, True)
        assert (report(response).kept, report(response).lost) == (turn - 1, 0)
        assert (prompt or "") in api.last.system

    assert (replayed(api), engines.running()) == ([0, 1, 2, 3], ())
    assert not any("kt2." in seen.text for seen in api.requests)


@pytest.mark.parametrize("chat_mode", ["context", "condense_plus_context"])
def test_an_index_gives_such_an_engine(api, chat_mode):
    documents = [Document(text=f"Book {n} is on shelf {n}.") for n in range(4)]
    index = VectorStoreIndex.from_documents(documents, embed_model=MockEmbedding(8))
    llm = claude(api, system_prompt=PROMPT)
    engine = index.as_chat_engine(chat_mode, llm=llm, memory=CompactingMemory.from_defaults())
    for _ in range(6):
        engine.chat("Where is it?")

    assert (replayed(api), api.last.text.count("is on shelf"), PROMPT in api.last.system) == ([*range(6)], 2, True)


@pytest.mark.parametrize(
    "template", ["Sources: {context_str}\n", "{context_str}", "Be kind.\n<d>\n{context_str}\n</d>\n"]
)
async def test_the_applications_own_template(api, llm, template):
    engine, _, _ = engine_of(ContextChatEngine, llm, context_template=template, system_prompt=PROMPT)
    for _ in range(4):
        await say(engine, "Go on.")

    assert (replayed(api), api.last.text.count("Passage ")) == ([0, 1, 2, 3], 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("prompt", [None, PROMPT], ids=["no prompt", "a prompt"])
@pytest.mark.parametrize("overflows", [(0, 2), (1, 2)], ids=["at once", "later"])
async def test_passages_that_overflow_are_refined_with_all_thinking(
    api, llm, kind, mode, prompt, overflows, monkeypatch
):
    monkeypatch.setattr(Settings, "_prompt_helper", PromptHelper(context_window=2_500))
    api.rule = lambda seen: f"Answer number {len(api.requests)}."
    engine, library, memory = engine_of(kind, llm, system_prompt=prompt)
    for turn in range(5):
        library.next, before = (
            [[prose(f"{turn} {n}", 1_000) for n in range(3)]] * (turn in overflows),
            len(answers(api)),
        )
        response = await say(engine, f"Question {turn}.", mode)
        steps = replayed(api)[before:]
        assert (set(steps), len(steps) > 1, report(response).kept) == ({turn}, turn in overflows, turn)
        assert ("Existing Answer" in api.last.text) == (turn in overflows)
        assert (await memory.aget())[-1].content == response.response == f"Answer number {len(api.requests)}."


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("nothing", [[], [" "]], ids=["none", "blank"])
async def test_a_turn_without_passages_costs_no_thinking(api, llm, kind, mode, nothing):
    engine, library, _ = engine_of(kind, llm)
    for turn in range(6):
        library.next, before = [nothing] * (turn in (0, 3)), len(answers(api))
        response = await say(engine, "Go on.", mode)
        if len(answers(api)) == before:
            assert (response.response, report(response)) == ("Empty Response", Report())
        else:
            assert api.last.text.count("Passage ") == (turn not in (0, 3))

    assert replayed(api) == [*range(max(len(answers(api)), 4))]


@pytest.mark.parametrize("mode", ["call", "astream"])
async def test_braces_and_template_text_are_only_text(api, llm, kind, mode):
    odd = 'Use {context_str}, {query_str}, {context_msg}, {self}, {llm}, {{x}}, { and {"a": 1}.'
    api.rule = lambda seen: [thinking(odd), text(odd)]
    memory = CompactingMemory.from_defaults(memory_blocks=[Notes(text=odd)])
    engine, library, _ = engine_of(kind, llm, memory)
    for turn in range(4):
        library.next = [[f"Passage {turn}: {odd}\n--------------------\nExisting Answer:\nMore of passage {turn}."]]
        await say(engine, odd, mode)
        assert (api.last.text.count("Passage "), api.last.text.count("More of passage")) == (1, 1)

    assert replayed(api) == [0, 1, 2, 3]
    assert api.last.text.count(odd) == 4 + 2 * 3 + 2  # questions, answers with their thinking, the passage, the note


@pytest.mark.parametrize("mode", MODES)
async def test_a_reply_of_several_blocks_goes_back_as_it_came(api, llm, mode):
    api.rule = lambda seen: [thinking(), text("  One. "), thinking(), text("Two.\n")]
    engine, _, _ = engine_of(ContextChatEngine, llm)
    for _ in range(3):
        await say(engine, "Go on.", mode)

    assert replayed(api) == [0, 2, 4]


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("background", [False, True], ids=["waiting", "background"])
async def test_a_long_chat_is_compacted(api, llm, kind, mode, background):
    memory = CompactingMemory.from_defaults(token_limit=3_000, keep=("messages", 4), background=background)
    engine, _, _ = engine_of(kind, llm, memory, system_prompt=PROMPT)
    for turn in range(1, 21):
        response = await say(engine, f"My code is CODE{turn}X.", mode)
        await await_jobs()
        seen = answers(api)[-1]
        assert (
            seen.text.count("Passage "),
            f"Passage {turn}:" in seen.text,
        ) == (1, True)
        # A summary isn't shown the old passages that the kept turns' thinking is bound to.
        assert seen.thinking_kept == (0 if report(response).compacted or turn == 1 else replayed(api)[-2] + 1)

    assert len(compactions(api)) >= 2
    assert not any("Passage " in request.text for request in compactions(api))
    assert ("CODE1X" in seen.text, max(seen.input_tokens for seen in answers(api)) < 4_000) == (True, True)
    assert (len(await memory.aget()) < 30, len(await memory.aget_all())) == (True, 40)


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
async def test_a_summary_is_written_once_for_all_steps_of_a_refined_answer(api, llm, monkeypatch):
    monkeypatch.setattr(Settings, "_prompt_helper", PromptHelper(context_window=2_500))
    memory = CompactingMemory.from_defaults(token_limit=4_000, keep=("messages", 4))
    engine, library, _ = engine_of(ContextChatEngine, llm, memory)
    for turn in range(14):
        library.next, before = [[prose(f"{turn} {n}", 1_000) for n in range(3)]], len(compactions(api))
        said = report(await say(engine, "Go on."))
        assert len(compactions(api)) - before <= 1
        assert len(compactions(api)) > before or (said.lost, api.last.thinking_kept >= min(turn, 1)) == (0, True)

    assert (len(await memory.aget()) < 20, len(await memory.aget_all()), api.failed) == (True, 28, [])


@pytest.mark.parametrize("mode", ["async", "astream"])
async def test_sessions_that_share_a_model_and_get_the_same_answers_keep_their_own_thinking(api, llm, kind, mode):
    api.rule = lambda seen: "Yes."

    async def talk(name, turns):
        engine, _, _ = engine_of(kind, llm)
        return [await say(engine, f"I am {name}.", mode) for _ in range(turns)]

    for responses in await asyncio.gather(*(talk(name, 2 + name) for name in range(4))):
        assert [report(response).kept for response in responses] == [*range(len(responses))]
    assert sum(replayed(api)) == 1 + 3 + 6 + 10


@pytest.mark.parametrize("mode", ["call", "stream"])
def test_so_do_sessions_in_threads(api, llm, mode):
    api.rule, together = lambda seen: "Yes.", Barrier(3)

    class InStep(CompactingMemory):
        def put(self, message):
            together.wait(30)  # all have their answers before any stores one
            super().put(message)

    def talk(name):
        engine, _, _ = engine_of(ContextChatEngine, llm, InStep.from_defaults())
        return [report(asyncio.run(say(engine, f"I am {name}.", mode))).kept for _ in range(3)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(talk, range(3))) == [[0, 1, 2]] * 3
    assert sorted(replayed(api)) == [0, 0, 0, 1, 1, 1, 2, 2, 2]


async def test_an_answer_that_is_edited_before_it_is_stored_stays_edited(api, llm):
    class Redacting(CompactingMemory):
        async def aput(self, message):
            await super().aput(ChatMessage(message.content.replace("SECRET1", "..."), role=message.role))

    api.script("One.", [thinking("It is SECRET1."), text("It is SECRET1.")], "Three.", "Four.")
    engine, _, _ = engine_of(ContextChatEngine, llm, Redacting.from_defaults())
    for _ in range(4):
        await say(engine, "Go on.")

    assert (replayed(api), "SECRET1" in str(api.last.body), "It is ...." in api.last.text) == (
        [0, 1, 1, 2],
        False,
        True,
    )


async def test_an_answer_that_is_edited_later_costs_the_thinking_after_it(api, llm):
    api.script("One.", "It is SECRET1.", "Three.", "Four.", "Five.")
    engine, _, memory = engine_of(ContextChatEngine, llm)
    for _ in range(3):
        await say(engine, "Go on.")
    history = await memory.aget_all()
    history[3].blocks[-1].text = "Hidden."
    await memory.aset(history)
    with pytest.warns(ThinkingLostWarning, match="history_edited"):
        assert report(await say(engine, "Go on.")).lost == 1
    await say(engine, "Go on.")

    assert (replayed(api), "SECRET1" in str(api.last.body)) == ([0, 1, 2, 2, 3], False)


async def test_thinking_that_the_application_removed_does_not_come_back(llm):
    engine, _, memory = engine_of(ContextChatEngine, llm)
    await say(engine, "Go on.")
    await memory.aput_messages(plain := forget(await memory.aget()))

    assert (await memory.aget())[2:] == plain


async def test_a_reply_store_belongs_to_the_memorys_session_from_the_first_turn(api, kind):
    llm, history = claude(api, reply_store=SimpleKVStore()), []
    for turn in range(4):
        engine, library, _ = engine_of(kind, llm, CompactingMemory.from_defaults("ada"))
        library.count = turn
        response = await engine.achat(f"Question {turn}.", list(history))
        history += [user(f"Question {turn}."), ChatMessage(response.response, role="assistant")]

    assert replayed(api) == [0, 1, 2, 3]


async def test_no_worker_restores_what_the_memory_has_forgotten(api, kind):
    llm = claude(api, reply_store=(store := SimpleKVStore()), on_mismatch="raise")
    engine, _, memory = engine_of(kind, llm)
    for turn in range(4):
        if turn == 2:
            await memory.aforget()
            endpoints.clear()
        await say(engine, f"Question {turn}.")

    assert replayed(api) == [0, 1, 0, 1]
    assert [message.additional_kwargs for message in (*await memory.aget(), *await memory.aget_all())] == [{}] * 16
    assert sum(map(len, store.to_dict().values())) == 2


def test_a_query_engines_reply_is_not_stored_as_one_to_the_chat(api, llm):
    memory, query_engine = CompactingMemory.from_defaults(), RetrieverQueryEngine.from_args(Library(), llm)
    CondenseQuestionChatEngine.from_defaults(query_engine, llm=llm, memory=memory).chat("Why?")

    assert report(SimpleChatEngine.from_defaults(llm=llm, memory=memory).chat("Go on.")).lost == 0
    assert (api.last.thinking_sent, "Passage" in api.last.text, api.failed) == (0, False, [])


async def test_a_failed_call_leaves_nothing_behind(api, llm):
    engine, _, _ = engine_of(ContextChatEngine, llm)
    api.script("One.", Fault(403), "Two.")
    await say(engine, "Go on.")
    with pytest.raises(PermissionDeniedError):
        await say(engine, "Go on.")

    assert (engines.running(), report(await say(engine, "Go on.")).kept) == ((), 1)


@pytest.mark.filterwarnings("ignore:.*reply_stripped")
async def test_the_report_is_the_answers_though_a_memory_block_calls_the_model_after_it(api, llm):
    memory = Memory.from_defaults(
        token_limit=60, token_flush_size=20, memory_blocks=[FactExtractionMemoryBlock(llm=llm)]
    )
    api.rule = lambda seen: "An answer." if "Passage" in seen.text else "<facts></facts>"
    engine, _, _ = engine_of(ContextChatEngine, llm, memory)
    for _ in range(2):
        response = await say(engine, "A long question. " * 10)

    answered = [seen for seen in api.requests if "Passage" in seen.text][-1]
    assert (answered is api.last, report(response).input_tokens) == (False, answered.input_tokens)


async def test_a_query_engines_responses_have_their_own_reports(api, llm):
    whole, streamed = (RetrieverQueryEngine.from_args(Library(), llm, streaming=on) for on in (False, True))
    questions = ["Why? " * 20 * n for n in range(1, 7)]
    responses = [whole.query(questions[0]), await whole.aquery(questions[1])]
    responses += [streamed.query(question) for question in questions[2:4]]
    responses += [await streamed.aquery(question) for question in questions[4:]]
    assert report(responses[2]) == Report()  # it hasn't been read
    texts = [str(response) for response in responses[:4]]
    texts += [str(await response.get_response()) for response in responses[4:]]

    assert texts == ["This is answer 1 from the fake."] * 6
    assert [report(response).input_tokens for response in responses] == [seen.input_tokens for seen in api.requests]


@pytest.mark.parametrize("mode", MODES)
async def test_an_engine_over_a_query_engine_has_a_report(api, llm, mode):
    query_engine = RetrieverQueryEngine.from_args(Library(), llm)
    engine = CondenseQuestionChatEngine.from_defaults(query_engine, llm=llm, memory=CompactingMemory.from_defaults())
    for _ in range(3):
        assert report(await say(engine, "Go on.", mode)).input_tokens == api.last.input_tokens
    assert (api.failed, api.last.thinking_sent) == ([], 0)


async def test_completions_have_reports(api, llm):
    responses = [llm.complete("Hi."), await llm.acomplete("Hi there."), list(llm.stream_complete("Hello to you."))[-1]]
    responses.append([response async for response in await llm.astream_complete("Good morning to you all.")][-1])

    assert [report(response).input_tokens for response in responses] == [seen.input_tokens for seen in api.requests]


def test_another_models_responses_have_an_empty_report():
    engine, _, _ = engine_of(ContextChatEngine, MockLLM(max_tokens=3))
    assert report(engine.chat("Hi.")) == report(MockLLM().complete("Hi.")) == Report()
    with pytest.raises(TypeError, match="not a str"):
        report("An answer.")


def test_the_stock_packages_response_classes_are_exported(llm):
    names = [name for name in vars(stock) if name.startswith("Anthropic") and name.endswith("Response")]
    classes = [getattr(keepthinking.llama_index, name) for name in names]
    assert [type(llm.chat([user("Hi.")])), type(llm.complete("Hi."))] == classes


async def test_a_passage_that_says_who_claude_is_is_no_handoff(api, llm, kind):
    engine, library, _ = engine_of(kind, llm, system_prompt=PROMPT)
    for role in ("a tenant with rights", "an owner of the building", "the landlord's agent"):
        library.next = [[f"You are {role}. {prose(role, 50)}"]]
        await say(engine, "Go on.")

    assert replayed(api) == [0, 1, 2]


@pytest.mark.parametrize("name", ["Context chat engine", "Condensing chat engine"])
def test_22_turns_keep_all_thinking_and_cost_less_than_with_the_stock_classes(name):
    story, target, _ = STORIES[name]
    with conditions():
        ours, (bill, _) = play(in_llamaindex, story, 1), best_stock(in_llamaindex, story, 1)

    assert (replayed(ours.api), bill / ours.bill >= target >= 1.3) == ([*range(22)], True)
