"""What the tests of prompt changes build their stories from."""

import json
from contextlib import contextmanager

import pytest

from keepthinking import ThinkingLostWarning
from keepthinking.testing import Reply, call
from tests.chats import RULES, assert_sees_current, is_for_a_reply
from tests.promises.pruning import Pruner

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
_USE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
PAUSE = Reply([_USE], stop_reason="pause_turn")
RESUMED = [{"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}, "Done."]


def with_passages(*names, words=20):
    passages = "".join(f"<doc>\n{name} says: {'so and so, ' * words}the end.\n</doc>\n" for name in names)
    return f"{RULES}\n<documents>\n{passages}</documents>\nCite the passages."


@contextmanager
def losing(cause="text_removed"):
    """Exactly one warning, with this cause."""
    with pytest.warns(ThinkingLostWarning, match=f"\\({cause}\\)") as caught:
        yield
    assert len([item for item in caught if item.category is ThinkingLostWarning]) == 1


def kept(api):
    return [seen.thinking_kept for seen in api.requests if is_for_a_reply(seen) and seen.status == 200]


def summaries(api):
    return [seen for seen in api.requests if not is_for_a_reply(seen)]


def is_sent(words, seen):
    return words in json.dumps(seen.body, ensure_ascii=False)


def turn(chat, steps=1, before_each=lambda: None):
    """A question, with a call of the tool `a` in all its steps but the last."""
    for step in range(steps):
        before_each()
        answer = call("a") if step < steps - 1 else "An answer."
        chat.run_tools("A result.", answer) if step else chat.ask("Go on.", answer)
        if "change_waiting" not in chat.report().notices:
            assert_sees_current(chat)


def remind(chat, words, **arguments):
    """One call that ends with a system message which isn't stored."""
    chat.messages.append(chat.system(words))
    report = chat.step(**arguments)
    del chat.messages[-2]
    return report


def ask_and_prune(chat):
    chat.messages.append(chat.user("Go on. " + "word " * 100))

    def send(messages):
        stored, chat.messages = chat.messages, list(messages)
        chat.step()
        reply, chat.messages = chat.messages[-1], stored
        return reply

    chat.messages = Pruner().call(chat, send)
    assert_sees_current(chat)
