"""Which replies the model gave during one call of a chat engine, query engine or synthesizer.

An engine passes on only a reply's text, both to its memory and to its caller. LlamaIndex's spans are the one hook that
sees such a call begin and end. The replies are collected in a context variable, which the engine's own threads and
tasks inherit and no other conversation shares.
"""

from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.base.response.schema import RESPONSE_TYPE, AsyncStreamingResponse, StreamingResponse
from llama_index.core.chat_engine.types import AGENT_CHAT_RESPONSE_TYPE, BaseChatEngine
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index_instrumentation import get_dispatcher
from llama_index_instrumentation.span_handlers import NullSpanHandler

from .attached import Replies, attach

RESPONSES = RESPONSE_TYPE | AGENT_CHAT_RESPONSE_TYPE
_ENGINES = (BaseChatEngine, BaseQueryEngine, BaseSynthesizer)

_running: ContextVar[tuple[Replies, ...]] = ContextVar("keepthinking_engines", default=())
"""The replies of each engine call that is running, the outermost first."""


def running() -> tuple[Replies, ...]:
    return _running.get()


def with_text(replies: Sequence[ChatMessage], text: object) -> ChatMessage | None:
    """The last reply that an engine would turn into this text. Streaming, it joins the blocks and strips them."""
    for reply in reversed(replies):
        if text in (reply.content, "".join(b.text for b in reply.blocks if isinstance(b, TextBlock)).strip()):
            return reply
    return None


def whole(message: ChatMessage) -> ChatMessage:
    """The reply that the running engine has reduced to this message. Any other message stays as it is."""
    only_text = message.role == "assistant" and [block.block_type for block in message.blocks] == ["text"]
    reply = with_text(running()[-1], message.content) if only_text and running() else None
    return reply.model_copy(update={"additional_kwargs": message.additional_kwargs}) if reply else message


class _Spans(NullSpanHandler):
    def span_enter(self, *args: Any, instance: Any = None, **kwargs: Any) -> None:
        if isinstance(instance, _ENGINES):
            _running.set((*running(), Replies()))

    def span_exit(self, *args: Any, instance: Any = None, result: Any = None, **kwargs: Any) -> None:
        if not isinstance(instance, _ENGINES):
            return
        calls = running()
        _running.set(calls[:-1])
        if isinstance(result, RESPONSES):
            attach(result, calls[-1])
        # These call the model only when their first token is read.
        if isinstance(result, StreamingResponse) and isinstance(result.response_gen, Generator):
            result.response_gen = _tokens(result.response_gen, calls)
        elif isinstance(result, AsyncStreamingResponse) and isinstance(result.response_gen, AsyncGenerator):
            result.response_gen = _atokens(result.response_gen, calls)

    span_drop = span_exit


@contextmanager
def _resuming(calls: tuple[Replies, ...]) -> Iterator[None]:
    token = _running.set(calls)
    try:
        yield
    finally:
        _running.reset(token)


def _tokens(tokens: Generator[str, None, None], calls: tuple[Replies, ...]) -> Generator[str, None, None]:
    with _resuming(calls):
        first = next(tokens, None)
    if first is not None:
        yield first
        yield from tokens


async def _atokens(tokens: AsyncGenerator[str, None], calls: tuple[Replies, ...]) -> AsyncGenerator[str, None]:
    with _resuming(calls):
        first = await anext(tokens, None)
    if first is not None:
        yield first
        async for token in tokens:
            yield token


get_dispatcher().add_span_handler(_Spans())
