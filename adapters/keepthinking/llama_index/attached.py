"""Notes between the model and the memory. A note is attached to a message object, and is never serialised or sent."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from llama_index.core.base.llms.types import ChatMessage

from ..adapter import NEARLY_FULL, MemoryPolicy, Pruning, Turn

T = TypeVar("T")
Summarise = Callable[[str], Awaitable[Any]]
_NAME = "_keepthinking"

MEMORIES: WeakValueDictionary[str, Any] = WeakValueDictionary()
"""Each `CompactingMemory` in this process, by its token."""


class CompactionOrder(NamedTuple):
    """From the memory, on each message that it returns: when to compact, and whether that is overdue."""

    policy: MemoryPolicy
    over_limit: bool
    memory: str  # its token
    session_id: str
    is_forgotten: bool = False  # this message and all before it


class ReplyDetails(NamedTuple):
    """From the model, on its reply: a new summary, and the turns that it covers."""

    pruning: Pruning
    covered: list[tuple[bytes, str | None]]


class Passages(NamedTuple):
    """On the first message of a prompt whose system text holds retrieved passages."""

    text: str


class Replies(list[ChatMessage]):
    """On a response that has only text: the replies that led to it."""


def attach(message: object, note: CompactionOrder | ReplyDetails | Passages | Replies) -> None:
    # Pydantic copies an entry of `__dict__` that isn't a field, and neither dumps nor compares it.
    vars(message)[_NAME] = note


def read(message: object, kind: type[T]) -> T | None:
    note = vars(message).get(_NAME)
    return note if isinstance(note, kind) else None


def detach(message: ChatMessage, kind: type[T]) -> T | None:
    if (note := read(message, kind)) is not None:
        del vars(message)[_NAME]
    return note


def order_in(messages: Sequence[ChatMessage], summarise: Summarise) -> CompactionOrder | None:
    """The memory that gave it is handed `summarise`, in case the reply reaches it as text alone."""
    notes = (message.__dict__[_NAME] for message in reversed(messages) if _NAME in message.__dict__)
    order = next((note for note in notes if type(note) is CompactionOrder), None)
    if order and (memory := MEMORIES.get(order.memory)) is not None:
        memory._summarise = summarise
    return order


def mark_forgotten(messages: Sequence[ChatMessage], turns: list[Turn]) -> None:
    for index, message in enumerate(messages):
        if (order := read(message, CompactionOrder)) and order.is_forgotten:
            turns[index] = replace(turns[index], is_forgotten=True)


def wished_policy(order: CompactionOrder | None, turns: list[Turn]) -> MemoryPolicy | None:
    if order is None:
        return None
    # Where only a reply's text is stored, as by ReAct, a summary would be paid for on every call and never kept.
    # The last two replies are looked at, because a `return_direct` tool adds a reply that has no record.
    replies = (turn.stored is not None for turn in reversed(turns) if turn.role == "assistant")
    kept = next(replies, True) or next(replies, False)
    return order.policy if kept or order.over_limit else replace(order.policy, trigger=NEARLY_FULL)


def identities(turns: Sequence[Turn]) -> list[tuple[bytes, str | None]]:
    return [(turn.digest, turn.stored) for turn in turns if turn.role in ("user", "assistant")]
