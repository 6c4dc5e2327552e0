"""Stock agents and memories, with nothing changed but the LLM's import."""

import json
import subprocess
import sys

import pytest
from llama_index.core.agent.workflow import AgentStream, AgentWorkflow, CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, ChatSummaryMemoryBuffer, Memory
from llama_index.core.objects import ObjectRetriever
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context
from pydantic import BaseModel
from workflows.errors import WorkflowRuntimeError

from keepthinking import ThinkingLostWarning
from keepthinking.llama_index import LiveTools, report
from keepthinking.testing import Reply, call, text, thinking
from tests.llama_index.kit import SECRET, add, claude, kept, lookup, multiply, system, user


def appended(seen):
    return [message for message in seen.body["messages"] if message["role"] == "system"]


@pytest.mark.parametrize("thought", ["", "Let me add."])
async def test_two_tool_rounds_go_back_as_they_came(api, llm, streaming, thought):
    api.thinking_text = thought
    api.script(call("add", a=1, b=2), [text("Again."), call("add", a=3, b=4)], "Seven.")
    output = await FunctionAgent(llm=llm, tools=[add], streaming=streaming).run("Add twice.")

    replayed = [message["content"] for message in api.last.body["messages"] if message["role"] == "assistant"]
    assert replayed == [seen.response["content"] for seen in api.requests[:2]]
    assert (str(output), report(output).kept, kept(api), api.failed) == ("Seven.", 2, [0, 1, 2], [])


async def test_the_prompt_and_the_tools_change_between_runs(api, llm, streaming):
    memory = Memory.from_defaults()
    for day, tools in [("Monday", [add]), ("Tuesday", [add, multiply]), ("Wednesday", [multiply])]:
        agent = FunctionAgent(llm=llm, tools=tools, system_prompt=f"Today is {day}.", streaming=streaming)
        await agent.run("Work out 2 and 3.", memory=memory)
        assert day in api.last.instructions[-1]
        assert set(api.last.tools) == {tool.__name__ for tool in tools}

    assert (kept(api), api.failed) == ([0, 1, 2, 3, 4, 5], [])
    assert len({json.dumps([seen.body["system"], seen.body["tools"]]) for seen in api.requests}) == 1


def team(llm, streaming):
    front = FunctionAgent("front", "Greets.", "You are the front desk.", [add], llm=llm, streaming=streaming)
    back = FunctionAgent("back", "Multiplies.", "You do the accounts.", [multiply], llm=llm, streaming=streaming)
    return AgentWorkflow([front, back], root_agent="front")


async def test_each_agent_has_its_own_thinking_back_after_a_handoff(api, llm, streaming):
    api.script(call("handoff", to_agent="back", reason="sums"), call("multiply", a=2, b=3))
    api.script(call("handoff", to_agent="front", reason="done"), "Six.")
    await team(llm, streaming).run("What is 2 times 3?")

    assert (kept(api), api.failed) == ([0, 0, 1, 1], [])
    during = api.requests[1]
    assert set(during.tools) == {"multiply", "handoff"}
    assert "Greets." in during.tools["handoff"]["description"]
    assert during.instructions == ["You do the accounts."]
    assert set(api.last.tools) == {"add", "handoff"}
    assert api.last.instructions == ["You are the front desk."]


async def test_agents_that_must_not_see_each_others_prompts_start_afresh(api):
    api.script(call("handoff", to_agent="back", reason="sums"), call("multiply", a=2, b=3), "Six.")
    await team(claude(api, on_prompt_change="restart"), True).run("What is 2 times 3?")

    assert (kept(api), api.failed) == ([0, 0, 1], [])
    assert "front desk" not in api.last.text


WORKER = """
import asyncio, sys
for absent in ("langchain", "langchain_core", "langchain_anthropic", "langgraph", "llama_index.llms.anthropic"):
    sys.modules[absent] = None
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory
from keepthinking.llama_index import Anthropic

def subtract(a: int, b: int) -> int:
    "Subtract."
    return a - b

async def main(url, secret, database):
    llm = Anthropic("claude-opus-5-6", base_url=url, api_key="none", secret=secret)
    memory = Memory.from_defaults("ada", async_database_uri=database)
    prompt = "You do the accounts.\\nThis is the second release."
    await FunctionAgent(llm=llm, tools=[subtract], system_prompt=prompt).run("5 less 3?", memory=memory)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_a_new_process_with_a_new_release_continues_from_sqlite(api, llm, tmp_path):
    database = f"sqlite+aiosqlite:///{tmp_path}/chat.db"
    api.script(call("handoff", to_agent="back", reason="sums"), "Hello.")
    await team(llm, True).run("Hello.", memory=Memory.from_defaults("ada", async_database_uri=database))
    with api:
        subprocess.run([sys.executable, "-c", WORKER, api.base_url, SECRET, database], check=True, timeout=120)

    assert (kept(api), api.failed) == ([0, 0, 1, 2], [])
    assert set(api.last.tools) == {"subtract"}


async def test_retrieved_tools_are_exactly_those_on_offer(api, llm):
    class Named(ObjectRetriever):
        def __init__(self):
            self.tools = [FunctionTool.from_defaults(tool) for tool in (add, multiply, lookup)]

        async def aretrieve(self, query):
            return [tool for tool in self.tools if tool.metadata.name in query]

    agent, memory = FunctionAgent(llm=llm, tool_retriever=Named()), Memory.from_defaults()
    for names in (["add", "multiply"], ["multiply", "lookup"], ["add", "multiply"]):
        api.script(call("multiply" if "lookup" in names else "add", a=4, b=5), "Done.")
        output = await agent.run(" or ".join(names), memory=memory)
        assert set(api.last.tools) == set(names)

    assert output.tool_calls[0].tool_output.content == "9"
    assert (kept(api), api.failed) == ([0, 1, 2, 3, 4, 5], [])


async def test_a_default_that_prints_differently_in_each_process_is_only_a_tool_change(api, llm):
    memory = Memory.from_defaults()
    for order in ("{'a', 'b'}", "{'b', 'a'}"):
        tool = FunctionTool.from_defaults(add, description=f"add(a, b, flags={order})")
        await FunctionAgent(llm=llm, tools=[tool]).run("Add 1 and 2.", memory=memory)

    assert (kept(api), len(appended(api.last)), api.failed) == ([0, 1, 2, 3], 1, [])


async def test_a_withdrawn_tool_that_claude_calls_anyway_is_not_run(api, llm, streaming):
    runs = []

    def delete(path: str) -> str:
        """Delete a file."""
        runs.append(path)
        return "deleted"

    live, memory = LiveTools(), Memory.from_defaults()
    live.set("files", [delete])
    agent = FunctionAgent(llm=llm, tools=[add], tool_retriever=live, streaming=streaming)
    api.script(call("delete", path="a"), "Gone.", call("delete", path="b"), "I can't.")
    await agent.run("Delete a.", memory=memory)
    live.withdraw("files")
    output = await agent.run("Delete b.", memory=memory)

    assert (runs, str(output), set(api.last.tools)) == (["a"], "I can't.", {"add"})
    assert "not found" in api.last.text
    assert (kept(api), api.failed) == ([0, 1, 2, 3], [])


async def test_a_tool_can_add_tools_in_the_middle_of_a_run(api, llm):
    live = LiveTools()

    def connect() -> str:
        """Connect to the calculator."""
        live.set("calculator", [multiply])
        return "connected"

    api.script(call("connect"), call("multiply", a=6, b=7), "42.")
    output = await FunctionAgent(llm=llm, tools=[connect], tool_retriever=live).run("6 times 7?")

    assert output.tool_calls[-1].tool_output.content == "42"
    assert (kept(api), api.failed) == ([0, 1, 2], [])


async def test_state_prompt_is_stable_with_the_buffer(api, llm):
    memory = ChatMemoryBuffer.from_defaults(token_limit=10_000)
    for turn in range(2):
        await FunctionAgent(llm=llm, tools=[add], initial_state={"turn": turn}).run("Add 1 and 2.", memory=memory)

    assert (kept(api), api.failed) == ([0, 1, 2, 3], [])


async def test_state_prompt_with_the_stock_memory_costs_only_the_first_step(api, llm):
    api.script(call("add", a=1, b=2), call("add", a=3, b=4), "Done.")
    with pytest.warns(ThinkingLostWarning, match="history_edited") as caught:
        await FunctionAgent(llm=llm, tools=[add], initial_state={"n": 1}).run("Add.", memory=Memory.from_defaults())

    assert (kept(api), api.failed) == ([0, 0, 1], [])
    assert sum(warning.category is ThinkingLostWarning for warning in caught) == 1


@pytest.mark.parametrize("kind", [Memory, ChatMemoryBuffer])
async def test_trimmed_turns_stay_gone_and_the_conversation_goes_on(api, llm, kind):
    agent, memory = FunctionAgent(llm=llm, tools=[lookup]), kind.from_defaults(token_limit=700)
    with pytest.warns(ThinkingLostWarning, match="history_trimmed"):  # noqa: PT031
        for turn in range(6):
            await agent.run(f'Look up "word{turn}".', memory=memory)

    assert "word0" not in api.last.text
    assert api.last.thinking_kept == api.last.thinking_sent >= 1
    assert api.failed == []


async def test_the_stock_summary_buffers_summary_is_never_appended_as_an_instruction(api, llm):
    agent = FunctionAgent(llm=llm, tools=[lookup], system_prompt="Be brief.")
    memory = ChatSummaryMemoryBuffer.from_defaults(llm=llm, token_limit=400)
    with pytest.warns(ThinkingLostWarning):  # noqa: PT031
        for turn in range(4):
            await agent.run(f'Look up "word{turn}".', memory=memory)

    assert any(seen.system.startswith("Be brief.\n") for seen in api.requests)
    assert not any(appended(seen) for seen in api.requests)
    assert all(seen.thinking_kept == seen.thinking_sent for seen in api.requests)
    assert api.failed == []


async def test_return_direct_beside_another_call_leaves_no_call_unanswered(api, llm):
    direct, memory = FunctionTool.from_defaults(add, return_direct=True), Memory.from_defaults()
    api.script([call("add", a=1, b=2), call("add", a=3, b=4)], "Yes.")
    await FunctionAgent(llm=llm, tools=[direct], system_prompt="Round one.").run("Add.", memory=memory)
    await FunctionAgent(llm=llm, tools=[direct], system_prompt="Round two.").run("Sure?", memory=memory)

    results = api.last.body["messages"][2]["content"]
    assert [block.get("is_error", False) for block in results] == [False, True]
    assert (kept(api), api.failed) == ([0, 1], [])


async def test_a_failing_return_direct_tool_does_not_end_the_conversation(api, llm):
    def broken() -> str:
        """Fails."""
        raise RuntimeError("out of order")

    api.script(call("broken"), "It is out of order.", "Yes.")
    agent = FunctionAgent(llm=llm, tools=[FunctionTool.from_defaults(broken, return_direct=True)])
    memory = Memory.from_defaults()
    output = await agent.run("Try it.", memory=memory)
    await agent.run("Sure?", memory=memory)

    assert (str(output), kept(api), api.failed) == ("It is out of order.", [0, 1, 2], [])


async def test_early_stopping_asks_for_an_answer_after_the_question(api, llm, streaming):
    agent = FunctionAgent(llm=llm, tools=[add], system_prompt="Count.", streaming=streaming)
    memory = Memory.from_defaults()
    api.script("Hello.", call("add", a=1, b=1), call("add", a=2, b=2), "So far, 2.", "Bye.")
    await agent.run("Hello.", memory=memory)
    await agent.run("Count on.", memory=memory, max_iterations=2, early_stopping_method="generate")
    assert (api.last.system, api.last.tools) == ("Count.", {})
    assert any("maximum number of iterations" in instruction for instruction in api.last.instructions)

    await agent.run("Thanks.", memory=memory)
    assert (kept(api), set(api.last.tools), api.failed) == ([0, 1, 2, 1, 2], {"add"}, [])


@pytest.mark.filterwarnings("ignore:Skipping serialization")
async def test_a_context_reused_after_running_out_of_steps_still_gets_an_answer(api, llm):
    agent, memory = FunctionAgent(llm=llm, tools=[add]), Memory.from_defaults()
    ctx = Context(agent)
    api.script(call("add", a=1, b=1), call("add", a=2, b=2), "Sorry.")
    with pytest.raises(WorkflowRuntimeError):
        await agent.run("Count.", ctx=ctx, memory=memory, max_iterations=2)
    with pytest.warns(ThinkingLostWarning, match="history_edited"):
        output = await agent.run("Well?", ctx=ctx, memory=memory)

    assert (str(output), kept(api), api.failed) == ("Sorry.", [0, 1, 0], [])


async def test_initial_tool_choice_asks_for_that_tool(api, llm):
    api.script(call("multiply", a=2, b=3), "Six.")
    await FunctionAgent(llm=llm, tools=[add, multiply], initial_tool_choice="multiply").run("2 and 3?")

    assert '"multiply" tool' in api.requests[0].instructions[-1]
    assert (kept(api), api.failed) == ([0, 1], [])


async def test_a_call_too_many_is_not_run_and_the_turn_stays_whole(api, llm):
    api.script([call("add", a=1, b=2), call("add", a=3, b=4)], "Three.")
    output = await FunctionAgent(llm=llm, tools=[add], allow_parallel_tool_calls=False, streaming=False).run("Add.")

    assert api.last.body["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}
    assert (len(output.tool_calls), kept(api), api.failed) == (1, [0, 1], [])


async def test_a_ui_gets_each_piece_of_thinking_and_text_once(api, llm):
    api.script([thinking("First I think this over at some length."), text("Then I answer, also at some length.")])
    handler = FunctionAgent(llm=llm).run("Hello.")
    events = [event async for event in handler.stream_events() if isinstance(event, AgentStream)]
    await handler

    assert "".join(event.thinking_delta or "" for event in events) == "First I think this over at some length."
    so_far = ""
    for event in events:
        so_far += event.delta
        assert event.response == so_far
    assert so_far == "Then I answer, also at some length."


@pytest.mark.filterwarnings("ignore:.*model_binding_mismatch")
async def test_a_fallback_in_mid_answer_runs_only_the_later_call(api, streaming):
    marker = {"type": "fallback", "from": {"model": "claude-fable-5-1"}, "to": {"model": "claude-opus-5-6"}}
    content = [thinking("a"), call("add", a=1, b=1), marker, thinking("b"), call("add", a=2, b=2)]
    api.script(Reply(content, model="claude-opus-5-6"), "Four.")
    llm = claude(api, "claude-fable-5-1", additional_kwargs={"fallbacks": [{"model": "claude-opus-5-6"}]})
    output = await FunctionAgent(llm=llm, tools=[add], streaming=streaming).run("Add.")

    assert [made.tool_kwargs for made in output.tool_calls] == [{"a": 2, "b": 2}]
    assert api.last.body["messages"][1]["content"] == api.requests[0].response["content"][2:]
    assert (api.last.thinking_sent, api.failed) == (1, [])


async def test_react_passes_through_and_survives_a_parse_error(api, llm, streaming):
    act = 'Thought: I need a tool.\nAction: add\nAction Input: {"a": 1, "b": 2}'
    api.script("Thought: hmm\nAction: add", act, "Thought: I know.\nAnswer: 3")
    with pytest.warns(ThinkingLostWarning):
        output = await ReActAgent(llm=llm, tools=[add], streaming=streaming).run("Add 1 and 2.")

    assert (str(output), kept(api), api.failed) == ("3", [0, 0, 0], [])
    assert not any(appended(seen) for seen in api.requests)


@pytest.mark.filterwarnings("ignore:.*reply_stripped")
async def test_code_act_passes_through(api, llm):
    api.script("<execute>print(1 + 2)</execute>", "Three.")
    output = await CodeActAgent(code_execute_fn=lambda code: "3", llm=llm).run("Add 1 and 2.")

    assert (str(output), kept(api), appended(api.last), api.failed) == ("Three.", [0, 0], [], [])


class Sum(BaseModel):
    total: int


async def test_output_cls_is_a_call_of_its_own(api, llm):
    agent, memory = FunctionAgent(llm=llm, tools=[add], output_cls=Sum), Memory.from_defaults()
    api.script(call("add", a=1, b=2), "Three.", '{"total": 3}', "Yes.", '{"total": 3}')
    output = await agent.run("Add.", memory=memory)
    await agent.run("Sure?", memory=memory)

    assert (output.structured_response, kept(api), api.failed) == ({"total": 3}, [0, 1, 0, 2, 0], [])


async def test_a_structured_llm_reads_an_agents_history_with_its_thinking(api, llm):
    memory = Memory.from_defaults()
    api.script(call("add", a=1, b=2), "Three.", '{"total": 3}')
    await FunctionAgent(llm=llm, tools=[add], system_prompt="Add up.").run("Add.", memory=memory)
    response = await llm.as_structured_llm(Sum).achat([system("Add up."), *await memory.aget(), user("The total?")])

    assert (response.raw, api.last.tools, kept(api), api.failed) == (Sum(total=3), {}, [0, 1, 2], [])


async def test_records_do_not_count_towards_the_stock_memorys_limit(llm):
    reply = llm.chat([ChatMessage("A long prompt. " * 500, role="system"), user("Hi.")]).message
    memory = Memory.from_defaults(token_limit=200)
    await memory.aput_messages([user("Hi."), reply, user("More."), reply])

    assert len(await memory.aget()) == 4
