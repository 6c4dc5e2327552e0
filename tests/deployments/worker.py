"""One worker of a deployment: `python -m tests.deployments.worker FRAMEWORK RELEASE API_URL DATABASE_URL [compacting]`.

It reads `[conversation, question]` from each line of its input, and prints the answer as a line of JSON.
"""

import asyncio
import json
import sys
import warnings

from keepthinking import ThinkingLostWarning
from keepthinking.testing import FakeClaude

RELEASES = {
    "old": ("You are a travel agent.\nQuote prices in dollars.", {"weather": "The weather.", "search": "Searches."}),
    "new": ("You are a travel agent.\nQuote prices in euros.", {"weather": "The forecast.", "clock": "The time."}),
}
SECRET = "a-secret-for-the-workers-0123456789"
MODEL = {"model": "claude-opus-5-6", "max_tokens": 1024, "api_key": FakeClaude.api_key, "secret": SECRET}
LIMIT, KEEP = ("tokens", 2_500), ("messages", 4)


def run_tool(text: str) -> str:
    return f"Result for {text}"


def langchain_worker(prompt, tools, api_url, database, compacting=None):
    from langchain.agents import create_agent
    from langchain_core.tools import StructuredTool
    from langgraph.checkpoint.postgres import PostgresSaver

    from keepthinking.langchain import ChatAnthropic, CompactionMiddleware

    with PostgresSaver.from_conn_string(database) as saver:
        agent = create_agent(
            ChatAnthropic(**MODEL, base_url=api_url),
            [StructuredTool.from_function(run_tool, name=name, description=text) for name, text in tools.items()],
            system_prompt=prompt,
            middleware=[CompactionMiddleware(trigger=LIMIT, keep=KEEP, prune=True)] if compacting else [],
            checkpointer=saver,
        )
        for conversation, question in map(json.loads, sys.stdin):
            state = agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": conversation}})
            print(json.dumps(state["messages"][-1].text), flush=True)


async def llama_index_worker(prompt, tools, api_url, database, compacting=None):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.memory import Memory
    from llama_index.core.tools import FunctionTool
    from sqlalchemy.ext.asyncio import create_async_engine

    from keepthinking.llama_index import Anthropic, CompactingMemory

    engine = create_async_engine(database.replace("postgresql:", "postgresql+asyncpg:"))
    agent = FunctionAgent(
        llm=Anthropic(**MODEL, base_url=api_url),
        tools=[FunctionTool.from_defaults(run_tool, name=name, description=text) for name, text in tools.items()],
        system_prompt=prompt,
    )
    for conversation, question in map(json.loads, sys.stdin):
        place = {"session_id": conversation, "async_engine": engine, "tokenizer_fn": str.split}
        if compacting:
            memory = CompactingMemory.from_defaults(**place, token_limit=LIMIT[1], keep=KEEP)
        else:
            memory = Memory.from_defaults(**place)
        print(json.dumps(str(await agent.run(question, memory=memory))), flush=True)
    await engine.dispose()


if __name__ == "__main__":
    warnings.simplefilter("error", ThinkingLostWarning)
    framework, release, *rest = sys.argv[1:]
    if framework == "langchain":
        langchain_worker(*RELEASES[release], *rest)
    else:
        asyncio.run(llama_index_worker(*RELEASES[release], *rest))
