"""Summaries that are being written or have been paid for, as the core sees them. `sending/background.py` has them.

A finished one is kept, because its call may yet fail, and its reply may be stored without the record.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

from ..api.content import Json
from ..history.history import History
from ..records.record import Position
from .request import Asking


class StartJob(NamedTuple):
    """Run its step in the background and keep its outcome under `key`."""

    key: Hashable
    asking: Asking
    replies: int  # how many had thinking for it to read
    at: Position  # of the reply to the call that started it
    earlier_usage: tuple[Json, ...] = ()  # of the pieces that it builds on


class KeepJob(NamedTuple):
    """Keep a summary that this call has waited for."""

    started: StartJob
    outcome: Any


class DiscardJob(NamedTuple):
    key: Hashable


class Job(Protocol):
    started: StartJob
    done: bool
    billed: bool  # a reply's usage has had its cost
    outcome: Any  # a response, a string or an exception

    @property
    def lost(self) -> bool: ...


class Jobs(Protocol):
    def get(self, key: Hashable) -> Job | None: ...


def key_for(owner: Hashable, history: History, cut: Position) -> Hashable:
    """Changes with any edit of the messages before the cut."""
    return (owner, history.digests[cut - history.first], record_at(history, cut), history.agent)


def record_at(history: History, cut: Position) -> str | None:
    return history.turn(cut if history.turn(cut).role == "assistant" else cut - 1).stored


def replies_before(history: History, cut: Position) -> int:
    return sum(reply.position < cut for reply in history.replies)
