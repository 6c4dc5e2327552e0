"""The workloads. Each draws its pauses and sizes at random, and is played the same way through every model class."""

import warnings
from functools import partial

from langchain.agents import create_agent, middleware
from langchain_core.tools import StructuredTool
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine
from llama_index.core.memory import Memory
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from keepthinking.langchain import ContextEditingMiddleware
from keepthinking.llama_index import CompactingMemory
from keepthinking.testing import call

from .. import workload

LONG_PROMPT = workload.prose("long prompt", 5_000)
OTHER_PROMPT = workload.prose("another long prompt", 5_000)


def definitions(prefix, count):
    schema = workload.schema("Arguments").model_json_schema()
    return [
        {"name": f"{prefix}_{n}", "description": workload.description(f"{prefix} {n}"), "input_schema": schema}
        for n in range(count)
    ]


TOOLS, MCP_TOOLS = definitions("tool", 20), definitions("mcp", 40)


def customers(world):
    def talk(number):
        details = f"Customer: C-{world.random.randrange(10**8)}\n{world.text(world.about(100))}"
        messages, turns = [], world.random.randint(2, 4)
        yield world.random.uniform(0, 7_200)
        for _ in range(turns):
            world.turn(messages, f"{LONG_PROMPT}\n{details}", TOOLS, steps=world.random.randint(0, 1))
            yield world.now + world.about(45)

    world.interleave(map(talk, range(world.size(60))))


def with_pauses(world, *, clock):
    messages = []
    for _ in range(world.size(24)):
        prompt = workload.with_clock(int(world.now // 60) % 900) if clock else workload.PROMPT
        world.turn(messages, prompt, TOOLS, steps=2)
        world.wait_until(world.now + 300 * world.random.lognormvariate(0, 1))


def without_thinking_text(world):
    """As the API gives it by default. LlamaIndex's stock class then sends no thinking back, and pays for none."""
    world.api.thinking_text = ""
    with_pauses(world, clock=False)


def passages(world):
    messages = []
    for _ in range(world.size(16)):
        world.turn(messages, f"{LONG_PROMPT}\n<documents>\n{world.text(world.about(4_000))}\n</documents>")
        world.wait_until(world.now + 600)


def mcp_tools(world):
    messages = []
    for turn in range(world.size(24)):
        world.turn(messages, workload.PROMPT, TOOLS + MCP_TOOLS * (turn // 3 % 2), steps=2)
        world.wait_until(world.now + world.about(45))


def effort(world):
    messages = []
    for turn in range(world.size(24)):
        config = {"effort": ("low", "high", "medium")[turn % 3]}
        world.turn(messages, workload.PROMPT, TOOLS, steps=world.random.randint(0, 2), output_config=config)
        world.wait_until(world.now + 200)


def two_agents(world):
    messages = []
    for turn in range(world.size(24)):
        prompt, tools = (OTHER_PROMPT, TOOLS[10:]) if turn % 2 else (LONG_PROMPT, TOOLS[:10])
        world.turn(messages, prompt, tools, steps=1)
        world.wait_until(world.now + world.about(45))


def one_offs(world, *, shared):
    for _ in range(world.size(80)):
        world.turn([], LONG_PROMPT if shared else f"Answer from these passages.\n{world.text(world.about(3_000))}")
        world.wait_until(world.now + world.about(30))


def _function(name):
    return StructuredTool.from_function(workload.run_tool, None, name, name, args_schema=workload.schema(name))


def _team(world, graph, rule):
    world.api.rule, state = rule, {"messages": []}
    for _ in range(world.size(16)):
        state = graph.invoke(state | {"messages": [*state["messages"], ("user", world.text(world.about(30)))]})
        world.wait_until(world.now + world.about(45))


def supervisor(world):
    prompts = {"billing": LONG_PROMPT, "shipping": OTHER_PROMPT}
    agents = [
        create_agent(world.model, [_function(name)], system_prompt=text, name=name) for name, text in prompts.items()
    ]

    def rule(seen):
        handoffs = [name for name in seen.tools if name.startswith("transfer_to")]
        if handoffs and seen.question:
            return call(world.random.choice(sorted(handoffs)))
        just_arrived = not handoffs and "Successfully transferred to" in seen.passages[-1]
        return call(next(iter(seen.tools)), query=str(world.now)) if just_arrived else world.text(60)

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of what it builds on
        graph = create_supervisor(agents, model=world.model, prompt=workload.PROMPT).compile()
    _team(world, graph, rule)


def swarm(world):
    def agent(name, other, prompt):
        return create_agent(
            world.model, [_function(name), create_handoff_tool(agent_name=other)], system_prompt=prompt, name=name
        )

    def rule(seen):
        own, handoff = sorted(seen.tools, key=lambda name: name.startswith("transfer"))
        if seen.question:
            return call(handoff) if world.random.random() < 0.6 else call(own, query=str(world.now))
        return world.text(60)

    agents = [agent("billing", "shipping", LONG_PROMPT), agent("shipping", "billing", OTHER_PROMPT)]
    _team(world, create_swarm(agents, default_active_agent="billing").compile(), rule)


def context_editing(world):
    kind = middleware.ContextEditingMiddleware if world.is_stock else ContextEditingMiddleware
    editing = kind(edits=[middleware.ClearToolUsesEdit(trigger=10_000)])
    agent = create_agent(world.model, world.framework.TOOLS, system_prompt=workload.PROMPT, middleware=[editing])
    world.steps_left = world.size(60)
    agent.invoke({"messages": [("user", world.text(30))]}, {"recursion_limit": 500})


def chat_engine(world, *, our_memory=True, engine=ContextChatEngine, prompt=None):
    class Passages(BaseRetriever):
        def _retrieve(self, query_bundle):
            return [NodeWithScore(node=TextNode(text=world.text(world.about(500))), score=1) for _ in range(4)]

    kind = CompactingMemory if our_memory and not world.is_stock else Memory
    memory = kind.from_defaults(token_limit=100_000)
    chat = engine.from_defaults(Passages(), llm=world.model, memory=memory, system_prompt=prompt)
    for _ in range(world.size(22)):
        chat.chat(world.text(world.about(30)))
        world.wait_until(world.now + world.about(45))


condensing = partial(chat_engine, engine=CondensePlusContextChatEngine)

# The story, the least that stock's bill over ours should be, and the only framework that has it.
STORIES = {
    "60 short conversations, personal prompts": (customers, 1.7, None),
    "Pauses, and a clock in the prompt": (partial(with_pauses, clock=True), 2.4, None),
    "Pauses, and nothing changes": (partial(with_pauses, clock=False), 0.93, None),
    "Nothing changes; stock keeps no thinking": (without_thinking_text, None, "LlamaIndex"),
    "New passages every ten minutes": (passages, 1.4, None),
    "40 MCP tools come and go": (mcp_tools, 1.5, None),
    "The effort changes each turn": (effort, 3, None),
    "Two agents take turns": (two_agents, 0.95, None),
    "langgraph-supervisor": (supervisor, 0.95, "LangChain"),
    "langgraph-swarm": (swarm, 0.95, "LangChain"),
    "One-off calls, one long prompt": (partial(one_offs, shared=True), 0.95, None),
    "One-off calls, their own passages": (partial(one_offs, shared=False), 0.96, None),
    "Context chat engine, stock memory": (partial(chat_engine, our_memory=False), 0.96, "LlamaIndex"),
    "Context chat engine": (partial(chat_engine, prompt=workload.PROMPT), 1.3, "LlamaIndex"),
    "Condensing chat engine": (partial(condensing, prompt=workload.PROMPT), 1.3, "LlamaIndex"),
    # With so little beside the passages, even a perfect cache saves the first of these less than 1.3 times.
    "Context chat engine, no prompt": (chat_engine, 1.3, "LlamaIndex"),
    "Condensing chat engine, no prompt": (condensing, 1.3, "LlamaIndex"),
    "Context editing over 60 steps": (context_editing, 1.0, "LangChain"),
}
