"""How our middleware reaches the agent's model, and hears back from it.

Orders go by context. `model_settings` would also reach another provider's model, and whatever is put on a reply is
streamed to the front end. They name the models that they are for, because other middleware may call models too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from ..adapter import Compaction, Json, Pruning


@dataclass(frozen=True)
class Orders:
    compaction: Compaction | None = None
    clearing: Json | None = None  # an edit for `context_management`
    clear_here: Callable[[list[Any]], list[Any]] | None = None  # the same edit, for an endpoint that refuses it
    models: list[Any] = field(default_factory=list)
    """Each that the agent's request has had. A later middleware may pick another."""
    prunings: dict[str, tuple[Pruning, Sequence[BaseMessage]]] = field(default_factory=dict)
    """By a reply's stored string: how to prune, and the messages that it answered."""

    def are_for(self, model: Any) -> bool:
        return any(model is listed for listed in self.models)


_current: ContextVar[Orders | None] = ContextVar("keepthinking_orders", default=None)


def current() -> Orders:
    return _current.get() or Orders()


def for_call(model: Any, messages: Sequence[BaseMessage]) -> Orders:
    """A call without earlier replies, such as a tool selector's or a summariser's, has nothing to shorten."""
    orders = current()
    return orders if orders.are_for(model) and any(isinstance(m, AIMessage) for m in messages) else Orders()


@contextmanager
def given(orders: Orders) -> Iterator[Orders]:
    token = _current.set(orders)
    try:
        yield orders
    finally:
        _current.reset(token)
