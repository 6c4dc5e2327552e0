"""What an on-demand compaction block stands for, and which thinking outlives it."""

import json
from typing import NamedTuple

from ...core.blocks import is_summary
from ...core.canonical import unmarked
from ..explaining.changes import in_fields
from ..findings import Change
from ..reading.request import Content, Message
from .store import Store

MISSING = Change("summary_missing", "messages.0", "the compaction block that belongs here wasn't sent")


class Summary(NamedTuple):
    """An on-demand compaction block stands for the history up to `place`."""

    place: bytes
    setup: bytes | None = None
    request: int | None = None
    spares: tuple[bytes | None, ...] | None = None
    """After a bad cut, only thinking that was made behind these earlier summaries is still valid. None: all is."""


def note_returned(store: Store, reply: Message) -> None:
    store.put(store.keep(_block(reply)), "returned", reply.summary)


def alteration(store: Store, message: Message) -> Change | None:
    """A signed block goes back with the fields that it came with and no others. Only a logged response shows them."""
    returned, sent = store.read(store.get("returned", message.summary)), _block(message)
    if returned is None or Content.of(returned) == sent:
        return None
    what = "the compaction block isn't as the API returned it"
    return Change("summary_edited", f"messages.{message.index}", what, in_fields(returned, json.loads(sent.text)))


def _block(message: Message) -> Content:
    return Content.of([unmarked(block) for block in message.blocks if is_summary(block)][-1])


def merging(store: Store, summary: Summary, kept: Message) -> Change | None:
    """The API joins the first kept message to the summarised range if it is a system message or has the same role."""
    if kept.role == "system":
        what = "is a system message"
    elif kept.role == _last_role(store, summary.place):
        what = f"has the same role ({kept.role}) as the last summarised one"
    else:
        return None
    what = f"the first message after the summary {what}, so the API merges them"
    return Change("kept_message_merged", f"messages.{kept.index}", what)


def _last_role(store: Store, place: bytes) -> str | None:
    while (step := store.get("place", place)) and (message := store.read(step[1])):
        if message["role"] != "system":
            return str(message["role"])
        place = step[0]
    return None
