"""The callbacks and instrumentation events of one call.

LlamaIndex's decorators send the same ones, but they check the whole history again for each streamed event, and show
the call's arguments with any credentials in them.
"""

from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from typing import Any, TypeVar

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation.event_handlers import NullEventHandler
from llama_index.core.instrumentation.events import llm as events
from llama_index.core.instrumentation.events.exception import ExceptionEvent
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.llms import LLM
from llama_index_instrumentation import get_dispatcher

from ..adapter import Json
from .credentials import without_credentials

R = TypeVar("R")
dispatcher = get_dispatcher("llama_index.core.llms.callbacks")

_CHAT: tuple[Any, ...] = (events.LLMChatStartEvent, events.LLMChatInProgressEvent, events.LLMChatEndEvent)
_COMPLETION: tuple[Any, ...] = (
    events.LLMCompletionStartEvent,
    events.LLMCompletionInProgressEvent,
    events.LLMCompletionEndEvent,
)


def _anyone_listens() -> bool:
    current = dispatcher
    while all(type(handler) is NullEventHandler for handler in current.event_handlers):
        if not current.propagate:
            return False
        current = current.parent
    return True


class Observed:
    """A chat if `asked` is messages, and a completion if it is a prompt."""

    def __init__(self, llm: LLM, asked: Sequence[ChatMessage] | str, arguments: Json) -> None:
        chat = not isinstance(asked, str)
        self._manager, self._span = llm.callback_manager, active_span_id.get()
        self._start, self._progress, self._end = _CHAT if chat else _COMPLETION
        self._asked: dict[Any, Any] = {EventPayload.MESSAGES if chat else EventPayload.PROMPT: asked}
        self._answer = EventPayload.RESPONSE if chat else EventPayload.COMPLETION
        self._field, self._value = "messages" if chat else "prompt", asked
        self._model, self._arguments = llm.to_payload(), without_credentials(arguments)
        self._listened = _anyone_listens()
        self._id = ""

    def _dispatch(self, kind: Any, **fields: Any) -> None:
        if self._listened:
            event = kind(**{self._field: self._value[:0]}, span_id=self._span, **fields)
            setattr(event, self._field, self._value)
            dispatcher.event(event)

    @contextmanager
    def started(self) -> Iterator["Observed"]:
        with self._manager.as_trace("chat" if self._field == "messages" else "completion"):
            self._dispatch(self._start, model_dict=self._model, additional_kwargs=self._arguments)
            payload = {EventPayload.ADDITIONAL_KWARGS: self._arguments, EventPayload.SERIALIZED: self._model}
            self._id = self._manager.on_event_start(CBEventType.LLM, payload=self._asked | payload)
            with self._failing():
                yield self

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._manager.on_event_end(CBEventType.LLM, payload={EventPayload.EXCEPTION: error}, event_id=self._id)
            dispatcher.event(ExceptionEvent(exception=error, span_id=self._span))
            raise

    def ended(self, response: R) -> R:
        self._manager.on_event_end(CBEventType.LLM, payload=self._asked | {self._answer: response}, event_id=self._id)
        self._dispatch(self._end, response=response)
        return response

    def stream(self, responses: Generator[R, None, None]) -> Generator[R, None, None]:
        with self._failing(), closing(responses):
            for response in responses:
                self._dispatch(self._progress, response=response)
                yield response
        self.ended(response)

    async def astream(self, responses: AsyncGenerator[R, None]) -> AsyncGenerator[R, None]:
        with self._failing():
            async with aclosing(responses):
                async for response in responses:
                    self._dispatch(self._progress, response=response)
                    yield response
        self.ended(response)
