"""`to_stock`: a history that the stock classes continue, with no failed request and no content lost."""

import json

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ImageBlock, TextBlock, ThinkingBlock
from llama_index.core.memory import Memory

from keepthinking import Compaction, langchain
from keepthinking.llama_index import CompactingMemory, to_stock
from keepthinking.testing import FakeClaude, Reply, call, redacted_thinking, text, thinking
from tests.benchmarks import in_langchain, in_llamaindex
from tests.chats import CHATS, RULES, LangChainChat, tool
from tests.formats.make import FOLDER
from tests.histories.kit import image, on_wire, returned
from tests.langchain import apps
from tests.llama_index import kit

THRESHOLD = {"edits": [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}]}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "QUERY1"}}
PAGE = {"type": "web_search_result", "url": "https://example.com", "title": "TITLE1", "encrypted_content": "e" * 400}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [PAGE]}


@pytest.fixture
def api():
    return FakeClaude(thinking_text="Hm.")  # LlamaIndex's stock class leaves out thinking that has no text


def go_back(chat):
    before = repr(chat.dump())
    converted = chat.adapter.to_stock(chat.messages)
    assert (repr(chat.dump()), len(converted)) == (before, len(chat.messages))
    chat.messages = converted
    chat.save_and_load()
    assert "keepthinking" not in json.dumps(chat.dump())
    assert chat.adapter.to_stock(chat.messages) == chat.messages
    chat.model = (in_langchain if chat.name == "langchain" else in_llamaindex).stock(chat.api)


def assert_stock_goes_on(chat, *words, **arguments):
    failed = len(chat.api.failed)
    for replayed in (0, 1):
        chat.ask(**arguments)
        assert (chat.api.last.thinking_sent, chat.api.last.thinking_kept) == (replayed, replayed)
    assert ([word for word in words if word not in chat.api.last.text], len(chat.api.failed)) == ([], failed)


def test_a_langchain_thread_goes_from_stock_to_ours_and_back(api):
    saver, setup = InMemorySaver(), apps.Setup("You are a travel agent.\nToday is day 0.")

    def thread(model, *middleware):
        return apps.agent(api, setup, *middleware, model=model, checkpointer=saver)

    for turn in range(2):
        thread(apps.claude(api, ChatAnthropic)).ask(f"My code is CODE{turn}X.")
    ours = thread(apps.claude(api), langchain.CompactionMiddleware(trigger=("messages", 20), keep=8, prune=True))
    for turn in range(2, 7):
        setup.prompt = f"You are a travel agent.\nToday is day {turn - 2}."
        ours.ask(f"My code is CODE{turn}X.")
    assert kit.kept(api) == [*range(10), 1, 2, 3, 4]
    assert (len(kit.compactions(api)), ours.messages[0].text[:7]) == (1, "Summary")

    stock, before = thread(apps.claude(api, ChatAnthropic)), ours.messages
    stock.update(langchain.to_stock(before))
    assert [(m.id, m.type, m.text) for m in stock.messages] == [(m.id, m.type, m.text) for m in before]
    for turn in (7, 8):
        stock.ask(f"My code is CODE{turn}X.")
    assert (kit.kept(api)[-4:], api.failed) == ([0, 1, 2, 3], [])
    assert all(f"CODE{turn}X" in api.last.text for turn in range(9))

    thread(apps.claude(api)).ask("And back again.")
    assert (kit.kept(api)[-2:], api.failed) == ([4, 5], [])


@pytest.mark.parametrize("database", ["chat.db", None], ids=["file", "in memory"])
async def test_a_llamaindex_session_goes_from_stock_to_ours_and_back(api, tmp_path, database):
    uri = database and f"sqlite+aiosqlite:///{tmp_path}/{database}"
    stock_memory, stock = Memory.from_defaults("ada", async_database_uri=uri), in_llamaindex.stock(api)
    memory = CompactingMemory.from_defaults("ada", chat_store=stock_memory.sql_store, token_limit=4_000)

    async def ask(llm, memory, turn, day, **settings):
        agent = FunctionAgent(llm=llm, tools=[kit.add], system_prompt=f"{RULES}Today is day {day}.", **settings)
        await agent.run(f"My code is CODE{turn}X.", memory=memory)

    for turn in range(2):
        await ask(stock, stock_memory, turn, 0)
    for turn in range(2, 7):
        await ask(kit.claude(api), memory, turn, turn - 2, initial_state={"turn": turn})
    assert (kit.kept(api)[:8], min(kit.kept(api)[1:]), len(kit.compactions(api))) == ([*range(8)], 1, 1)

    history = await memory.ato_stock()
    assert history == await stock_memory.aget() == memory.to_stock()
    assert (history[0].content[:7], history[-4].content) == ("Summary", "My code is CODE6X.")
    for turn in (7, 8):
        await ask(stock, stock_memory, turn, 7)
    assert (kit.kept(api)[-4:], api.failed) == ([0, 1, 2, 3], [])
    assert all(f"CODE{turn}X" in api.last.text for turn in range(9))
    questions = [m.content for m in await stock_memory.aget_all() if (m.content or "").startswith("My code")]
    assert questions == [f"My code is CODE{turn}X." for turn in range(9)]

    await ask(kit.claude(api), memory, 9, 7)
    assert (kit.kept(api)[-2:], api.failed) == ([4, 5], [])


def test_the_stock_class_cannot_continue_without_it(chat, api):
    chat.ask()
    chat.prompt += "A new rule."
    chat.ask()
    chat.model = (in_langchain if chat.name == "langchain" else in_llamaindex).stock(api)
    with pytest.raises(Exception, match="bound to a different conversation"):
        chat.ask()


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_stored_history_goes_back(api, path):
    stored = json.loads(path.read_text(encoding="utf-8"))
    kind = next(kind for kind in CHATS if kind.name == stored["framework"])
    chat = kind(api, prompt=stored["prompt"], tools=[item for item in stored["tools"] if "." not in item["name"]])
    chat.messages = kind.load(stored["messages"])
    if path.stem.endswith("repaired"):  # the API refuses this image from any class
        chat.messages = [message for message in chat.messages if "Too tall." not in chat.text(message)]
    said = [line for message in chat.messages for line in chat.text(message).splitlines() if line.strip()]
    go_back(chat)
    assert_stock_goes_on(chat, *(["Tea.", "So."] if "Tea.So." in said else ()), *(s for s in said if s != "Tea.So."))


@pytest.mark.parametrize("answered", [False, True], ids=["call pending", "result pending"])
def test_in_the_middle_of_a_tool_loop(start, api, mode, answered):
    chat = start(mode=mode, tools=[tool("a")])
    chat.ask("Go on.", call("a", query="FIRST1"))
    chat.prompt += "A new rule."
    chat.run_tools("RESULT1", [redacted_thinking(), call("a", query="SECOND2"), call("a", query="THIRD3")])
    results = [chat.result(id_, "RESULT2") for id_, _ in chat.calls(chat.messages[-1])]
    chat.messages += results * answered
    go_back(chat)
    chat.messages += results * (not answered)
    api.script("Done.")
    chat.step()

    assert (len(on_wire(api.last, "tool_use")), api.last.text.count("RESULT"), api.failed) == (3, 3, [])


def test_a_graph_that_waits_for_approval_goes_back(api):
    saver, runs, setup = InMemorySaver(), [], apps.Setup("Day 1.")
    options = {"checkpointer": saver, "tools": [apps.make_tool("pay", runs=runs)]}
    ours, stock = (
        apps.agent(api, setup, HumanInTheLoopMiddleware({"pay": True}), model=model, **options)
        for model in (apps.claude(api), apps.claude(api, ChatAnthropic))
    )
    api.script("Hello.", call("pay", text="ten"), "Paid.")
    ours.ask("Hi.")
    setup.prompt = "Day 2."
    ours.ask("Pay.")
    stock.update(langchain.to_stock(stock.messages))
    stock.run(None)
    assert runs == []  # it still waits
    reply = stock.run(Command(resume={"decisions": [{"type": "approve"}]}))

    assert (reply.text, runs, kit.kept(api), api.failed) == ("Paid.", [("pay", "ten")], [0, 1, 0], [])


def test_a_call_that_must_not_run_still_does_not(start):
    chat = start(tools=[tool("a")])
    chat.ask("Go on.", Reply(call("a"), "max_tokens"))
    calls = chat.calls(chat.messages[-1])
    go_back(chat)
    assert chat.calls(chat.messages[-1]) == calls != [(calls[0][0], "a")]


def test_calls_without_results_and_results_without_calls_become_text(start, api):
    chat = start(tools=[tool("a")])
    chat.ask("Go on.", [call("a", query="RAN1"), call("a", query="SKIPPED2")])
    chat.messages += [chat.result(chat.calls(chat.messages[-1])[0][0], "RESULT1")]
    chat.messages += [returned(chat, "gone", text("STRAY3"), image())]
    chat.ask()
    go_back(chat)
    assert_stock_goes_on(chat, "RAN1", "SKIPPED2", "RESULT1", "STRAY3")
    assert [len(on_wire(api.last, kind)) for kind in ("tool_use", "tool_result", "image")] == [1, 1, 1]


def test_a_reply_with_nothing_but_thinking(chat):
    chat.ask("Think.", Reply(thinking(), "max_tokens"))
    go_back(chat)
    assert_stock_goes_on(chat, "Think.")


@pytest.mark.parametrize("finished", [True, False], ids=["finished", "never resumed"])
def test_server_tools(start, api, mode, finished):
    chat = start(mode=mode, tools=[{"type": "web_search_20250305", "name": "web_search"}])
    chat.ask("Search.", [SEARCH, FOUND, thinking(), "ANSWER1"] if finished else Reply([SEARCH], "pause_turn"))
    chat.ask()
    go_back(chat)
    assert_stock_goes_on(chat, "QUERY1", *["TITLE1", "ANSWER1"] * finished)
    assert len(on_wire(api.last, "web_search_tool_result")) == (finished and chat.name == "langchain")


def test_a_threshold_summary_stays_when_what_it_covers_is_gone(start, api, mode):
    chat = start(mode=mode)
    chat.ask("SECRET123 " + "word " * 41_000, context_management=THRESHOLD)
    del chat.messages[0]
    go_back(chat)
    assert_stock_goes_on(chat, "SECRET123")


def test_a_threshold_summary_stays_a_block_where_the_history_would_not_fit_without(api):
    chat = LangChainChat(api)
    for _ in range(4):
        chat.ask("SECRET123 " + "word " * 41_000, context_management=THRESHOLD)
    go_back(chat)
    assert_stock_goes_on(chat, "SECRET123", context_management=THRESHOLD, betas=["compact-2026-01-12"])
    assert api.last.input_tokens < 5_000


def test_a_summary_that_the_application_asked_for_stays(chat):
    chat.ask("SECRET123")
    chat.step(compaction={"type": "summarize"})
    del chat.messages[:-1]
    chat.ask()
    go_back(chat)
    assert_stock_goes_on(chat, "SECRET123")


def test_a_history_that_was_compacted_but_not_pruned_is_whole(start, api):
    chat = start(compaction=Compaction(("messages", 5), keep=("messages", 2)))
    for turn in range(5):
        chat.ask(f"question {turn}")
    assert "question 0" not in api.last.text
    go_back(chat)
    assert_stock_goes_on(chat, *(f"question {turn}" for turn in range(5)))


def test_another_providers_reply_is_left_alone():
    reply = AIMessage(
        [{"type": "reasoning", "id": "rs_1"}, text("Hi.")], response_metadata={"model_provider": "openai"}
    )
    assert langchain.to_stock([("user", "Hello."), reply])[1] == reply


def test_files_are_not_read(tmp_path):
    (path := tmp_path / "gone.png").write_bytes(b"")
    question = ChatMessage([ImageBlock(path=path, image_mimetype="image/png"), TextBlock(text="What is it?")])
    path.unlink()
    assert to_stock([question]) == [question]


def test_a_file_in_a_reply_stays():
    picture = ImageBlock(url="http://127.0.0.1:0/a.png")
    reply = ChatMessage(role="assistant", blocks=[ThinkingBlock(content="Hm."), TextBlock(text="Here."), picture])
    assert to_stock([kit.user("Draw."), reply])[1].blocks == reply.blocks[1:]


def test_a_memorys_marks_go_and_forget_still_finds_its_summary(api):
    memory = CompactingMemory.from_defaults(token_limit=2_000, memory_blocks=[kit.Notes(text="NOTE1")])

    def talk(turns):
        for _ in range(turns):
            memory.put(kit.user("word " * 600))
            memory.put(kit.claude(api).chat(memory.get()).message)

    talk(6)
    assert ("NOTE1" in (plain := repr(to_stock(memory.get()))), "keepthinking" in plain) == (True, False)
    memory.forget()
    assert "keepthinking" not in repr([memory.get_all(), memory.to_stock()])
    talk(1)
    assert memory.to_stock()[0].content.startswith("Summary")
    memory.forget()
    assert "Summary" not in repr(memory.get_all())


def test_it_takes_a_list(chat):
    assert chat.adapter.to_stock([]) == []
    with pytest.raises(TypeError, match="to_stock"):
        chat.adapter.to_stock(chat.user("Hi."))
