"""Which replies the model gave during one call of a chat engine, query engine or synthesizer.

An engine passes on only a reply's text, both to its memory and to its caller. LlamaIndex's spans are the one hook that
sees such a call begin and end. The replies are collected in a context variable, which the engine's own threads and
tasks inherit and no other conversation shares.
"""

from collections.abc import AsyncGenerator, Generator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.base.response.schema import RESPONSE_TYPE, AsyncStreamingResponse, StreamingResponse
from llama_index.core.chat_engine.types import AGENT_CHAT_RESPONSE_TYPE, BaseChatEngine
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index_instrumentation import get_dispatcher
from llama_index_instrumentation.span_handlers import NullSpanHandler

from ..variables import holding
from .attached import CompactionOrder, Replies, attach

RESPONSES = RESPONSE_TYPE | AGENT_CHAT_RESPONSE_TYPE
_ENGINES = (BaseChatEngine, BaseQueryEngine, BaseSynthesizer)


@dataclass
class EngineCall:
    order: CompactionOrder | None = None  # of the memory that it has read, if that had no reply yet
    replies: Replies = field(default_factory=Replies)
    by_memory: dict[str, list[ChatMessage]] = field(default_factory=dict)  # those that continue each memory's history


_running: ContextVar[tuple[EngineCall, ...]] = ContextVar("keepthinking_engines", default=())
"""The outermost comes first."""


def running() -> tuple[EngineCall, ...]:
    return _running.get()


def note_memory(order: CompactionOrder | None) -> None:
    for call in running()[-1:]:
        call.order = order


def order_for_first_turn() -> CompactionOrder | None:
    """An empty memory has no message to carry its order."""
    return running()[-1].order if running() else None


def note_reply(calls: Sequence[EngineCall], reply: ChatMessage, order: CompactionOrder | None) -> None:
    reply = reply.model_copy()  # a streaming engine replaces the message's blocks
    for call in calls:
        call.replies.append(reply)
        call.by_memory.setdefault(order.memory if order else "", []).append(reply)


def with_text(replies: Sequence[ChatMessage], text: object) -> ChatMessage | None:
    """The last reply that an engine would turn into this text. Streaming, it joins the blocks and strips them."""
    for reply in reversed(replies):
        if text in (reply.content, "".join(b.text for b in reply.blocks if isinstance(b, TextBlock)).strip()):
            return reply
    return None


def whole(message: ChatMessage, memory: str) -> ChatMessage:
    """The reply to this memory's history that the running engine has reduced to `message`. Or else `message`."""
    only_text = message.role == "assistant" and [block.block_type for block in message.blocks] == ["text"]
    reply = with_text(running()[-1].by_memory.get(memory, ()), message.content) if only_text and running() else None
    return reply.model_copy(update={"additional_kwargs": message.additional_kwargs}) if reply else message


class _Spans(NullSpanHandler):
    def span_enter(self, *args: Any, instance: Any = None, **kwargs: Any) -> None:
        if isinstance(instance, _ENGINES):
            # A synthesizer answers for the engine that calls it. A query engine has a prompt of its own.
            order = order_for_first_turn() if isinstance(instance, BaseSynthesizer) else None
            _running.set((*running(), EngineCall(order)))

    def span_exit(self, *args: Any, instance: Any = None, result: Any = None, **kwargs: Any) -> None:
        if not isinstance(instance, _ENGINES):
            return
        calls = running()
        _running.set(calls[:-1])
        if isinstance(result, RESPONSES):
            attach(result, calls[-1].replies)
        # These call the model only when their first token is read.
        if isinstance(result, StreamingResponse) and isinstance(result.response_gen, Generator):
            result.response_gen = _tokens(result.response_gen, calls)
        elif isinstance(result, AsyncStreamingResponse) and isinstance(result.response_gen, AsyncGenerator):
            result.response_gen = _atokens(result.response_gen, calls)

    span_drop = span_exit


def _tokens(tokens: Generator[str, None, None], calls: tuple[EngineCall, ...]) -> Generator[str, None, None]:
    with holding(_running, calls):
        first = next(tokens, None)
    if first is not None:
        yield first
        yield from tokens


async def _atokens(tokens: AsyncGenerator[str, None], calls: tuple[EngineCall, ...]) -> AsyncGenerator[str, None]:
    with holding(_running, calls):
        first = await anext(tokens, None)
    if first is not None:
        yield first
        async for token in tokens:
            yield token


get_dispatcher().add_span_handler(_Spans())
