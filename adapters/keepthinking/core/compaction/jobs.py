"""Summaries that are written in the background, as the core sees them. `sending/background.py` runs them."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

from ..history.history import History
from ..records.record import Position
from .request import Asking


class StartJob(NamedTuple):
    """Run its step in the background and keep its outcome under `key`."""

    key: Hashable
    asking: Asking
    replies: int  # how many had thinking for it to read


class DiscardJob(NamedTuple):
    key: Hashable


class Job(Protocol):
    started: StartJob
    done: bool
    outcome: Any  # a response, a string or an exception

    @property
    def lost(self) -> bool: ...


class Jobs(Protocol):
    def get(self, key: Hashable) -> Job | None: ...


def key_for(owner: Hashable, history: History, cut: Position) -> Hashable:
    """Changes with any edit of the messages before the cut."""
    return (owner, history.digests[cut - history.first], record_at(history, cut), history.agent, history.summary_id)


def record_at(history: History, cut: Position) -> str | None:
    return history.turn(cut if history.turn(cut).role == "assistant" else cut - 1).stored


def replies_before(history: History, cut: Position) -> int:
    return sum(history.start <= reply.position < cut for reply in history.replies)
