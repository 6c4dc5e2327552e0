"""How our middleware reaches the agent's model, and hears back from it.

Orders go by context. `model_settings` would also reach another provider's model, and whatever is put on a reply is
streamed to the front end. They are for the agent's call alone, and other middleware may call models too.
"""

from collections.abc import Callable, Sequence, Sized
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from ..adapter import Compaction, Json, Pruning
from ..variables import holding


@dataclass(frozen=True)
class Orders:
    compaction: Compaction | None = None
    clearing: Json | None = None  # an edit for `context_management`
    clear_here: Callable[[list[Any]], list[Any]] | None = None  # the same edit, for an endpoint that refuses it
    requests: list[Any] = field(default_factory=list)
    """The agent's `ModelRequest`, then each that later middleware makes of it."""
    prunings: dict[str, tuple[Pruning, Sequence[BaseMessage]]] = field(default_factory=dict)
    """By a reply's stored string: how to prune, and the messages that it answered."""
    taken_by: list[Any] = field(default_factory=list)
    """The models that have carried them out."""

    def are_for(self, model: Any, messages: Sequence[BaseMessage], tools: Sized) -> bool:
        """Whether a call is the agent's. Middleware may have wrapped its model or rebuilt its request."""
        for request in self.requests[-1:]:
            if model is unwrapped(request.model):
                return bool(len(tools) or not request.tools)
            return len(tools) >= len(request.tools) and _outline(messages) == _outline(messages_of(request))
        return False


def messages_of(request: Any) -> list[BaseMessage]:
    return [request.system_message, *request.messages] if request.system_message else list(request.messages)


def _outline(messages: Sequence[BaseMessage]) -> list[Any]:
    return [len(messages), *((message.id, message.text) for message in (*messages[:1], *messages[-1:]))]


def unwrapped(model: Any) -> Any:
    """What is inside `bind`, `with_retry`, `with_fallbacks` and `configurable_fields`."""
    inner = [value for name, value in vars(model).items() if name in ("bound", "runnable", "default")]
    return unwrapped(inner[0]) if inner else model


_current: ContextVar[Orders | None] = ContextVar("keepthinking_orders", default=None)


def current() -> Orders:
    return _current.get() or Orders()


def take(model: Any, messages: Sequence[BaseMessage], tools: Sized) -> Orders:
    """A call without earlier replies, such as a tool selector's or a summariser's, has nothing to shorten."""
    orders = current()
    if not orders.are_for(model, messages, tools):
        return Orders()
    orders.taken_by.append(model)
    return orders if any(isinstance(message, AIMessage) for message in messages) else Orders()


def given(orders: Orders) -> AbstractContextManager[None]:
    return holding(_current, orders)
