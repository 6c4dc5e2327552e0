"""How `CompactingMemory` reads a session's rows as a history.

A chat store can only append rows and archive the oldest, so two things can lie after the place where they belong:

- A *cut* replaces the oldest rows by a summary. It is read as the history's first message, wherever its row is. The
  row is moved to the front for the stock `Memory`, but that can be interrupted, and the first release didn't do it.
- A *wrapper* is the `state_prompt` text that an agent puts round the newest question. The agent stores the bare
  question, but thinking is bound to the wrapped one. So the wrapper is kept on the reply, and put back on reading.
"""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import accumulate
from typing import NamedTuple
from uuid import uuid4

from llama_index.core.base.llms.types import ChatMessage, TextBlock, ThinkingBlock, ToolCallBlock

from ...adapter import SUMMARY_HEADING, Json, name_of, without
from ..attached import ReplyDetails, identities
from ..convert.turns import MEMORY, to_turns
from ..stored import KEY, carrier, information, is_summary_message

REWRITE = "keepthinking_rewrite"
LEARNT = "keepthinking_learnt"
"""In the `additional_kwargs` of an active row that the memory blocks have had already."""
FORGOTTEN_UNTIL = "keepthinking_forgotten"
"""In those of the last reply that `forget` has stripped, so that no worker restores it or counts it as lost."""
_WRAPPER = "keepthinking_wrapper"
_SUMMARY = "keepthinking_summary"
_SYSTEM_ROLES = ("system", "developer")


class Cut(NamedTuple):
    """The row to append, and the number of rows that it stands for."""

    row: ChatMessage
    covers: int


def storable(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Leaves out memory blocks' text, and cut or rewrite rows: a forged one could hide rows or add a prompt."""
    return [
        m for m in messages if MEMORY not in m.additional_kwargs and not information(m).keys() & {_SUMMARY, REWRITE}
    ]


def digest(*rows: ChatMessage) -> str:
    return name_of([[row.role.value, row.content, information(row).get(KEY)] for row in rows], 12)


def latest_cut(rows: list[ChatMessage]) -> tuple[int | None, int]:
    """The row of the cut in force, and how many of the rows that it stands for are yet to be archived.

    Cuts are numbered. Two writers that read the same rows give theirs the same number, and the first one counts.
    """
    cuts = {index: entry for index, row in enumerate(rows) if (entry := information(row).get(_SUMMARY))}
    if not cuts:
        return None, 0
    index = max(cuts, key=lambda at: cuts[at]["number"])
    entry = cuts[index]
    waiting = index >= entry["row"] and digest(*rows[: entry["covers"]]) == entry["name"]
    return index, entry["covers"] if waiting else 0


def in_order(rows: list[ChatMessage]) -> list[ChatMessage]:
    """With the cut in force first, and no other. Until its rows are archived, it has to stay where it is."""
    at, waiting = latest_cut(rows)
    return rows if at is None or waiting else [rows[at], *(row for row in rows if not is_cut(row))]


def unmarked(messages: list[ChatMessage]) -> list[ChatMessage]:
    """As the application is to have them. This alters the objects."""
    for message in messages:
        message.additional_kwargs = without(message.additional_kwargs, LEARNT, FORGOTTEN_UNTIL)
    return messages


def is_cut(row: ChatMessage) -> bool:
    return _SUMMARY in information(row)


def as_history(rows: list[ChatMessage], *, wrapped: bool = True) -> tuple[list[ChatMessage], list[int]]:
    """The messages, and the row of each (-1 if it comes from the cut's row). This alters the row objects."""
    at, start = latest_cut(rows)
    kept = [index for index in range(start, len(rows)) if not is_cut(rows[index])]
    question: ChatMessage | None = None
    for row in (rows[index] for index in kept):
        if row.role == "user":
            question = row
        elif wrapped and _WRAPPER in (entry := information(row)):
            wrap(question, entry.pop(_WRAPPER))
    front: list[ChatMessage] = []
    if at is not None:
        entry = information(rows[at]).pop(_SUMMARY)
        front = [*map(ChatMessage.model_validate, entry["before"]), *filter(is_summary_message, [rows[at]])]
        front += map(ChatMessage.model_validate, entry["after"])
    return [*front, *(rows[index] for index in kept)], [-1] * len(front) + kept


def _cut(rows: list[ChatMessage], count: int, text: str, record: Json, around: tuple[list[ChatMessage], ...]) -> Cut:
    at, _ = latest_cut(rows)
    before, after = ([m.model_dump(mode="json") for m in part if m.role in _SYSTEM_ROLES] for part in around)
    entry: Json = {"id": uuid4().hex, "number": 1 if at is None else information(rows[at])[_SUMMARY]["number"] + 1}
    entry |= {"row": len(rows), "covers": count, "name": digest(*rows[:count]), "before": before, "after": after}
    return Cut(ChatMessage(role="user", blocks=[carrier(record | {_SUMMARY: entry}), TextBlock(text=text)]), count)


def summarising(rows: list[ChatMessage], details: ReplyDetails) -> Cut | None:
    """The cut for a summary that the model made. None if the rows are no longer those that were summarised."""
    messages, sources = as_history(deepcopy(rows))
    turns = to_turns(messages)
    conversation = [index for index, turn in enumerate(turns) if turn.role in ("user", "assistant")]
    if len(conversation) <= len(details.covered):
        return None
    end = conversation[len(details.covered)]
    if identities(turns[:end]) != details.covered:
        return None
    around = messages[: conversation[0]], messages[conversation[0] : end]
    return _cut(rows, sources[end], details.pruning.text, {KEY: details.pruning.stored}, around)


class Excess(NamedTuple):
    """The start of a history whose replies have no records, which only an ordinary call can summarise."""

    rows: list[ChatMessage]
    transcript: str


def excess(rows: list[ChatMessage], size: Callable[[ChatMessage], int], limit: int, target: float) -> Excess | None:
    """If the history is over `limit`, as many whole turns as leave it within `target`, or leave only one."""
    messages, sources = as_history(deepcopy(rows))
    sizes = [size(message) for message in messages]
    first = prompt_end(messages)
    questions = [i for i in range(first + 1, len(messages)) if messages[i].role == "user" and sources[i - 1] >= 0]
    if sum(sizes) <= limit or not questions:
        return None
    left = list(accumulate(reversed(sizes)))[::-1]
    end = next((i for i in questions if sum(sizes[:first]) + left[i] <= target), questions[-1])
    said = [
        {m.role.value: [m.content or "", *(b.model_dump() for b in m.blocks if isinstance(b, ToolCallBlock))]}
        for m in messages[first:end]
    ]
    return Excess(rows[: sources[end]], "\n".join(json.dumps(line, ensure_ascii=False, default=str) for line in said))


def replacing(rows: list[ChatMessage], excess: Excess, summary: str | None) -> Cut | None:
    """The cut for a summary by an ordinary call, or for none. None if the rows have changed since."""
    count = len(excess.rows)
    if len(rows) <= count or digest(*rows[:count]) != digest(*excess.rows):
        return None
    messages, _ = as_history(deepcopy(rows))
    text, record = (SUMMARY_HEADING + summary, {KEY: None}) if summary else ("(Earlier messages were archived.)", {})
    return _cut(rows, count, text, record, (messages[: prompt_end(messages)], []))


def transcript(rows: Sequence[ChatMessage]) -> list[ChatMessage]:
    """The rows without cuts or summaries. A summary that the application stored as the first message stays."""
    first = prompt_end(rows)
    return [
        row for index, row in enumerate(rows) if not is_cut(row) and (index == first or not is_summary_message(row))
    ]


def prompt_end(messages: Sequence[ChatMessage]) -> int:
    return next((i for i, message in enumerate(messages) if message.role not in _SYSTEM_ROLES), len(messages))


def summary_record(messages: Sequence[ChatMessage]) -> str | None:
    """The record of the summary that the history opens with, or its text if it has none."""
    opening = messages[(first := prompt_end(messages)) : first + 1]
    return next((information(m).get(KEY) or m.content for m in opening if is_summary_message(m)), None)


def has_record(message: ChatMessage) -> bool:
    return message.role == "assistant" and KEY in information(message)


def last_text(message: ChatMessage | None) -> TextBlock | None:
    """The block that an agent formats with its `state_prompt`."""
    return next((b for b in reversed(message.blocks) if isinstance(b, TextBlock)), None) if message else None


def wrapper_of(text: str, formatted: str) -> Json | None:
    """The parts that were put round `text`. None for any other change: it may be a redaction, so it isn't kept."""
    wrapped = text and text in formatted and text != formatted
    return {"of": name_of(text), "parts": formatted.split(text)} if wrapped else None


def wrap(question: ChatMessage | None, wrapper: Json) -> None:
    block = last_text(question)
    if block is not None and name_of(block.text) == wrapper["of"]:
        block.text = block.text.join(wrapper["parts"])


def with_wrapper(reply: ChatMessage, wrapper: Json) -> ChatMessage:
    blocks = [block.model_copy(deep=True) if isinstance(block, ThinkingBlock) else block for block in reply.blocks]
    copy = reply.model_copy(update={"blocks": blocks})
    information(copy)[_WRAPPER] = wrapper
    return copy
