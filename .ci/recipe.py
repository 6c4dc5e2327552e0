"""A framework's standard multi-turn recipe, for an environment that has only that extra: `python recipe.py <extra>`."""

import asyncio
import sys

from keepthinking.testing import FakeClaude

MODEL, SECRET = "claude-opus-5-6", "a secret for this recipe"
QUESTIONS = ["I am Ada. What is 2 + 3?", "And 4 + 5?"]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def langchain(api):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver

    from keepthinking.langchain import ChatAnthropic

    model = ChatAnthropic(model=MODEL, client=api.client(), secret=SECRET)
    agent = create_agent(model, [add], checkpointer=InMemorySaver())
    for question in QUESTIONS:
        agent.invoke({"messages": question}, {"configurable": {"thread_id": "1"}})


async def llamaindex(api):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.workflow import Context

    from keepthinking.llama_index import Anthropic

    agent = FunctionAgent(llm=Anthropic(MODEL, async_client=api.async_client(), secret=SECRET), tools=[add])
    ctx = Context(agent)
    for question in QUESTIONS:
        await agent.run(question, ctx=ctx)


if __name__ == "__main__":
    api = FakeClaude()
    asyncio.run({"langchain": langchain, "llamaindex": llamaindex}[sys.argv[1]](api))
    assert ("I am Ada." in api.last.text, api.last.thinking_kept, api.failed) == (True, 3, []), api.last
    print(f"{sys.argv[1]}: the first turn is remembered, with {api.last.thinking_kept} thinking blocks")
