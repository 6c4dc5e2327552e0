"""One call through the class that prunes in each framework, with the chat's messages as what is stored."""

from types import SimpleNamespace
from uuid import uuid4

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langgraph.graph.message import add_messages

from keepthinking.langchain import CompactionMiddleware
from keepthinking.llama_index import CompactingMemory
from tests.chats import LangChainChat
from tests.llama_index.kit import Notes


def through_middleware(chat, send):
    chat.messages = [item if item.id else item.model_copy(update={"id": uuid4().hex}) for item in chat.messages]
    middleware = CompactionMiddleware(trigger=("messages", 7), keep=("messages", 3), prune=True)
    runtime, state = SimpleNamespace(execution_info=None), {"messages": chat.messages}
    request = ModelRequest(model=chat.model, messages=chat.messages, state=state, runtime=runtime)
    outcome = middleware.wrap_model_call(request, lambda _: ModelResponse([send(chat.messages)]))
    if isinstance(outcome, ModelResponse):
        return [*chat.messages, *outcome.result]
    kept = add_messages(chat.messages, outcome.command.update["messages"])
    return [*kept, *outcome.model_response.result]


class _Memory(CompactingMemory):
    async def _summarise_if_over_limit(self, added):
        """That is for replies without records, and needs a model of its own."""


def through_memory(memory, chat, send, facts):
    [notes] = memory.memory_blocks
    memory.reset()
    memory.set(chat.messages)
    notes.text, notes.received = "\n".join(facts), []
    memory.put(send(memory.get()))
    notes.text = ""
    return chat.load(message.model_dump(mode="json") for message in memory.get())  # without its notes to the model


class Pruner:
    """One serves many chats, because making the memory's database is slow."""

    def __init__(self):
        self._memory = _Memory.from_defaults(token_limit=1_800, keep=("messages", 3), memory_blocks=[Notes()])

    def call(self, chat, send, facts=()):
        """`send` takes the messages to send and gives the reply. Returns the messages to store."""
        if isinstance(chat, LangChainChat):
            return through_middleware(chat, send)
        return through_memory(self._memory, chat, send, facts)
