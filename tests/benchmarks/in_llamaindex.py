"""What the benchmarks need of LlamaIndex. `in_langchain.py` has the same names."""

import asyncio
from copy import deepcopy

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms import types as li
from llama_index.core.memory import ChatSummaryMemoryBuffer, Memory
from llama_index.core.tools import FunctionTool
from llama_index.llms.anthropic import Anthropic

import keepthinking.llama_index as adapter
from keepthinking.cli.demo.stock import CACHE, DROP_BLOCK
from keepthinking.core.api.features import DROP_REPORTS
from keepthinking.llama_index.convert.turns import to_turns  # noqa: F401
from keepthinking.llama_index.stored import KEY
from keepthinking.testing import FakeClaude

from . import workload
from .timing import wait

NAME = "LlamaIndex"
MODULES = {"ours": "keepthinking.llama_index", "stock": "llama_index.llms.anthropic"}
TOOLS = [
    FunctionTool.from_defaults(workload.run_tool, name, workload.description(name), fn_schema=workload.schema(name))
    for name in workload.TOOL_NAMES
]
_NO_LIMIT = 100_000_000


class _Caching(Anthropic):
    """An agent can't pass the argument that makes the stock class mark its tools, so this does."""

    def _prepare_chat_with_tools(self, *args, **kwargs):
        prepared = super()._prepare_chat_with_tools(*args, **kwargs)
        for tool in prepared["tools"][-1:]:
            tool["cache_control"] = CACHE
        return prepared | {"cache_control": CACHE}


def ours(api, **options):
    clients = {"client": api.client(), "async_client": api.async_client()}
    return adapter.Anthropic(workload.MODEL, max_tokens=4_096, secret=workload.SECRET, **clients, **options)


def stock(api, *, dropping=False):
    options = {
        "thinking_dict": DROP_BLOCK,
        "additional_kwargs": {"extra_headers": {"anthropic-beta": DROP_REPORTS.beta}},
    }
    cls, options = (_Caching, options) if dropping else (Anthropic, {})
    llm = cls(workload.MODEL, max_tokens=4_096, api_key=FakeClaude.api_key, base_url="http://127.0.0.1:0", **options)
    llm._client, llm._aclient = api.client(), api.async_client()  # it has no argument for them
    return llm


def system(text):
    return li.ChatMessage(text, role="system")


def user(text, image=None):
    images = [li.ImageBlock(image=image.encode(), image_mimetype="image/png")] if image else []
    return li.ChatMessage(blocks=[*images, li.TextBlock(text=text)])


def result(reply):
    call = reply.blocks[-1]
    text = workload.run_tool(**call.tool_kwargs)
    return li.ChatMessage(text, role="tool", additional_kwargs={"tool_call_id": call.tool_call_id})


def reply_like(template, content):
    thought, said = content
    held = template.blocks[0].additional_information | {"signature": thought["signature"]}
    thinking = li.ThinkingBlock(content=thought["thinking"], additional_information=held)
    if said["type"] == "text":
        return template.model_copy(update={"blocks": [thinking, li.TextBlock(text=said["text"])]})
    call = li.ToolCallBlock(tool_call_id=said["id"], tool_name=said["name"], tool_kwargs=said["input"])
    return template.model_copy(update={"blocks": [thinking, call]})


def record_holder(reply):
    """The dict that has the reply's record, and its key there."""
    return reply.blocks[0].additional_information, KEY


def dump(messages):
    return [message.model_dump(mode="json") for message in messages]


def load(dumped):
    return [li.ChatMessage.model_validate(message) for message in dumped]


class Caller:
    def __init__(self, model, tools):
        self._model, self._arguments = model, {"tools": tools, "allow_parallel_tool_calls": True}

    def call(self, messages):
        return self._model.chat_with_tools(chat_history=messages, **self._arguments).message

    async def acall(self, messages):
        return (await self._model.achat_with_tools(chat_history=messages, **self._arguments)).message

    def stream(self, messages):
        return self._model.stream_chat_with_tools(chat_history=messages, **self._arguments)

    async def astream(self, messages):
        return await self._model.astream_chat_with_tools(chat_history=messages, **self._arguments)


def memory_of(history, *, compacting):
    """A memory in SQLite that holds these messages and is far from its limit."""
    memory = (adapter.CompactingMemory if compacting else Memory).from_defaults(token_limit=_NO_LIMIT)
    if history:
        wait(memory.aput_messages(list(history)))
    return memory


class Agent:
    """`FunctionAgent`. `summaries` is `compacting(...)` or `summarising(...)`."""

    def __init__(self, model, history=(), *, summaries=None):
        self._agent = FunctionAgent(llm=model, streaming=False)
        self._memory = summaries or memory_of(history, compacting=isinstance(model, adapter.Anthropic))
        self.set(workload.PROMPT, TOOLS)

    def set(self, prompt, tools):
        self._agent.system_prompt, self._agent.tools = prompt, tools

    def ask(self, question):
        async def run():
            await self._agent.run(question, memory=self._memory)

        wait(run())

    def pause(self, seconds):
        wait(asyncio.sleep(seconds))


def compacting(tokens, *, background):
    return adapter.CompactingMemory.from_defaults(token_limit=tokens, keep=("messages", 2), background=background)


def summarising(tokens, model):
    return ChatSummaryMemoryBuffer.from_defaults(llm=model, token_limit=tokens)


def answer(model, messages, tools, **arguments):
    return model.chat(messages, **({"tools": deepcopy(tools)} if tools else {}), **arguments).message


def call_ids(reply):
    return [block.tool_call_id for block in reply.blocks if isinstance(block, li.ToolCallBlock)]


def tool_message(id_, text):
    return li.ChatMessage(text, role="tool", additional_kwargs={"tool_call_id": id_})


def questions(messages):
    return [index for index, message in enumerate(messages) if message.role == "user"]


def text_only(message):
    blocks = [block for block in message.blocks if not isinstance(block, li.ThinkingBlock)]
    return message.model_copy(update={"blocks": blocks})
