"""One conversation, driven the same way through either adapter."""

import asyncio
import json
from functools import partial, reduce
from operator import add

from langchain_core import messages as lc
from llama_index.core.base.llms import types as li

import keepthinking.langchain
import keepthinking.llama_index
from tests.reader import lines_of, prompt_in_force

MODEL = "claude-opus-5-6"
SECRET = "a-secret-for-the-tests-0123456789"
RULES = "".join(f"Rule {n}: answer questions about topic {n} with care and cite a source.\n" for n in range(30))
MODES = ("call", "stream", "async", "astream")


def tool(name, description="Looks things up.", **more):
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    return {"name": name, "description": description, "input_schema": schema, **more}


class Chat:
    """`prompt`, `tools` and `messages` are the application's to change between calls."""

    def __init__(self, api, *, mode="call", prompt=RULES, tools=(), **options):
        self.api, self.mode, self.prompt, self.tools, self.messages = api, mode, prompt, list(tools), []
        self.options = {"model": MODEL, "secret": SECRET, "max_tokens": 2000}
        self.clients = {"client": api.client(), "async_client": api.async_client()}
        self.reconfigure(**options)

    def reconfigure(self, **options):
        """A new model object, as after a restart."""
        self.options |= options
        self.model = self.build(**self.clients, **self.options)

    def request(self, arguments):
        history = [self.system(self.prompt), *self.messages] if self.prompt else list(self.messages)
        return history, ({"tools": self.tools} if self.tools else {}) | arguments

    def step(self, **arguments):
        """Call the model once and store its reply."""
        history, arguments = self.request(arguments)
        reply = getattr(self, f"_{self.mode}")(history, arguments)
        self.messages.append(asyncio.run(reply) if asyncio.iscoroutine(reply) else reply)
        return self.report()

    async def astep(self, **arguments):
        self.messages.append(await getattr(self, f"_{self.mode}")(*self.request(arguments)))
        return self.report()

    def ask(self, text="Go on.", *script, **arguments):
        """Ask, and get one reply: the scripted one, else text."""
        self.messages.append(self.user(text))
        self.api.script(*script or ["An answer."])
        return self.step(**arguments)

    def run_tools(self, result="A result.", *script, **arguments):
        self.messages += [self.result(call_id, result) for call_id, _ in self.calls(self.messages[-1])]
        self.api.script(*script or ["An answer."])
        return self.step(**arguments)

    def report(self, index=-1):
        return self.adapter.report(self.messages[index])

    def forget(self):
        self.messages = self.adapter.forget(self.messages)

    def save_and_load(self):
        self.messages = self.load(json.loads(json.dumps(self.dump())))


class LangChainChat(Chat):
    name = "langchain"
    adapter = keepthinking.langchain
    build = staticmethod(keepthinking.langchain.ChatAnthropic)
    system, user, assistant = map(staticmethod, (lc.SystemMessage, lc.HumanMessage, lc.AIMessage))
    load = staticmethod(lc.messages_from_dict)

    def dump(self):
        return lc.messages_to_dict(self.messages)

    def _call(self, history, arguments):
        return self.model.invoke(history, **arguments)

    def _async(self, history, arguments):
        return self.model.ainvoke(history, **arguments)

    def chunks(self, history, arguments):
        return self.model.stream(history, **arguments)

    async def achunks(self, history, arguments):
        return self.model.astream(history, **arguments)

    def _stream(self, history, arguments):
        return reduce(add, self.chunks(history, arguments))

    async def _astream(self, history, arguments):
        return reduce(add, [chunk async for chunk in await self.achunks(history, arguments)])

    def delta(self, chunk):
        return chunk.text

    def calling(self, call_id, name):
        return lc.AIMessage("", tool_calls=[{"id": call_id, "name": name, "args": {}}])

    def result(self, call_id, text):
        return lc.ToolMessage(text, tool_call_id=call_id)

    def calls(self, message):
        return [(call["id"], call["name"]) for call in getattr(message, "tool_calls", ())]

    def role(self, message):
        return {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}.get(message.type, message.type)

    def text(self, message):
        return str(message.text)

    def set_text(self, index, text):
        message = self.messages[index]
        blocks = message.content if isinstance(message.content, list) else None
        content = text if blocks is None else [{**b, "text": text} if b["type"] == "text" else b for b in blocks]
        self.messages[index] = message.model_copy(update={"content": content})

    def stored(self, index):
        return self.messages[index].response_metadata.get("keepthinking")

    def set_stored(self, index, stored):
        metadata = {**self.messages[index].response_metadata, "keepthinking": stored}
        metadata = {key: value for key, value in metadata.items() if value is not None}
        self.messages[index] = self.messages[index].model_copy(update={"response_metadata": metadata})

    def edit_thinking(self, index, change):
        """`change` takes the text and signature of each thinking block, and returns a new pair or None."""
        content = []
        if isinstance(self.messages[index].content, str):
            return
        for block in self.messages[index].content:
            if block["type"] != "thinking":
                content.append(block)
            elif pair := change(block["thinking"], block["signature"]):
                content.append({**block, "thinking": pair[0], "signature": pair[1]})
        self.messages[index] = self.messages[index].model_copy(update={"content": content})

    def billed_input(self):
        return self.messages[-1].usage_metadata["input_tokens"]


class LlamaIndexChat(Chat):
    name = "llama_index"
    adapter = keepthinking.llama_index
    build = staticmethod(partial(keepthinking.llama_index.Anthropic, max_continuations=0))  # as LangChain's

    def system(self, text):
        return li.ChatMessage(role="system", content=text)

    def user(self, text):
        return li.ChatMessage(role="user", content=text)

    def assistant(self, text):
        return li.ChatMessage(role="assistant", content=text)

    def dump(self):
        return [message.model_dump(mode="json") for message in self.messages]

    @staticmethod
    def load(dumped):
        return [li.ChatMessage.model_validate(message) for message in dumped]

    def _keep(self, response):
        self.response = response
        return response.message

    def _call(self, history, arguments):
        return self._keep(self.model.chat(history, **arguments))

    async def _async(self, history, arguments):
        return self._keep(await self.model.achat(history, **arguments))

    def chunks(self, history, arguments):
        return self.model.stream_chat(history, **arguments)

    async def achunks(self, history, arguments):
        return await self.model.astream_chat(history, **arguments)

    def _stream(self, history, arguments):
        return self._keep(list(self.chunks(history, arguments))[-1])

    async def _astream(self, history, arguments):
        return self._keep([chunk async for chunk in await self.achunks(history, arguments)][-1])

    def delta(self, chunk):
        return chunk.delta or ""

    def calling(self, call_id, name):
        return li.ChatMessage(role="assistant", blocks=[li.ToolCallBlock(tool_call_id=call_id, tool_name=name)])

    def result(self, call_id, text):
        return li.ChatMessage(role="tool", content=text, additional_kwargs={"tool_call_id": call_id})

    def calls(self, message):
        return [(b.tool_call_id, b.tool_name) for b in message.blocks if isinstance(b, li.ToolCallBlock)]

    def role(self, message):
        return message.role.value

    def text(self, message):
        return message.content or ""

    def _own_copy(self, index):
        self.messages[index] = self.messages[index].model_copy(deep=True)
        return self.messages[index]

    def set_text(self, index, text):
        for block in self._own_copy(index).blocks:
            if isinstance(block, li.TextBlock):
                block.text = text

    def _thinking(self, message):
        return [block for block in message.blocks if isinstance(block, li.ThinkingBlock)]

    def stored(self, index):
        blocks = self._thinking(self.messages[index])
        return blocks[0].additional_information.get("keepthinking") if blocks else None

    def set_stored(self, index, stored):
        for block in self._thinking(self._own_copy(index))[:1]:
            block.additional_information.pop("keepthinking", None)
            block.additional_information |= {"keepthinking": stored} if stored else {}

    def edit_thinking(self, index, change):
        message = self._own_copy(index)
        for block in self._thinking(message):
            if "signature" not in block.additional_information:
                continue
            if pair := change(block.content, block.additional_information["signature"]):
                block.content, block.additional_information["signature"] = pair
            else:
                message.blocks = [other for other in message.blocks if other is not block]

    def billed_input(self):
        usage = dict(self.response.raw["usage"])
        return sum(usage.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_read_", "cache_creation_"))


CHATS = (LangChainChat, LlamaIndexChat)


def is_for_a_reply(seen):
    return "compaction" not in seen.body and "Summarise the conversation" not in seen.question


def assert_sees_current(chat):
    # A background summary's request may have arrived since.
    seen = next(request for request in reversed(chat.api.requests) if is_for_a_reply(request))
    assert lines_of(prompt_in_force(seen)) == lines_of(chat.prompt or "")
    offered = {item["name"]: item for item in chat.tools if not item.get("defer_loading")}
    assert {name: item for name, item in seen.tools.items() if not name.startswith("mcp:")} == offered
