"""How `CompactingMemory` reads a session's rows as a history.

A chat store can only append rows and archive the oldest. So each cut is appended as a row, whose summary is read
as the first message, and what an agent wrapped round a question is kept on the reply to it.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import accumulate
from typing import NamedTuple
from uuid import uuid4

from llama_index.core.base.llms.types import ChatMessage, TextBlock

from ...adapter import Json, name_of
from ..attached import Receipt, identities
from ..convert.turns import MEMORY, to_turns
from ..stored import KEY, carrier, information, is_summary_message
from .wrappers import WRAPPER, wrap

REWRITE = "keepthinking_rewrite"
_SUMMARY = "keepthinking_summary"
_INSTRUCTING = ("system", "developer")


class View(NamedTuple):
    messages: list[ChatMessage]
    rows: list[int]  # the row of each message, or -1 for one that comes from the summary's row


class Cut(NamedTuple):
    """The row to append, and the number of rows that it stands for."""

    row: ChatMessage
    covers: int


def storable(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Block text is never stored. Our own rows hide others and hold system messages, so none comes from outside."""
    return [
        m for m in messages if MEMORY not in m.additional_kwargs and not information(m).keys() & {_SUMMARY, REWRITE}
    ]


def name(*rows: ChatMessage) -> str:
    return name_of([[row.role.value, row.content, information(row).get(KEY)] for row in rows], 12)


def latest_cut(rows: list[ChatMessage]) -> tuple[int | None, int]:
    """The row of the cut in force, and how many of the rows that it stands for are yet to be archived.

    Cuts are numbered. Two writers that read the same rows give theirs the same number, and the first one counts.
    """
    cuts = {index: held for index, row in enumerate(rows) if (held := information(row).get(_SUMMARY))}
    if not cuts:
        return None, 0
    index = max(cuts, key=lambda at: cuts[at]["number"])
    held = cuts[index]
    waiting = index >= held["row"] and name(*rows[: held["covers"]]) == held["name"]
    return index, held["covers"] if waiting else 0


def view(rows: list[ChatMessage]) -> View:
    """Takes over the row objects."""
    at, start = latest_cut(rows)
    kept = [index for index in range(start, len(rows)) if _SUMMARY not in information(rows[index])]
    question: ChatMessage | None = None
    for row in (rows[index] for index in kept):
        if row.role == "user":
            question = row
        elif WRAPPER in (held := information(row)):
            wrap(question, held.pop(WRAPPER))
    front: list[ChatMessage] = []
    if at is not None:
        held = information(rows[at]).pop(_SUMMARY)
        front = [*map(ChatMessage.model_validate, held["before"]), *filter(is_summary_message, [rows[at]])]
        front += map(ChatMessage.model_validate, held["after"])
    return View([*front, *(rows[index] for index in kept)], [-1] * len(front) + kept)


def _cut(rows: list[ChatMessage], count: int, text: str, ours: Json, around: tuple[list[ChatMessage], ...]) -> Cut:
    at, _ = latest_cut(rows)
    before, after = ([m.model_dump(mode="json") for m in part if m.role in _INSTRUCTING] for part in around)
    held: Json = {"id": uuid4().hex, "number": 1 if at is None else information(rows[at])[_SUMMARY]["number"] + 1}
    held |= {"row": len(rows), "covers": count, "name": name(*rows[:count]), "before": before, "after": after}
    return Cut(ChatMessage(role="user", blocks=[carrier(ours | {_SUMMARY: held}), TextBlock(text=text)]), count)


def summarising(rows: list[ChatMessage], receipt: Receipt) -> Cut | None:
    """None if the rows are no longer those that were summarised."""
    assert receipt.pruning is not None
    messages, sources = view(deepcopy(rows))
    turns = to_turns(messages)
    spoken = [index for index, turn in enumerate(turns) if turn.role in ("user", "assistant")]
    if len(spoken) <= len(receipt.covered):
        return None
    end = spoken[len(receipt.covered)]
    if identities(turns[:end]) != receipt.covered:
        return None
    around = messages[: spoken[0]], messages[spoken[0] : end]
    return _cut(rows, sources[end], receipt.pruning.text, {KEY: receipt.pruning.stored}, around)


def dropping(rows: list[ChatMessage], size: Callable[[ChatMessage], int], limit: int, target: float) -> Cut | None:
    """If the history is over `limit`, drop whole turns until it is within `target` or only one is left."""
    messages, sources = view(deepcopy(rows))
    sizes = [size(message) for message in messages]
    first = first_spoken(messages)
    questions = [i for i in range(first + 1, len(messages)) if messages[i].role == "user"]
    if sum(sizes) <= limit or not questions:
        return None
    left = list(accumulate(reversed(sizes)))[::-1]
    end = next((i for i in questions if sum(sizes[:first]) + left[i] <= target), questions[-1])
    return _cut(rows, sources[end], "(Earlier messages were archived.)", {}, (messages[:first], []))


def transcript(rows: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Without summaries, but for one that the session was given in place of its start."""
    first = first_spoken(rows)
    return [
        row
        for index, row in enumerate(rows)
        if _SUMMARY not in information(row) and (index == first or not is_summary_message(row))
    ]


def first_spoken(messages: Sequence[ChatMessage]) -> int:
    return next((i for i, message in enumerate(messages) if message.role not in _INSTRUCTING), len(messages))


def anchor_of(messages: Sequence[ChatMessage]) -> str | None:
    """The record of the summary that the history opens with."""
    opening = messages[(first := first_spoken(messages)) : first + 1]
    return next((information(message)[KEY] for message in opening if is_summary_message(message)), None)


def has_record(message: ChatMessage) -> bool:
    return message.role == "assistant" and KEY in information(message)
