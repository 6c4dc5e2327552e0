"""The bill with each framework's own parts."""

import base64
import json

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit
from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory
from pydantic import BaseModel

from keepthinking import ThinkingLostWarning
from keepthinking.langchain import ContextEditingMiddleware
from tests.benchmarks import in_langchain, in_llamaindex, workload
from tests.benchmarks.traffic import stories
from tests.benchmarks.traffic.world import World


@pytest.mark.parametrize("memory", [None, ["/AGENTS.md"]], ids=["plain", "with memory"])
@pytest.mark.parametrize(
    ("setting", "lifetimes"), [(False, ["", "", ""]), ("1h", ["1h"] * 3), (True, ["5m", "1h", "1h"])]
)
def test_under_deepagents(setting, lifetimes, memory):
    with World(in_langchain, seed=1, prompt_cache=setting) as world:
        agent, messages = create_deep_agent(world.model, memory=memory), []
        for _ in range(3):
            messages = agent.invoke({"messages": [*messages, ("user", "Hello.")]})["messages"]
            world.wait_until(world.now + 900)
    used = [[key[10:12] for key, n in seen.usage["cache_creation"].items() if n] for seen in world.api.requests]
    assert (list(map("".join, used)), world.api.last.thinking_kept) == (lifetimes, 2)
    assert ("cache_control" in json.dumps(world.api.last.body)) == bool(setting)


@pytest.mark.parametrize("setting", [False, True, "1h"])
def test_under_deepagents_the_applications_own_marker_stays(setting):
    own = {"type": "text", "text": workload.PROMPT, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    with World(in_langchain, seed=1, prompt_cache=setting) as world:
        agent = create_deep_agent(world.model, system_prompt=SystemMessage([own, {"type": "text", "text": "More."}]))
        agent.invoke({"messages": [("user", "Hello.")]})
    assert (world.api.last.body["system"][0], world.api.failed) == (own, [])


def test_cache_idx_leaves_the_rest_to_us():
    with World(in_llamaindex, seed=1, cache_idx=0) as world:
        messages = []
        for _ in range(4):
            world.turn(messages, workload.PROMPT)
    assert world.api.last.usage["cache_read_input_tokens"] == world.api.requests[-2].input_tokens


def test_context_editing_reads_all_that_stays_the_same():
    with World(in_langchain, seed=1) as world:
        stories.context_editing(world)
    assert world.api.last.thinking_kept == 60
    assert all(seen.input_tokens - seen.usage["cache_read_input_tokens"] < 3_000 for seen in world.api.requests[15:])
    assert world.bill < 1.1 * world.floor


def test_cleared_screenshots_dont_outgrow_the_request():
    picture = base64.b64encode(b"\x89PNG\r\n\x1a\n" + workload.noise(1, 3_000_000)).decode()

    @tool
    def screenshot(query: str):
        """Takes one."""
        return [{"type": "image", "base64": picture, "mime_type": "image/png"}]

    with World(in_langchain, seed=1) as world:
        editing = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=3_000, keep=2)])
        world.steps_left = 14
        with pytest.warns(ThinkingLostWarning, match="results_too_large") as caught:
            create_agent(world.model, [screenshot], middleware=[editing]).invoke({"messages": [("user", "Go.")]})
    assert (len(world.api.requests), world.api.failed, len(caught)) == (15, [], 2)
    assert json.dumps(world.api.last.body).count('"image"') >= 2
    assert [seen.thinking_kept for seen in world.api.requests] == [*range(8), *range(1, 7), 1]


class Answer(BaseModel):
    total: int


async def test_an_output_class_reads_the_growing_transcript_from_the_cache():
    async def bill(**arguments):
        with World(in_llamaindex, seed=1) as world:
            memory = Memory.from_defaults(token_limit=1_000_000)
            agent = FunctionAgent(
                llm=world.model, tools=in_llamaindex.TOOLS, system_prompt=workload.PROMPT, **arguments
            )
            for _ in range(24):
                world.steps_left = 2
                await agent.run(ChatMessage(world.text(30)), memory=memory)
        return world.bill

    assert await bill(output_cls=Answer) < 1.6 * await bill()
