"""The demo's agent in LlamaIndex."""

from collections import defaultdict
from functools import partial
from typing import Any

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory
from llama_index.core.tools import FunctionTool

from ...llama_index import Anthropic
from . import desk
from .story import Ask

TITLE, STOCK = "LlamaIndex FunctionAgent", "stock*"
NOTE = "  * Our class with protection off. Stock sends back no thinking by default.\n"
ours = partial(Anthropic, secret=desk.SECRET)


def stock(thinking: Any = None, **settings: Any) -> Anthropic:
    return ours(thinking_dict=thinking, on_mismatch="monitor", **settings)


def agent(llm: Anthropic) -> Ask:
    tool = partial(FunctionTool.from_defaults, desk.result, fn_schema=desk.Arguments)
    tools = {name: tool(name, text) for name, text in desk.descriptions().items()}
    memories: dict[str, Memory] = defaultdict(Memory.from_defaults)
    worker = FunctionAgent(llm=llm, streaming=False)

    async def ask(customer: str, prompt: str, offered: list[str], question: str) -> None:
        worker.system_prompt, worker.tools = prompt, [tools[name] for name in offered]
        await worker.run(question, memory=memories[customer])

    return ask
