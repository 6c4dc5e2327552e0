import warnings
from contextlib import nullcontext

import anthropic
import langchain_anthropic
import pytest
from langchain.agents.middleware import ClearToolUsesEdit

from keepthinking import ThinkingLostWarning
from keepthinking.langchain import CompactionMiddleware, ContextEditingMiddleware, report
from keepthinking.testing import FakeClaude, Fault, Gateway, call
from tests.langchain.apps import agent, assert_all_kept, claude, clock, sent, weather


async def test_old_results_are_cleared_at_no_cost_in_thinking(api, mode):
    edit = ClearToolUsesEdit(trigger=100, keep=1, exclude_tools=["clock"])
    thread = agent(api, ContextEditingMiddleware(edits=[edit]), mode=mode, tools=[weather, clock])
    thread.ask("The clock in 'Oslo'?")
    thread.ask("The weather in 'Rome'?")
    await thread.aask("The weather in 'Bern'?")
    assert_all_kept(api, 5)
    read = [result in api.last.text for result in ("clock: Oslo", "weather: Rome", "weather: Bern")]
    assert read == [True, False, True]
    assert "weather: Rome" in sent(api.last)
    assert thread.messages[-1].response_metadata["context_management"]["applied_edits"][0]["cleared_tool_uses"] == 1


def test_the_models_own_edits_stay_and_come_first(api):
    own = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    edit = ClearToolUsesEdit(clear_at_least=500, clear_tool_inputs=True)
    model = claude(api, context_management=own)
    agent(api, ContextEditingMiddleware(edits=[edit]), model=model).ask("Weather?")
    first, second = api.last.body["context_management"]["edits"]
    assert [first] == model.context_management["edits"] == own["edits"]
    assert (second["clear_at_least"]["value"], second["clear_tool_inputs"]) == (500, True)
    assert_all_kept(api, 1)


def test_it_works_beside_compaction(api):
    editor = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=100, keep=1)])
    thread = agent(api, editor, CompactionMiddleware(trigger=("messages", 9), keep=("messages", 4)))
    for city in ["Oslo", "Rome", "Bern"]:
        thread.ask(f"Weather in '{city}'?")
    assert [seen.kind for seen in api.requests].count("compaction") == 1
    assert "weather: Rome" not in api.last.text
    assert (api.failed, api.last.thinking_kept) == ([], 3)


def test_a_model_that_is_not_ours_fails_at_once(api):
    with pytest.raises(TypeError, match="use LangChain's own ContextEditingMiddleware"):
        agent(api, ContextEditingMiddleware(), model=claude(api, langchain_anthropic.ChatAnthropic)).ask("Weather?")


def test_edits_that_the_api_cannot_carry_out_are_refused():
    with pytest.raises(TypeError, match="ClearToolUsesEdit only"):
        ContextEditingMiddleware(edits=[object()])
    with pytest.raises(ValueError, match="one ClearToolUsesEdit"):
        ContextEditingMiddleware(edits=[ClearToolUsesEdit(), ClearToolUsesEdit()])


@pytest.mark.parametrize("counting", ["approximate", "model"])
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_behind_a_gateway_that_strips_betas_results_are_cleared_before_sending(mode, asynchronous, counting):
    api = FakeClaude(gateway=Gateway(strips_betas=True))
    edit = ClearToolUsesEdit(trigger=10, keep=1, placeholder="[gone]")
    thread = agent(api, ContextEditingMiddleware(edits=[edit], token_count_method=counting), mode=mode)
    with warnings.catch_warnings(action="ignore", category=ThinkingLostWarning):
        for city in ["Oslo", "Rome", "Bern"]:
            question = f"The weather in '{city}'?"
            await thread.aask(question) if asynchronous else thread.ask(question)

    assert [f"weather: {city}" in sent(api.last) for city in ("Oslo", "Rome", "Bern")] == [False, False, True]
    assert (sent(api.last).count("[gone]"), "weather: Oslo" in repr(thread.messages)) == (2, True)
    assert sum("refused:context_editing" in report(message).notices for message in thread.messages) == 1
    assert sum("context_management" in seen.body for seen in api.requests) == 1
    assert ({loss.cause for loss in thread.losses()}, api.last.thinking_kept) == ({"history_edited"}, 1)


@pytest.mark.parametrize(
    ("message", "refusal"),
    [
        ("context_management: Extra inputs are not permitted", True),
        ("Unexpected value(s) `context-management-2025-06-27` for the `anthropic-beta` header.", True),
        ("context_management.edits.0.clear_tool_uses_20250919.keep.value: Input should be greater than 0", False),
        ("max_tokens: Field required", False),
    ],
)
def test_only_a_refusal_of_context_editing_is_answered_without_it(api, message, refusal):
    api.script(call("weather", text="Oslo"), Fault(400, message), "Rain.")
    thread = agent(api, ContextEditingMiddleware())
    with nullcontext() if refusal else pytest.raises(anthropic.BadRequestError):
        reply = thread.ask("Weather?")
        assert (reply.text, report(reply).notices, report(reply).retries) == ("Rain.", ("refused:context_editing",), 1)
    assert ("context_management" in api.last.body, api.last.thinking_kept) == (not refusal, int(refusal))


@pytest.mark.parametrize("prune", [False, True])
@pytest.mark.parametrize("clears", [False, True], ids=["nothing to clear", "clears summarised results"])
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_new_summary_is_used_when_context_editing_is_then_refused(api, mode, asynchronous, clears, prune):
    def gateway(seen):
        if "context_management" in seen.body and any(earlier.kind == "compaction" for earlier in api.requests):
            return Fault(400, "context_management: Extra inputs are not permitted")
        return None

    api.rule = gateway
    api.script_compaction("They asked about OSLOFJORD.")
    editor = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=10 if clears else 10**6, keep=1)])
    compactor = CompactionMiddleware(trigger=("messages", 9), keep=("messages", 4), prune=prune)
    thread = agent(api, editor, compactor, mode=mode)
    with warnings.catch_warnings(action="ignore" if clears else "error", category=ThinkingLostWarning):
        for city in ["Oslo", "Rome", "Bern"]:
            question = f"The weather in '{city}'?"
            await thread.aask(question) if asynchronous else thread.ask(question)

    summary, refused, retried, following = api.requests[4:]
    assert (summary.kind, api.failed) == ("compaction", [refused])
    assert all("OSLOFJORD" in seen.text and "weather: Oslo" not in sent(seen) for seen in (retried, following))
    said = report(thread.messages[-3])
    assert (said.compacted, said.retries, said.notices) == (5, 1, ("refused:context_editing",))
    assert thread.messages[-3].usage_metadata["input_tokens"] > retried.input_tokens  # the summary's cost is counted
    assert ("OSLOFJORD" in thread.messages[0].text) == prune
    assert said.lost == 2 - retried.thinking_kept  # and none that the summary covers
    if not clears:
        assert (retried.thinking_kept, following.thinking_kept) == (2, 3)
