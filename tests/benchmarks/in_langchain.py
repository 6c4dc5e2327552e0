"""What the benchmarks need of LangChain. `in_llamaindex.py` has the same names."""

import time
from uuid import uuid4

import langchain_anthropic
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, SummarizationMiddleware
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core import messages as lc
from langchain_core.tools import StructuredTool

import keepthinking.langchain as adapter
from keepthinking.cli.demo.stock import DROP_BLOCK
from keepthinking.core.api.features import DROP_REPORTS
from keepthinking.langchain.stored import KEY
from keepthinking.langchain.turns import to_turns  # noqa: F401

from . import workload

NAME = "LangChain"
MODULES = {"ours": "keepthinking.langchain", "stock": "langchain_anthropic"}
TOOLS = [
    StructuredTool.from_function(
        workload.run_tool, None, name, workload.description(name), args_schema=workload.schema(name)
    )
    for name in workload.TOOL_NAMES
]
system, load, dump = lc.SystemMessage, lc.messages_from_dict, lc.messages_to_dict


def _model(cls, api, **options):
    return cls(model=workload.MODEL, max_tokens=4_096, client=api.client(), async_client=api.async_client(), **options)


def ours(api, **options):
    return _model(adapter.ChatAnthropic, api, secret=workload.SECRET, **options)


def stock(api, *, dropping=False):
    options = {"thinking": DROP_BLOCK, "betas": [DROP_REPORTS.beta]} if dropping else {}
    return _model(langchain_anthropic.ChatAnthropic, api, **options)


def user(text, image=None):
    if image is None:
        return lc.HumanMessage(text)
    return lc.HumanMessage(
        [{"type": "image", "base64": image, "mime_type": "image/png"}, {"type": "text", "text": text}]
    )


def result(reply):
    (call,) = reply.tool_calls
    return lc.ToolMessage(workload.run_tool(**call["args"]), tool_call_id=call["id"], name=call["name"])


def reply_like(template, content):
    calls = [lc.tool.tool_call(name=b["name"], args=b["input"], id=b["id"]) for b in content if b["type"] == "tool_use"]
    own = {"id": f"lc_run--{uuid4()}-0", "response_metadata": dict(template.response_metadata)}
    return template.model_copy(update={"content": content, "tool_calls": calls, **own})


def record_holder(reply):
    """The dict that has the reply's record, and its key there."""
    return reply.response_metadata, KEY


class Caller:
    def __init__(self, model, tools):
        bound = model.bind_tools(tools)
        self.call, self.acall, self.stream, self._astream = bound.invoke, bound.ainvoke, bound.stream, bound.astream

    async def astream(self, messages):
        return self._astream(messages)


class _Current(AgentMiddleware):
    def __init__(self, agent):
        self._agent = agent

    def wrap_model_call(self, request, handler):
        return handler(request.override(system_message=system(self._agent.prompt), tools=self._agent.offered))


class Agent:
    """`create_agent`. `summaries` is `compacting(...)` or `summarising(...)`."""

    def __init__(self, model, history=(), *, summaries=None):
        self.set(workload.PROMPT, TOOLS)
        middleware = [_Current(self), *filter(None, [summaries])]
        middleware += [] if isinstance(model, adapter.ChatAnthropic) else [AnthropicPromptCachingMiddleware()]
        self._graph, self._messages = create_agent(model, TOOLS, middleware=middleware), list(history)

    def set(self, prompt, tools):
        self.prompt, self.offered = prompt, tools

    def ask(self, question):
        self._messages = self._graph.invoke({"messages": [*self._messages, user(question)]})["messages"]

    def pause(self, seconds):
        time.sleep(seconds)


def compacting(tokens, *, background):
    return adapter.CompactionMiddleware(trigger=("tokens", tokens), keep=("messages", 2), background=background)


def summarising(tokens, model):
    return SummarizationMiddleware(model, trigger=("tokens", tokens), keep=("messages", 2))


def answer(model, messages, tools, **arguments):
    return model.invoke(messages, **({"tools": tools} if tools else {}), **arguments)


def call_ids(reply):
    return [call["id"] for call in reply.tool_calls]


def tool_message(id_, text):
    return lc.ToolMessage(text, tool_call_id=id_)


def questions(messages):
    return [index for index, message in enumerate(messages) if message.type == "human"]


def text_only(message):
    return lc.AIMessage(str(message.text), tool_calls=message.tool_calls) if message.type == "ai" else message
