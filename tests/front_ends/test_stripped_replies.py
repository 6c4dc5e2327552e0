"""An application that keeps only a reply's text and calls, without a reply store and with one."""

import asyncio
import json
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, convert_to_openai_messages
from langgraph.store.memory import InMemoryStore
from llama_index.core.base.llms.types import ChatMessage, TextBlock, ToolCallBlock
from llama_index.core.storage.kvstore import SimpleKVStore

from keepthinking import Compaction, PrefixMismatchError, ThinkingLostWarning, langchain
from keepthinking.sending import endpoints, reply_store
from keepthinking.testing import Reply, call, text, thinking
from tests.chats import RULES, SECRET, LangChainChat, tool


def strip(chat):
    """As a browser holds the history."""

    def stripped(message):
        if isinstance(message, AIMessage):
            return AIMessage(message.text.strip(), tool_calls=message.tool_calls)
        calls = [block for block in message.blocks if isinstance(block, ToolCallBlock)]
        return ChatMessage(role="assistant", blocks=[TextBlock(text=(message.content or "").strip()), *calls])

    chat.messages = [stripped(message) if chat.role(message) == "assistant" else message for message in chat.messages]
    return chat


def talk(chat, turns=2):
    """Each turn has a tool step and so two thinking blocks. The next is on a worker that has seen none of it."""
    for turn in range(turns):
        chat.ask(f"Question {turn}?", call("look", query=f"item {turn}"))
        chat.run_tools(f"Result {turn}.", [thinking(), text(f" Answer {turn}, "), text("in two parts.\n")])
        strip(chat)
        endpoints.clear()
    return chat


@pytest.fixture
def store(kind):
    return InMemoryStore() if kind is LangChainChat else SimpleKVStore()


def entries(store):
    if isinstance(store, InMemoryStore):
        return [item.value for item in store.search(("keepthinking",), limit=1000)]
    return [value for collection in store.to_dict().values() for value in collection.values()]


@pytest.fixture
def served(start, store):
    return lambda **options: start(**{"tools": [tool("look")], "reply_store": store, "scope": "ann"} | options)


def test_the_process_that_made_the_replies_reports_their_loss(start, api, mode):
    chat = start(tools=[tool("look")], mode=mode)
    chat.ask("One?", call("look", query="a"))
    chat.run_tools()
    with pytest.warns(ThinkingLostWarning, match="reply_stripped.*reply_store="):
        said = strip(chat).ask("Two?", call("look", query="b"))
    assert ([(loss.cause, loss.blocks, loss.message) for loss in said.losses], said.kept) == (
        [("reply_stripped", 2, 3)],
        0,
    )
    assert (chat.run_tools().lost, api.last.thinking_kept) == (0, 1)


def test_raise_raises_before_anything_is_sent(start, api):
    chat = start(on_mismatch="raise")
    chat.ask()
    with pytest.raises(PrefixMismatchError, match="reply_stripped"):
        strip(chat).ask()
    assert len(api.requests) == 1


def test_another_process_and_an_example_give_a_notice_but_no_loss(start):
    chat, examples = start(on_mismatch="raise"), start(on_mismatch="raise")
    chat.ask()
    examples.messages = [examples.user("An example?"), examples.assistant("An answer.")]
    assert (examples.ask().losses, examples.report().notices) == ((), ("replies_without_records",))
    assert examples.ask().notices == ()
    endpoints.clear()
    assert (strip(chat).ask().losses, chat.report().notices) == ((), ("replies_without_records",))


def test_another_users_identical_turn_is_no_loss(start):
    ann, bob = start(scope="ann"), start(scope="bob", on_mismatch="raise")
    ann.ask("Thanks.", "You're welcome.")
    bob.messages = [bob.user("Thanks."), bob.assistant("You're welcome.")]
    assert (bob.ask().losses, bob.report().notices) == ((), ("replies_without_records",))


def test_a_reply_that_had_no_thinking_and_another_providers_lose_nothing(start, api):
    chat = start()
    chat.ask("Hello.", Reply("Hi.", think=False))
    assert (strip(chat).ask().losses, chat.report().notices) == ((), ())
    other = LangChainChat(api)
    other.messages = [other.user("Hello."), AIMessage("Hey.", response_metadata={"model_provider": "openai"})]
    assert (other.ask().losses, other.report().notices) == ((), ())


def test_what_forget_has_erased_is_no_loss(start, api):
    chat = start(on_mismatch="raise")
    chat.ask()
    chat.forget()
    chat.save_and_load()
    assert (chat.ask().losses, chat.report().notices, api.last.thinking_sent) == ((), (), 0)


def test_a_store_gives_all_thinking_back_through_a_prompt_change(served, api, mode, store):
    chat = talk(served(mode=mode, on_mismatch="raise", prompt=RULES + "Today is 3 May."))
    chat.prompt = RULES + "Today is 4 May."
    said = chat.ask()
    assert ([seen.thinking_kept for seen in api.requests], api.failed) == ([0, 1, 2, 3, 4], [])
    assert (said.kept, said.changes, said.notices) == (4, ("prompt",), ())
    assert len(entries(store)) == 5
    assert not any(word in json.dumps(entries(store)) for word in ("Answer", "item", "Rule", "signature"))


def test_a_summary_is_bought_once(served, api):
    talk(served(compaction=Compaction(("messages", 9), ("messages", 4))), 3)
    assert [seen.kind for seen in api.requests].count("compaction") == 1
    assert (api.last.thinking_kept, api.failed) == (3, [])
    assert "Result 0." not in api.last.text


def test_counting_and_batches_use_the_store_too(served, api):
    chat = talk(served())
    history, arguments = chat.request({})
    item = chat.model.to_batch_item([*history, chat.user("More?")], **arguments)
    assert json.dumps(item.params).count('"signature"') == 4


@pytest.mark.parametrize("other", [{"scope": "bob"}, {"secret": "another-secret-0123456789"}])
def test_nobody_else_gets_it(served, api, other):
    chat = talk(served())
    chat.reconfigure(**other)
    chat.ask()
    assert (api.last.thinking_sent, api.failed) == (0, [])


def test_an_old_secret_in_the_list_still_opens_it(served, api):
    chat = talk(served())
    chat.reconfigure(secret=["another-secret-0123456789", SECRET])
    assert (chat.ask().kept, api.last.thinking_kept) == (4, 4)


def keys(store):
    if isinstance(store, InMemoryStore):
        return {item.key for item in store.search(("keepthinking",), limit=1000)}
    return {key for collection in store.to_dict().values() for key in collection}


def test_a_key_cannot_be_worked_out_without_the_secret_or_matched_across_users(served, store):
    for options in ({}, {"scope": "bob"}, {"secret": "another-secret-0123456789"}):
        served(**options).ask("Is my PIN 1234?", "Yes.")
    assert len({key[:16] for key in keys(store)}) == 3


def test_conversations_that_open_alike_each_keep_their_own_thinking(served, api):
    chats = {name: served(on_mismatch="raise") for name in ("FIRST", "SECOND", "THIRD")}
    for name, chat in chats.items():
        chat.ask("Hi.", [thinking(name), text("Hello!")])
        strip(chat).ask(f"Question {len(name)} {name[0]}?")
    for name, chat in chats.items():
        assert (strip(chat).ask().kept, api.last.thinking_kept) == (2, 2)
        assert [other for other in chats if other in json.dumps(api.last.body)] == [name]


def test_an_edit_of_nothing_but_spaces_stays_edited(served, api):
    chat = served()
    chat.ask("Code?", "if a:\n    b\n    c")
    chat.messages[-1] = chat.assistant("if a:\n    b\nc")
    with pytest.warns(ThinkingLostWarning):
        chat.ask()
    assert (api.last.thinking_sent, "    c" in api.last.text) == (0, False)


@pytest.mark.parametrize("joint", ["", " ", "\n\n"])
def test_a_front_end_may_join_texts_in_any_way(served, api, joint):
    chat = served()
    chat.ask("Two?", [thinking(), text("One."), thinking(), text("Two.")])
    chat.messages[-1] = chat.assistant(f"One.{joint}Two.")
    assert (chat.ask().kept, api.last.thinking_kept) == (2, 2)


def weather(city: str) -> str:
    """The weather in a city."""
    return "Rain."


def in_browser(messages):
    plain = {"ai": lambda m: AIMessage(m.text, tool_calls=m.tool_calls), "human": lambda m: HumanMessage(m.text)}
    return [plain[message.type](message) if message.type in plain else message for message in messages]


@pytest.mark.parametrize("front_end", [in_browser, convert_to_openai_messages])
def test_thinking_outlives_pruning_and_forget_finds_the_summary(api, front_end):
    model = LangChainChat(api, reply_store=InMemoryStore(), scope="ann", on_mismatch="raise").model
    pruning = langchain.CompactionMiddleware(trigger=("messages", 14), keep=("messages", 6), prune=True)
    agent, messages = create_agent(model, [weather], middleware=[pruning]), []
    for turn in range(7):
        messages = front_end(agent.invoke({"messages": [*messages, f"The weather in 'C{turn}'?"]})["messages"])

    replayed = [seen.thinking_kept for seen in api.requests if seen.kind == "message"]
    assert (replayed, api.failed) == ([0, 1, 2, 3, 4, 5, 6, 3, 4, 5, 6, 3, 4, 5], [])
    assert ("Summary" in str(messages), "Summary" in str(langchain.forget(messages))) == (True, False)


def test_an_entry_under_another_key_is_ignored(served, api, store):
    chat = talk(served(), 1)
    first, second = entries(store)
    first["sealed"], second["sealed"] = second["sealed"], first["sealed"]
    chat.ask()
    assert (api.last.thinking_sent, api.failed) == (0, [])


@pytest.mark.parametrize(("index", "kept"), [(0, 0), (3, 1), (4, 2), (7, 3)])
def test_nothing_comes_back_from_an_edit_on(served, api, index, kept):
    chat = talk(served())
    old = chat.text(chat.messages[index])
    chat.messages[index] = (chat.assistant if index % 2 else chat.user)("Something else.")
    chat.ask()
    assert (api.last.thinking_sent, api.last.thinking_kept, api.failed) == (kept, kept, [])
    assert old.split(",")[0] not in json.dumps(api.last.body)


def test_a_deleted_turn_takes_the_later_thinking_with_it(served, api):
    chat = talk(served(), 3)
    del chat.messages[4:8]
    chat.ask()
    assert (api.last.thinking_sent, api.failed, "item 1" in json.dumps(api.last.body)) == (2, [], False)


def test_forget_empties_the_store_for_one_user(served, api, store):
    ann, bob = talk(served()), talk(served(scope="bob"))
    ann.adapter.forget([], reply_store=store, scope="ann")
    assert (len(entries(store)), ann.ask().kept, bob.ask().kept) == (4, 0, 4)
    with pytest.raises(ValueError, match="give the scope"):
        ann.adapter.forget([], reply_store=store)


def test_forget_alone_has_the_next_call_delete_the_entries(served, api, store):
    chat = talk(served(on_mismatch="raise"))
    chat.forget()
    assert (strip(chat).ask().kept, api.last.thinking_sent, len(entries(store))) == (0, 0, 1)
    endpoints.clear()
    assert (strip(chat).ask().kept, api.last.thinking_kept) == (1, 1)


def test_forget_by_thread_reaches_what_was_stored_for_its_user(api):
    agent = create_agent(LangChainChat(api, reply_store=(store := InMemoryStore())).model)

    def ask(thread, *messages):
        config = {"configurable": {"thread_id": thread, "user_id": "ann"}}
        return in_browser(agent.invoke({"messages": list(messages)}, config)["messages"])

    one, two = ask("one", "First?"), ask("two", "Second?")
    langchain.forget([], reply_store=store, thread_id="one")
    ask("one", *one, "More?"), ask("two", *two, "More?")
    assert [seen.thinking_sent for seen in api.requests] == [0, 0, 0, 1]
    langchain.forget([], reply_store=store, scope="ann")
    assert entries(store) == []


def test_forget_erases_more_than_one_search_gives(api):
    LangChainChat(api, reply_store=(store := InMemoryStore()), scope="ann").ask()
    (item,) = store.search(("keepthinking",))
    for number in range(1_200):
        store.put(item.namespace, str(number), item.value)
    langchain.forget([], reply_store=store, scope="ann")
    assert entries(store) == []


def test_what_another_worker_has_erased_is_no_loss(served, api, store):
    chat = served(on_mismatch="raise")
    chat.ask()
    if isinstance(store, InMemoryStore):
        for item in store.search(("keepthinking",)):
            store.delete(item.namespace, item.key)
    else:
        for collection in store.to_dict().values():
            collection.clear()
    assert (strip(chat).ask().losses, api.last.thinking_sent) == ((), 0)


def test_any_worker_deletes_the_entries_of_a_forgotten_thread(api):
    chat = LangChainChat(api, reply_store=(store := InMemoryStore()), scope="ann")
    chat.ask("One?"), chat.ask("Two?")
    chat.forget()
    endpoints.clear()
    assert (chat.ask().kept, api.last.thinking_sent, len(entries(store))) == (0, 0, 1)
    assert (strip(chat).ask().kept, api.last.thinking_sent) == (1, 1)


@pytest.mark.parametrize("named", [False, True])
def test_one_users_forget_spares_another_whose_conversation_opens_alike(served, api, store, named):
    ann, bob = served(), served(scope="bob")
    bob.ask("Hi.", "Hello!"), strip(bob).ask(), ann.ask("Hi.", "Hello!")
    ann.adapter.forget(ann.messages, **{"reply_store": store, "scope": "ann"} if named else {})
    assert (strip(bob).ask().kept, api.last.thinking_kept) == (2, 2)


def test_a_forgotten_conversation_can_be_had_again(served, api):
    for _ in range(2):
        (chat := served()).ask("Hi.", "Hello!")
        opening = list(strip(chat).messages)
        assert (chat.ask().kept, api.last.thinking_kept) == (1, 1)
        chat.adapter.forget(opening)


def break_store(store, monkeypatch, blocking, waiting):
    names = ("batch",) if isinstance(store, InMemoryStore) else ("get", "put")
    for name in names:
        monkeypatch.setattr(type(store), name, blocking)
        monkeypatch.setattr(type(store), f"a{name}", waiting)


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
def test_a_store_that_is_down_costs_thinking_but_no_answer(served, api, mode, store, monkeypatch, caplog):
    def refuse(*arguments):
        raise ConnectionError("postgresql://user:password@host")

    chat = talk(served(mode=mode))
    with monkeypatch.context() as patch:
        break_store(store, patch, refuse, refuse)
        assert (chat.ask("Now?", "Still here.").notices[0], api.last.thinking_sent) == ("reply_store_failed", 0)
    assert chat.text(chat.messages[-1]) == "Still here."
    assert ("ConnectionError" in caplog.text, "password" in caplog.text) == (True, False)
    strip(chat).ask("Later?", "Yes.")
    strip(chat).ask()
    assert (api.last.thinking_kept, api.last.thinking_dropped, api.failed) == (5, 0, [])


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
def test_not_even_raise_lets_a_store_that_is_down_cost_the_answer(served, api, store, monkeypatch):
    chat = served(on_mismatch="raise")
    chat.ask("One?")
    with monkeypatch.context() as patch:
        break_store(store, patch, None, None)
        down = strip(chat).ask("Two?")
    after = strip(chat).ask("Three?")
    assert (down.lost, after.kept, down.notices, after.notices) == (1, 1, *[("reply_store_failed",)] * 2)
    assert (strip(chat).ask().notices, api.last.thinking_kept, api.failed) == ((), 2, [])


def test_a_store_that_hangs_is_given_up(served, api, mode, store, monkeypatch):
    chat, over = talk(served(mode=mode)), threading.Event()
    monkeypatch.setattr(reply_store, "PATIENCE", 0.01)
    break_store(store, monkeypatch, lambda *_: over.wait(), lambda *_: asyncio.Event().wait())
    try:
        assert "reply_store_failed" in chat.ask().notices
    finally:
        over.set()


def test_it_needs_a_user_or_a_thread_and_says_so(served, store):
    with pytest.warns(UserWarning, match="known user or thread"):
        assert served(scope=None).ask().notices == ("reply_store_needs_scope",)
    assert entries(store) == []


def test_the_wrong_kind_of_store_is_refused(start):
    with pytest.raises(TypeError, match=r"reply_store must be a L.*Store, not a dict"):
        start(reply_store={})
