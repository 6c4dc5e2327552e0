"""The callbacks and instrumentation events of one call.

LlamaIndex's decorators send the same ones, but they check the whole history again for each streamed event, and show
the call's arguments with any credentials in them.
"""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Sequence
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
Item = TypeVar("Item")
Respond = Callable[[Item], Iterable[R]]
dispatcher = get_dispatcher("llama_index.core.llms.callbacks")


def _anyone_listens() -> bool:
    current = dispatcher
    while all(type(handler) is NullEventHandler for handler in current.event_handlers):
        if not current.propagate:
            return False
        current = current.parent
    return True


class Observed:
    """Reports one call: as a chat if `asked` is messages, and as a completion if it is a prompt."""

    def __init__(self, llm: LLM, asked: Sequence[ChatMessage] | str, arguments: Json) -> None:
        chat = not isinstance(asked, str)
        self._manager, self._span = llm.callback_manager, active_span_id.get()
        self._kind, self._field, self._value = ("Chat", "messages", asked) if chat else ("Completion", "prompt", asked)
        self._asked: dict[Any, Any] = {EventPayload.MESSAGES if chat else EventPayload.PROMPT: asked}
        self._answer = EventPayload.RESPONSE if chat else EventPayload.COMPLETION
        self._model, self._arguments = llm.to_payload(), without_credentials(arguments)
        self._listened = _anyone_listens()

    def _dispatch(self, stage: str, **fields: Any) -> None:
        """Send an event such as `LLMChatStartEvent`. The history is set afterwards, so that pydantic skips it."""
        if self._listened:
            kind = getattr(events, f"LLM{self._kind}{stage}Event")
            event = kind(**{self._field: self._value[:0]}, span_id=self._span, **fields)
            setattr(event, self._field, self._value)
            dispatcher.event(event)

    @contextmanager
    def started(self) -> Iterator["Observed"]:
        with self._manager.as_trace(self._kind.lower()):
            self._dispatch("Start", model_dict=self._model, additional_kwargs=self._arguments)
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
        self._dispatch("End", response=response)
        return response

    def stream(self, items: Generator[Item, None, None], respond: Respond[Item, R]) -> Generator[R, None, None]:
        with self._failing(), closing(items):
            for item in items:
                for response in respond(item):
                    self._dispatch("InProgress", response=response)
                    yield response
        self.ended(response)

    async def astream(self, items: AsyncGenerator[Item, None], respond: Respond[Item, R]) -> AsyncGenerator[R, None]:
        with self._failing():
            async with aclosing(items):
                async for item in items:
                    for response in respond(item):
                        self._dispatch("InProgress", response=response)
                        yield response
        self.ended(response)
