"""What one call has given up or gained so far. Each attempt is planned from these, and each remedy gives new ones."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, NamedTuple

from ..api.content import Json
from ..history.thinking import Thinking, predict
from ..prompt.diff import Span
from ..records.record import Kind, Summary
from ..repairs.refused import Fix
from ..report import Cause, Notice
from .delivered import Delivered


@dataclass(frozen=True)
class Compacting:
    """How far this call has got with compaction."""

    backoff: Sequence[int] = ()  # as in `Record`
    finished: bool = False
    succeeded: bool = False
    error: str = ""
    usage: tuple[Json, ...] = ()
    jobs: tuple[Hashable, ...] = ()  # the keys of the summaries that it has made or taken
    looked_for_jobs: bool = False
    notices: tuple[Notice, ...] = ()
    overflowed: bool = False  # the API has said that a request is too long or too large
    limits: Mapping[str, int] = field(default_factory=dict)  # as those errors show them
    piece_tokens: float = inf  # the most that one request for a summary may hold
    times_shrunk: int = 0

    @property
    def failures(self) -> int:
        return self.backoff[0] if self.backoff else 0


@dataclass(frozen=True)
class Review:
    """What `removal/` has found out, for the planner."""

    changing: Mapping[Kind, Sequence[Span]] = field(default_factory=dict)  # the parts of the desired texts
    removals: Mapping[str, int] = field(default_factory=dict)  # as in `Update`
    before: Delivered | None = None  # as the last call left it


class Guessing(NamedTuple):
    """The last attempt had fixes for this error. If it comes again, they were the wrong ones."""

    error: str
    untried: list[list[Fix]]
    before: "Concessions"
    rounds: int


@dataclass(frozen=True)
class Concessions:
    thinking: Thinking
    """What is still sent."""
    restarted: Cause | None = None
    """Why the stored base has been given up."""
    rewound: bool = False
    """The latest updates have been given up."""
    retired: bool = False
    """The stored summaries have been given up."""
    review: Review = field(default_factory=Review)
    summary: Summary | None = None
    """Replaces the stored one: this call has made it, or has had to turn that one into text."""
    compacting: Compacting = field(default_factory=Compacting)
    refused: Mapping[str, Any] = field(default_factory=dict)
    """The entries of `Capabilities` that the endpoint's refusals have shown."""
    no_tool_changes: bool = False
    drop_block: bool = False
    mismatched: bool = False
    """The main request has had the binding 400."""
    guessing: Guessing | None = None

    def restart(self, cause: Cause, *, unbound_too: bool = False) -> "Concessions":
        return replace(self, thinking=self.thinking.without_bound(cause, unbound_too=unbound_too), restarted=cause)

    def rewind(self, kept: int, cause: Cause) -> "Concessions":
        """Keep only so many updates, and only the thinking that was made before the next."""
        history = self.thinking.history
        since = history.updates[kept].position
        thinking = self.thinking.without({at: 0 for at in self.thinking.sent if at >= since}, cause)
        return replace(self, thinking=thinking.moved_to(replace(history, updates=history.updates[:kept])), rewound=True)

    def with_fixes(self, fixes: Sequence[Fix]) -> "Concessions":
        """Thinking is bound to the content that it was made after."""
        first = min((fix.position for fix in fixes if fix.position >= 0), default=inf)
        thinking = self.thinking.without({at: 0 for at in self.thinking.sent if at >= first}, Cause.CONTENT_REFUSED)
        return replace(self, thinking=thinking.moved_to(thinking.history.with_fixes(fixes)))

    def with_summary(self, summary: Summary) -> "Concessions":
        history = replace(self.thinking.history, summary=summary)
        return replace(self, summary=summary, thinking=self.thinking.moved_to(history))

    def with_summary_as_text(self) -> "Concessions":
        """For good, because later thinking is bound to the form that the summary has."""
        assert self.thinking.history.summary is not None
        return self.with_summary(self.thinking.history.summary.unsigned()).restart(Cause.PLAIN_SUMMARY)

    def carried_to(self, reread: "Concessions") -> "Concessions":
        """For the same history with some of its content edited. A summary that has been paid for stays in use."""
        kept = ("compacting", "refused", "no_tool_changes", "drop_block", "mismatched")
        moved = replace(reread, **{name: getattr(self, name) for name in kept})
        if self.summary:
            moved = moved.with_summary(replace(self.summary, covers=moved.thinking.history.digest(self.summary.cut)))
            # Thinking that the summary covers is no loss.
            lost = moved.thinking.lost - predict(reread.thinking.history).lost + predict(moved.thinking.history).lost
            moved = replace(moved, thinking=replace(moved.thinking, lost=lost))
        return moved.restart(self.restarted) if self.restarted else moved

    def progressed(self, **changes: Any) -> "Concessions":
        return replace(self, compacting=replace(self.compacting, **changes))
