"""The ordinary applications that the tests run."""

import json
import subprocess
import sys
from functools import reduce
from operator import add
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from keepthinking.langchain import ChatAnthropic, report

MODEL = "claude-opus-5-6"
SECRET = "a-secret-for-the-tests-0123456789"
ROOT = Path(__file__).resolve().parents[2]
PATHS = ["invoke", "stream", "v1", "v1-stream", "v3"]


def claude(api, cls=ChatAnthropic, **options):
    clients = {"client": api.client(max_retries=0), "async_client": api.async_client(max_retries=0)}
    secret = {"secret": SECRET} if issubclass(cls, ChatAnthropic) else {}
    return cls(**{"model": MODEL, "max_tokens": 1024, "require_finish_signal": True, **secret, **clients, **options})


def answer(model, messages, path, **arguments):
    """The model's reply by one of LangChain's five paths."""
    if path.startswith("v1"):
        model = model.model_copy(update={"output_version": "v1"})
    if path == "v3":
        return model.stream_events(messages, version="v3", **arguments).output
    if path.endswith("stream"):
        return reduce(add, model.stream(messages, **arguments))
    return model.invoke(messages, **arguments)


def make_tool(name, description=None, *, result=None, runs=None, **fields):
    def run(text: str) -> str:
        if runs is not None:
            runs.append((name, text))
        return result or f"{name}: {text}"

    return StructuredTool.from_function(run, name=name, description=description or f"Use {name}.", **fields)


weather, clock, search = make_tool("weather"), make_tool("clock"), make_tool("search")


class Setup(AgentMiddleware):
    """Gives each model call the prompt and tools that the test has set."""

    def __init__(self, prompt=None, offered=None):
        self.prompt, self.offered = prompt, offered

    def _apply(self, request):
        if self.prompt is not None:
            request = request.override(system_prompt=self.prompt)
        return request if self.offered is None else request.override(tools=self.offered)

    def wrap_model_call(self, request, handler):
        return handler(self._apply(request))

    async def awrap_model_call(self, request, handler):
        return await handler(self._apply(request))


class Thread:
    """One conversation with a graph that has a checkpointer. `streamed` is what a front end has received."""

    def __init__(self, graph, mode="invoke", **configurable):
        self.graph, self.mode, self.streamed = graph, mode, []
        self.config = {"configurable": {"thread_id": "1", **configurable}}

    @property
    def messages(self):
        return self.graph.get_state(self.config).values["messages"]

    def ask(self, question):
        return self.run({"messages": [{"role": "user", "content": question}]})

    async def aask(self, question):
        state = {"messages": [{"role": "user", "content": question}]}
        if self.mode == "invoke":
            await self.graph.ainvoke(state, self.config)
        elif self.mode == "messages":
            self.streamed += [m async for m, _ in self.graph.astream(state, self.config, stream_mode="messages")]
        else:
            events = await self.graph.astream_events(state, self.config, version="v3")
            self.streamed += [event async for event in events if event["method"] == "messages"]
        return self.messages[-1]

    def run(self, state):
        if self.mode == "invoke":
            self.graph.invoke(state, self.config)
        elif self.mode == "messages":
            self.streamed += [m for m, _ in self.graph.stream(state, self.config, stream_mode="messages")]
        else:
            events = self.graph.stream_events(state, self.config, version="v3")
            self.streamed += [event for event in events if event["method"] == "messages"]
        return self.messages[-1]

    def update(self, messages):
        self.graph.update_state(self.config, {"messages": messages})

    def losses(self):
        return [loss for message in self.messages for loss in report(message).losses]


def agent(api, *middleware, mode="invoke", tools=(weather,), model=None, **options):
    options = {"system_prompt": "You are a travel agent.", "checkpointer": InMemorySaver(), **options}
    return Thread(create_agent(model or claude(api), list(tools), middleware=middleware, **options), mode)


def assert_all_kept(api, total, requests=None):
    """No request failed, each one replayed all thinking made before it, and the last replayed `total` blocks."""
    assert api.failed == []
    requests, made = requests or api.requests, 0
    for seen in requests:
        assert (seen.thinking_kept, seen.thinking_sent) == (made, made)
        made += seen.thinking_made
    assert requests[-1].thinking_kept == total


def told(seen):
    """The instructions in force."""
    return "\n".join(seen.instructions)


def sent(seen):
    return json.dumps(seen.body, ensure_ascii=False)


def blocks(seen, role):
    """The blocks of all of the request's messages of this role."""
    contents = [message["content"] for message in seen.body["messages"] if message["role"] == role]
    return [block for c in contents for block in ([{"type": "text", "text": c}] if isinstance(c, str) else c)]


def tool_changes(seen):
    return [
        (block["type"].removeprefix("tool_"), block["tool"].get("definition", block["tool"])["name"])
        for block in blocks(seen, "system")
        if block["type"] != "text"
    ]


def in_new_process(function, *arguments):
    """Call a test module's function in a fresh interpreter."""
    code = f"from {function.__module__} import {function.__name__} as run; run(*{arguments!r})"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
