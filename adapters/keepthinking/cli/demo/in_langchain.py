"""The demo's agent in LangChain."""

from typing import Any

import langchain_anthropic
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage

from ...core.api.features import DROP_REPORTS
from ...langchain import ChatAnthropic
from .story import CACHE, DROP_BLOCK, MAX_TOKENS, Ask, Tool

TITLE = "LangChain create_agent"
NOTE = ""


def _stock(model: str, client: Any, **more: Any) -> Any:
    # The beta alone changes nothing that Claude sees. It makes the API report dropped and stale thinking.
    more |= {
        "model": model,
        "max_tokens": MAX_TOKENS,
        "betas": [DROP_REPORTS.beta],
        "model_kwargs": {"cache_control": CACHE},
    }
    return langchain_anthropic.ChatAnthropic(async_client=client, **more)


def _dropping(model: str, client: Any) -> Any:
    return _stock(model, client, thinking=DROP_BLOCK)


def _ours(model: str, client: Any) -> Any:
    settings: dict[str, Any] = {"model": model, "max_tokens": MAX_TOKENS}
    return ChatAnthropic(async_client=client, **settings)


MODELS = {"stock ChatAnthropic": _stock, "stock + drop_block": _dropping, "keepthinking": _ours}


def conversation(model: Any) -> Ask:
    messages: list[Any] = []

    async def ask(prompt: str, tools: list[Tool], question: str) -> None:
        agent = create_agent(model, tools, system_prompt=prompt)
        messages[:] = (await agent.ainvoke({"messages": [*messages, HumanMessage(question)]}))["messages"]

    return ask
