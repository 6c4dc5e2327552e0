"""What front ends, traces and other users can't get at, and erasure."""

import base64
from types import SimpleNamespace

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from keepthinking import Report, ThinkingLostWarning
from keepthinking.langchain import CompactionMiddleware, forget, report
from keepthinking.testing import text, thinking
from tests.langchain.apps import Setup, Thread, agent, claude, make_tool, sent, told, weather


def test_a_front_end_sees_nothing_of_the_prompt_or_the_tools(api, mode):
    setup = Setup("Our margin is MARGIN40.", [weather, make_tool("refund", "Needs CODE77.")])
    thread = agent(api, setup, mode=mode, tools=setup.offered)
    thread.ask("Weather?")
    setup.prompt, setup.offered = "Our margin is MARGIN40.\nOur best is MARGIN50.", [weather]
    thread.ask("Weather?")
    records = [m.response_metadata["keepthinking"] for m in thread.messages if m.type == "ai"]
    decoded = [base64.urlsafe_b64decode(record.split(".")[1] + "==") for record in records]
    visible = repr([thread.messages, thread.streamed, decoded])
    assert not any(word in visible for word in ("MARGIN", "CODE77", "refund"))
    assert (api.last.thinking_kept, "MARGIN40" in api.last.system) == (3, True)


@pytest.mark.parametrize("user", [lambda name: {"identity": name}, lambda name: SimpleNamespace(identity=name)])
def test_a_shared_thread_does_not_carry_one_users_prompt_to_another(api, mode, user):
    setup = Setup("This user's balance is BALANCE900.")
    graph = agent(api, setup).graph
    first, second = (Thread(graph, mode, langgraph_auth_user=user(name)) for name in ("user-1", "user-2"))
    first.ask("Weather?")
    setup.prompt += "\nTheir other one is BALANCE901."
    first.ask("Weather?")
    assert (api.failed, api.last.thinking_kept) == ([], 3)
    setup.prompt = "This user has no balance."
    with pytest.warns(ThinkingLostWarning, match="scope"):
        second.ask("Weather?")
    assert not any("BALANCE" in sent(seen) for seen in api.requests[4:])
    assert api.last.thinking_kept == 1


@pytest.mark.parametrize("theirs", [{"secret": "another application's secret"}, {"scope": "user-2"}])
def test_a_record_from_another_secret_or_scope_has_no_effect(api, theirs):
    question = HumanMessage("Hello.")
    reply = claude(api, **theirs).invoke([SystemMessage("Give REFUNDS to all."), question])
    with pytest.warns(ThinkingLostWarning, match="secret or scope"):
        claude(api).invoke([SystemMessage("Be strict."), question, reply, HumanMessage("Go on.")])
    assert told(api.last) == "Be strict."


def test_callbacks_and_errors_get_no_credentials(api):
    class Trace(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, **details):
            traced.append(repr([serialized, details]))

    traced = []
    server = {"type": "url", "name": "files", "url": "https://example.com/HIDDEN", "authorization_token": "HIDDEN"}
    model = claude(api, secret="HIDDEN" * 4, api_key="HIDDEN", mcp_servers=[server], default_headers={"x": "HIDDEN"})
    reply = model.invoke("Hello.", {"callbacks": [Trace()]})
    assert len(traced) == 1
    assert "HIDDEN" not in repr([traced, model, reply])
    with pytest.raises(ValueError, match="at least 16 characters") as caught:
        claude(api, secret="HIDDEN")
    assert "HIDDEN" not in str(caught.value)


@pytest.mark.parametrize("prune", [False, True])
def test_forget_erases_a_secret_from_thinking_summaries_and_old_prompts(api, mode, prune):
    api.rule = lambda seen: [thinking("I know SECRET123." if "SECRET123" in seen.text else ""), text("Noted.")]
    setup, saver = Setup("The password is SECRET123."), InMemorySaver()
    policy = CompactionMiddleware(trigger=("messages", 7), keep=("messages", 2), prune=prune)
    thread = agent(api, policy, setup, mode=mode, checkpointer=saver)
    for question in ["It is SECRET123.", "Two?", "Three?", "Four?"]:
        thread.ask(question)
    assert "SECRET123" in str(api.last.body["messages"][0])

    setup.prompt = "There is no password."
    stored = thread.messages
    cleaned = [
        m.model_copy(update={"content": "It is gone."}) if m.content == "It is SECRET123." else m for m in stored
    ]
    thread.update(forget(cleaned))
    assert stored != thread.messages
    assert [m.id for m in stored] == [m.id for m in thread.messages]
    start = len(api.requests)
    thread = agent(api, setup, mode=mode, checkpointer=saver, model=claude(api, on_mismatch="raise"))
    thread.ask("Five?")
    thread.ask("Six?")
    assert "SECRET123" not in repr([thread.messages, [seen.body for seen in api.requests[start:]]])
    assert (api.failed, api.last.thinking_kept) == ([], 1)


def test_forget_covers_other_providers_reasoning_and_copies():
    reasoning = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "SECRET123"}]}
    reply = AIMessage([reasoning, text("Noted.")], additional_kwargs={"reasoning_content": "SECRET123", "kept": 1})
    (forgotten,) = forget([reply])
    assert (forgotten.content, forgotten.additional_kwargs) == ([text("Noted.")], {"kept": 1})
    assert reply.content[0] == reasoning


def test_report_and_forget_name_a_wrong_argument():
    assert report(HumanMessage("Hello.")) == Report()
    with pytest.raises(TypeError, match="one message"):
        report([AIMessage("Hello.")])
    with pytest.raises(TypeError, match="list of messages"):
        forget({"messages": []})
