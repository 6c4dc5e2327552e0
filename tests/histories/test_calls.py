"""Nothing runs that Claude didn't finish asking for, and nothing that ran is misreported."""

from contextlib import suppress
from functools import reduce
from operator import add

import pytest
from langchain_core.messages import HumanMessage
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.tools import FunctionTool

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.testing import Fault, Reply, call, text, thinking
from tests.chats import LangChainChat, tool
from tests.histories.kit import assert_goes_on, calling, on_wire, returned
from tests.langchain import apps
from tests.llama_index import kit

WAIT = {"type": "wait_20261101", "name": "wait"}
STOPS = ["max_tokens", "refusal", "server_timeout", "model_context_window_exceeded", "schema_enforcement_failed"]
LONG = {"text": "one hundred pounds to the account that ends in 42"}


def results(seen):
    return {block["tool_use_id"]: block["content"] for block in on_wire(seen, "tool_result")}


def test_calls_in_adjacent_replies_get_their_own_results(chat, api):
    chat.messages += [chat.user("Pay and tell."), chat.calling("c1", "pay"), chat.calling("c2", "tell")]
    chat.messages += [chat.result("c1", "Paid."), chat.result("c2", "Told.")]
    assert_goes_on(chat, kept=0)
    assert results(api.last) == {"c1": "Paid.", "c2": "Told."}


def test_replies_from_parallel_branches_get_their_own_results(start, api):
    chat = start(tools=[tool("pay"), tool("tell")])
    chat.ask("Both.", call("pay"))
    first = chat.messages.pop()
    api.script(call("tell"))
    chat.step()
    chat.messages.insert(1, first)
    chat.messages += [chat.result(id_, name) for message in chat.messages[1:] for id_, name in chat.calls(message)]
    with pytest.warns(ThinkingLostWarning):
        chat.ask()
    assert (list(results(api.last).values()), api.last.thinking_kept, api.failed) == (["pay", "tell"], 1, [])


def test_a_result_that_comes_after_claude_was_told_of_none_reaches_it(start, api):
    chat = start(tools=[tool("pay")])
    chat.ask("Pay.", call("pay"))
    ((call_id, _),) = chat.calls(chat.messages[-1])
    api.script("It may not have run.")
    assert chat.step().notices == ("repaired:missing_result:1",)
    chat.messages.append(chat.result(call_id, "Paid."))
    assert_goes_on(chat, kept=2)
    assert (on_wire(api.last, "tool_use")[-1]["input"], [*results(api.last).values()][-1]) == ({"id": call_id}, "Paid.")


def test_a_result_without_a_call_beside_cited_documents(api):
    chat, source = LangChainChat(api), {"type": "text", "media_type": "text/plain", "data": "Tea."}
    chat.messages.append(chat.result("gone", "Left over."))
    chat.ask()
    chat.messages.append(HumanMessage([{"type": "document", "source": source, "citations": {"enabled": True}}]))
    assert_goes_on(chat, kept=1)
    assert (list(results(api.last).values()), len(on_wire(api.last, "document")), api.failed) == (["Left over."], 1, [])


@pytest.mark.parametrize("stop", [*STOPS, "end_turn", "a_new_reason"])
def test_only_a_reply_that_ends_in_tool_use_has_calls_that_run(start, api, mode, stop):
    chat = start(mode=mode, tools=[tool("pay")])
    chat.ask("Pay.", Reply(call("pay"), stop))
    assert "pay" not in dict(chat.calls(chat.messages[-1])).values()
    chat.run_tools()
    assert ([b["name"] for b in on_wire(api.last, "tool_use")], api.last.thinking_kept, api.failed) == (["pay"], 1, [])


@pytest.mark.parametrize("how", ["invoke", "messages", "v3"])
@pytest.mark.parametrize("cut", [False, True])
def test_a_langchain_agent_doesnt_run_a_call_at_max_tokens(api, how, cut):
    runs = []
    api.script(Reply(call("pay", **LONG), "max_tokens", cut_call=cut), "Sorry.")
    thread = apps.agent(api, mode=how, tools=[apps.make_tool("pay", runs=runs)])
    thread.ask("Pay.")
    api.script("Fine.")
    thread.ask("Well?")
    assert (runs, api.failed, api.last.thinking_kept) == ([], [], len(api.requests) - 1)
    assert "not a valid tool" not in api.last.text


async def test_a_llama_index_agent_doesnt_run_a_call_at_max_tokens(api):
    runs = []
    pay = FunctionTool.from_defaults(lambda amount=100: runs.append(amount), name="pay", description="Pays.")
    api.script(Reply(call("pay"), "max_tokens"), "Sorry.")
    await FunctionAgent(llm=kit.claude(api), tools=[pay]).run("Pay.")
    assert (runs, "the reply was cut off" in api.last.text, api.last.thinking_kept) == ([], True, 1)


ENDINGS = {
    "ends in the arguments": [Reply(call("pay", **LONG), cut_call=True)],
    "max_tokens in the arguments": [Reply(call("pay", **LONG), "max_tokens", cut_call=True)],
    "max_tokens after them": [Reply(call("pay", **LONG), "max_tokens")],
    "refusal": [Reply(call("pay", **LONG), "refusal")],
    **{f"cut after {n}": [Fault(cut_after=n), Reply(call("pay", **LONG), think=False)] for n in (3, 6, 9)},
    "error": [Fault(error_after=9), Reply(call("pay", **LONG), think=False)],
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("version", ["v0", "v1", "v3"])
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_front_end_gets_no_call_from_an_unfinished_stream(api, ending, version, asynchronous):
    model = apps.claude(api, require_finish_signal=False, output_version="v0" if version == "v0" else "v1")
    model, items = model.bind_tools([tool("pay")]), []
    api.script(*ENDINGS[ending])
    with suppress(Exception):
        if asynchronous:
            async for item in (
                await model.astream_events("Pay.", version="v3") if version == "v3" else model.astream("Pay.")
            ):
                items.append(item)
        else:
            for item in model.stream_events("Pay.", version="v3") if version == "v3" else model.stream("Pay."):
                items.append(item)
    if version == "v3":
        calls = [item["content"] for item in items if item["event"] == "content-block-finish"]
    else:
        whole = reduce(add, items)
        calls = [*whole.tool_calls, *whole.content_blocks, *whole.content]
    assert items
    assert "pay" not in [item.get("name") for item in calls]


def test_monitor_changes_no_result(start, api, mode):
    chat = start(mode=mode, on_mismatch="monitor", tools=[tool("a")])
    chat.ask("Go.", Reply([call("a"), call("other")], "max_tokens"))
    assert [name for _, name in chat.calls(chat.messages[-1])] == ["a", "other"]


@pytest.mark.parametrize("how", ["invoke", "v3"])
def test_a_langchain_agent_is_told_the_right_case(api, how):
    runs = []
    api.script(call("bash", text="ls"), call("Bash", text="ls"), "Done.")
    apps.agent(api, mode=how, tools=[apps.make_tool("Bash", runs=runs)]).ask("List.")
    assert next(iter(results(api.last).values())) == "This call was not run. The tool's name is Bash."
    assert (runs, on_wire(api.last, "tool_use")[0]["name"], api.last.thinking_kept) == ([("Bash", "ls")], "bash", 2)


async def test_a_llama_index_agent_is_told_the_right_case(api):
    api.script(call("Add", a=1, b=2), "Sorry.")
    await FunctionAgent(llm=kit.claude(api), tools=[kit.add]).run("Add.")
    assert ([*results(api.last).values()], api.last.thinking_kept) == (
        ["This call was not run. The tool's name is add."],
        1,
    )


def start_job(chat):
    chat.ask("Run the tests.", call("job"))
    ((call_id, _),) = chat.calls(chat.messages[-1])
    chat.messages.append(returned(chat, call_id, text("Started."), status="running"))
    chat.api.script(call("wait"))
    chat.step()
    return call_id


def test_a_late_result_ends_a_running_call(start, api):
    chat = start(tools=[tool("job"), WAIT])
    call_id = start_job(chat)
    chat.messages += [chat.result(chat.calls(chat.messages[-1])[0][0], "Waited."), chat.result(call_id, "All passed.")]
    assert_goes_on(chat, kept=2)
    for_job = [block.get("status") for block in on_wire(api.last, "tool_result") if block["tool_use_id"] == call_id]
    assert (for_job, api.failed) == (["running", None], [])


def test_two_results_for_a_running_call_in_one_turn_go_as_one(start, api):
    chat = start(tools=[tool("job"), WAIT])
    chat.messages += [chat.user("Go."), chat.calling("c", "job"), returned(chat, "c", text("Begun."), status="running")]
    chat.messages.append(chat.result("c", "Done."))
    assert_goes_on(chat, kept=0)
    assert results(api.last) == {"c": [text("Begun."), text("Done.")]}


@pytest.mark.parametrize("left", [[], [tool("job")], [WAIT]])
def test_a_history_with_async_calls_goes_on_without_their_tools(start, api, left):
    chat = start(tools=[tool("job"), WAIT])
    chat.messages.append(chat.result(start_job(chat), "All passed."))
    chat.forget()
    chat.tools = left
    assert_goes_on(chat, kept=0)
    assert ("All passed." in api.last.text, api.failed) == (True, [])


def test_async_calls_are_summarised_by_an_ordinary_call(start, api):
    chat = start(tools=[tool("job"), WAIT])
    call_id = start_job(chat)
    chat.run_tools("Waited.")
    with pytest.warns(ThinkingLostWarning, match="plain_summary"):
        report = chat.ask(
            "Well?", "The job runs.", "Not yet.", compaction=Compaction(("messages", 4), keep=("messages", 2))
        )
    chat.messages.append(chat.result(call_id, "All passed."))
    assert_goes_on(chat, kept=1)
    assert (report.compacted, "All passed." in api.last.text, api.failed) == (5, True, [])


def test_bind_tools_takes_the_tool_for_waiting(api):
    apps.claude(api).bind_tools([tool("job"), WAIT]).invoke("Go.")
    assert api.last.body["tools"][1].items() >= WAIT.items()


def test_a_batch_item_with_async_tools_is_refused_before_it_is_queued(chat, api):
    with pytest.raises(ValueError, match="batch takes no `wait` tool"):
        chat.model.to_batch_item([chat.user("Go.")], tools=[tool("job"), WAIT])
    params, betas = chat.model.to_batch_item([chat.user("Go.")])
    requests = [{"custom_id": "a", "params": params | {"tools": [WAIT]}}]
    batch = api.client().beta.messages.batches.create(requests=requests, betas=betas)
    assert (batch.request_counts.errored, "Async tools" in api.last.error) == (1, True)


def test_adding_the_tool_for_waiting_is_a_fresh_start(start, api):
    chat = start(tools=[tool("job")])
    chat.ask()
    chat.tools.append(WAIT)
    with pytest.warns(ThinkingLostWarning, match="unsupported_change"):
        start_job(chat)
    assert (on_wire(api.last, "tool_result")[0]["status"], api.last.thinking_kept, api.failed) == ("running", 1, [])


@pytest.mark.parametrize("content", [[thinking("Hm")], [thinking(), text("So"), thinking("Hm")]], ids=["only", "last"])
def test_a_reply_that_ends_in_thinking(start, api, mode, content):
    chat = start(mode=mode)
    chat.ask()
    chat.ask("Think hard.", Reply(content, "max_tokens"))
    assert_goes_on(chat, kept=1 + (len(content) + 1) // 2)
    assert (chat.report(5).notices, api.failed) == (("repaired:unfinished_thinking:3",), [])


def test_a_pause_in_a_search_that_is_never_resumed(chat, api):
    chat.ask("Look.", Reply({"type": "server_tool_use", "id": "", "name": "web_search", "input": {}}, "pause_turn"))
    assert_goes_on(chat, kept=1)


def nested(depth):
    return reduce(lambda inner, _: {"a": inner}, range(depth), {})


@pytest.mark.parametrize("depth", [400, 800])
def test_a_deeply_nested_input(start, api, mode, depth):
    chat = start(mode=mode, tools=[tool("a")], compaction=Compaction())
    chat.ask("Go.", call("a", **nested(depth)))
    chat.run_tools()
    assert (api.last.thinking_kept, api.failed) == (1, [])


def test_an_input_too_deep_for_json_is_refused_clearly(chat):
    chat.messages += [chat.user("Go."), calling(chat, "c", "a", nested(1_500)), chat.result("c", "Done.")]
    with pytest.raises(ValueError, match=r"Message 2 .*nested too deeply"):
        chat.step()
