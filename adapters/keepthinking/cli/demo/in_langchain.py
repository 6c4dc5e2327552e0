"""The demo's agent in LangChain."""

from functools import partial
from typing import Any

import langchain_anthropic
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool

from ...core.api.features import DROP_REPORTS
from ...langchain import ChatAnthropic
from . import desk
from .story import Ask

TITLE, STOCK, NOTE = "LangChain create_agent", "stock", ""
ours = partial(ChatAnthropic, secret=desk.SECRET)


def stock(thinking: Any = None, **settings: Any) -> Any:
    # The beta alone changes nothing that Claude sees. It makes the API report dropped and stale thinking.
    return langchain_anthropic.ChatAnthropic(thinking=thinking, betas=[DROP_REPORTS.beta], **settings)


def agent(model: Any) -> Ask:
    tool = partial(StructuredTool, func=desk.result, args_schema=desk.Arguments.model_json_schema())
    tools = {name: tool(name=name, description=text) for name, text in desk.descriptions().items()}
    threads: dict[str, list[Any]] = {}

    async def ask(customer: str, prompt: str, offered: list[str], question: str) -> None:
        graph: Any = create_agent(model, [tools[name] for name in offered], system_prompt=prompt)
        threads[customer] = (await graph.ainvoke({"messages": [*threads.get(customer, ()), question]}))["messages"]

    return ask
