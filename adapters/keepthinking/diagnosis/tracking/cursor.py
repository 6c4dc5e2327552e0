"""A position in one request, which moves forward a step at a time and holds the prefix up to there."""

from itertools import takewhile
from typing import NamedTuple

from ..findings import Change
from ..reading.request import Content, Message, Request
from . import origins
from .origins import Position
from .store import START, Step, Store


class Summary(NamedTuple):
    """An on-demand compaction block, which stands for `history`."""

    history: bytes
    setup: bytes | None = None  # this and `request` are those of the compaction request, if it is in the log
    request: int | None = None
    still_valid: tuple[bytes | None, ...] | None = None
    """None unless messages were once merged. Then only thinking made after one of these summaries is still valid."""


class Cursor:
    def __init__(self, store: Store, request: Request) -> None:
        self.store, self.request = store, request
        self.setup = store.keep(request.setup)
        self.summary: bytes | None = None  # the signature of the request's on-demand compaction block
        self.compaction = Summary(START)  # what that block stands for
        self.merged: Change | None = None  # set if the API merges the first kept message into the summarised ones
        self.last_sent: bytes | None = None
        self.last_valid: bytes | None = None
        self.last_message = b""
        self.restart(START)

    def restart(self, history: bytes) -> None:
        self.history = history
        self.steps: list[Step] = []
        self.passed = {history: 0}  # each history on the way here, and how many steps lead to it

    def advance(self, content: Content, index: int) -> None:
        self.history = self.store.after(self.history, content)
        self.steps.append(Step(content.key, index))
        self.passed[self.history] = len(self.steps)

    def position(self) -> Position:
        thinking = (self.last_sent, self.last_valid)
        return Position(self.setup, self.history, *thinking, self.last_message, len(self.steps), self.summary)

    def open_summary(self, message: Message) -> bool:
        """Carry on from the history that the block stands for. False if that isn't known."""
        assert message.summary is not None
        known = self.store.get("summary", message.summary) or self._infer_summary(message)
        self.summary, self.compaction = message.summary, known or Summary(message.summary)
        self.store.put(self.compaction, "summary", message.summary)
        self.restart(self.compaction.history)
        return known is not None

    def _infer_summary(self, opening: Message) -> Summary | None:
        """With no response in the log, look for the compaction request in the history of the first kept thinking."""
        kept = self.request.messages[opening.index + opening.only_summary :]
        for steps, message in enumerate(kept):
            if message.thinking and (origin := origins.find(self.store, message.thinking[0].signature)):
                histories = [origin.history, *(earlier for earlier, _ in self.store.steps_back(origin.history))]
                expected = histories[steps + origin.preceding :][:1]
                logged = (self.store.get("compaction", history) for history in [*expected, *histories])
                return next(filter(None, logged), Summary(expected[0]) if expected else None)
        return None

    def merge_with_summary(self, kept: Message) -> Change | None:
        """The API merges the first kept message into the summary if it is a system message or repeats the last role."""
        summarised = takewhile(bool, (self.store.read(key) for _, key in self.store.steps_back(self.history)))
        if kept.role == "system":
            what = "is a system message"
        elif kept.role == next((message["role"] for message in summarised if message["role"] != "system"), None):
            what = f"has the same role ({kept.role}) as the last summarised one"
        else:
            return None
        what = f"the first message after the summary {what}, so the API merges them"
        return Change("kept_message_merged", f"messages.{kept.index}", what)

    def note_compaction(self, number: int) -> Summary:
        """Note that request `number` asked for a summary of the history up to here."""
        earlier = () if self.merged else self.compaction.still_valid
        summary = Summary(self.history, self.setup, number, None if earlier is None else (*earlier, self.summary))
        self.store.put(summary, "compaction", self.history)
        return summary
