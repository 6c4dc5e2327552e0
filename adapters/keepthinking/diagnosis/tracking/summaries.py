"""What an on-demand compaction block stands for, and the cut that invalidates the thinking after it."""

from itertools import takewhile
from typing import NamedTuple

from ..findings import Change
from ..reading.request import Message
from .store import Store


class Summary(NamedTuple):
    """An on-demand compaction block, which stands for `history`."""

    history: bytes
    setup: bytes | None = None  # this and `request` are those of the compaction request, if it is in the log
    request: int | None = None
    still_valid: tuple[bytes | None, ...] | None = None
    """None unless messages were once merged. Then only thinking made after one of these summaries is still valid."""


def merge_of(store: Store, summary: Summary, kept: Message) -> Change | None:
    """The API joins the first kept message to the summarised range if it is a system message or has the same role."""
    if kept.role == "system":
        what = "is a system message"
    elif kept.role == _last_role(store, summary.history):
        what = f"has the same role ({kept.role}) as the last summarised one"
    else:
        return None
    what = f"the first message after the summary {what}, so the API merges them"
    return Change("kept_message_merged", f"messages.{kept.index}", what)


def _last_role(store: Store, history: bytes) -> str | None:
    messages = takewhile(bool, (store.read(key) for _, key in store.steps_back(history)))
    return next((message["role"] for message in messages if message["role"] != "system"), None)
