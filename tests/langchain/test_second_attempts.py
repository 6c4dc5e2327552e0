"""What middleware asks for holds for every request of a call."""

import datetime

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from keepthinking.langchain import CompactionMiddleware, ContextEditingMiddleware, report
from keepthinking.testing import call
from tests.langchain.apps import claude, sent, weather


def asked_about(*cities, **arguments):
    messages = []
    for city in cities:
        messages += [HumanMessage("The weather?")]
        messages += [AIMessage("", tool_calls=[{"id": city, "name": "weather", "args": arguments}])]
        messages += [ToolMessage(f"Rain in {city}.", tool_call_id=city), AIMessage("Rain.")]
    return {"messages": [*messages, HumanMessage("And now?")]}


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
def test_results_stay_cleared_when_a_forced_call_is_asked_for_again(api):
    @wrap_model_call
    def force(request, handler):
        return handler(request.override(tool_choice="weather") if request.messages[-1].type == "human" else request)

    api.script("No call.", call("weather", text="Bern"), "Done.")
    editor = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=10, keep=1)])
    model = claude(api, capabilities={"context_editing": False})
    create_agent(model, [weather], middleware=[force, editor]).invoke(asked_about("Oslo", "Rome"))
    assert ["Rain in Oslo." in sent(seen) for seen in api.requests] == [False, False, False]


def test_a_summariser_reads_a_date_in_a_calls_arguments(api):
    api.script("Done.")
    read = []
    compactor = CompactionMiddleware(
        summarizer=lambda messages: read.append(messages[0].text) or "It rains.", trigger=("messages", 5), keep=0
    )
    agent = create_agent(claude(api, capabilities={"compaction": False}), [weather], middleware=[compactor])
    state = agent.invoke(asked_about("Oslo", "Rome", day=datetime.date(2027, 1, 4)))
    assert (report(state["messages"][-1]).compacted, "2027-01-04" in read[0]) == (8, True)
