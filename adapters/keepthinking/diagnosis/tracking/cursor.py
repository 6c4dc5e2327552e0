"""How far a pass over one request has come: the prefix at that point, and the way there."""

from ..explaining.changes import Step
from ..findings import Change
from ..reading.request import Content, Message, Request
from . import origins
from .producers import Position
from .store import START, Store
from .summaries import Summary


class Trail:
    def __init__(self, store: Store, request: Request) -> None:
        self.store, self.request = store, request
        self.setup = store.keep(request.setup)
        self.summary: bytes | None = None
        self.compaction = Summary(START)
        self.merged: Change | None = None
        self.sent: bytes | None = None
        self.valid: bytes | None = None
        self.asked = b""
        self.restart(START)

    def restart(self, place: bytes) -> None:
        self.place = place
        self.steps: list[Step] = []
        self.path = {place: 0}  # each place on the way here, and how many steps lead to it

    def advance(self, content: Content, index: int) -> None:
        self.place = self.store.after(self.place, content)
        self.steps.append(Step(content.key, index))
        self.path[self.place] = len(self.steps)

    def position(self) -> Position:
        return Position(self.setup, self.place, self.sent, self.valid, self.asked, len(self.steps), self.summary)

    def open_summary(self, message: Message) -> bool:
        """Carry on from the history that the block stands for. False if that isn't known."""
        assert message.summary is not None
        known = self.store.get("summary", message.summary) or self._infer_summary(message)
        self.summary, self.compaction = message.summary, known or Summary(message.summary)
        self.store.put(self.compaction, "summary", message.summary)
        self.restart(self.compaction.place)
        return known is not None

    def _infer_summary(self, opening: Message) -> Summary | None:
        """The compaction request lies on the way to the first kept thinking."""
        kept = self.request.messages[opening.index + opening.empty :]
        for steps, message in enumerate(kept):
            if message.thoughts and (origin := origins.find(self.store, message.thoughts[0].signature)):
                places = [origin.place]
                while step := self.store.get("place", places[-1]):
                    places.append(step[0])
                expected = places[steps + origin.lead :][:1]
                logged = (self.store.get("compaction", place) for place in [*expected, *places])
                return next(filter(None, logged), Summary(expected[0]) if expected else None)
        return None

    def summarised(self, number: int) -> Summary:
        spares = () if self.merged else self.compaction.spares
        summary = Summary(self.place, self.setup, number, None if spares is None else (*spares, self.summary))
        self.store.put(summary, "compaction", self.place)
        return summary
