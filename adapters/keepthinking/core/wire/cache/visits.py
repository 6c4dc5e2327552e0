"""What a conversation's last request left in the cache, and whether this one found it."""

from collections.abc import Hashable
from typing import NamedTuple

from ...api import usage
from ...api.content import Json
from ...history.history import History
from ...history.turn import Turn
from ...plan.plan import Plan
from ...records.record import Position, Record, Visit
from .traffic import Lesson, Traffic


class Previous(NamedTuple):
    visit: Visit | None  # None if it was another worker's, and its reply was stored without a record
    reply_at: Position
    extended: bool  # this request is that one and more
    age: float

    @property
    def is_cached(self) -> bool:
        return self.visit is not None and self.extended and self.age < self.visit.lifetime


class Remembered(NamedTuple):
    """What a process keeps of its own reply, in case that comes back without its record."""

    record: Record  # only what `previous_of` reads
    thinking_blocks: int  # that the next request could have had


def remembered(history: History, at: Position, scope: str | None, traffic: Traffic) -> Remembered | None:
    known: Remembered | None = traffic.fact(_key(scope, history.turn(at - 1), history.turn(at)))
    return known


def _key(scope: str | None, question: Turn, reply: Turn) -> Hashable:
    return hash((scope, question.digest, reply.shown_digest))


def previous_of(plan: Plan, start: int, traffic: Traffic) -> Previous | None:
    """`start` is the key of this request's tools and prompt."""
    history = plan.history
    if (at := history.last_reply_at) is None:
        return None
    record = history.latest.record if history.latest else None
    if history.latest and record and record.visit and history.latest.position == at:
        known = record
    elif mine := remembered(history, at, plan.desired.options.scope, traffic):
        known = mine.record
    else:
        if not (history.latest and record and record.visit):
            return Previous(None, at, True, 0)
        at, known = history.latest
    visit, read = Visit(*known.visit), plan.thinking.read
    same_thinking = not plan.thinking.lost and (not known.previous_thinking_id or bool(read and read[0].position < at))
    same_history = (
        known.history_digest == history.digest(at) and same_thinking and not _newly_cleared(history, visit, at)
    )
    same_summary = not plan.concessions.summary and not plan.concessions.retired
    return Previous(visit, at, same_history and same_summary and visit.start == start, visit.age(traffic.now))


def _newly_cleared(history: History, visit: Visit, reply_at: Position) -> bool:
    """Once the API clears old tool results, each new call makes it clear one more."""
    return bool(visit.cleared and history.turn(reply_at).calls)


def miss_of(previous: Previous | None, figures: Json) -> str:
    """Why the cache held less than the last request left there, if it did."""
    if previous is None or previous.visit is None or not previous.visit.lifetime:
        return ""
    if (figures.get("cache_read_input_tokens") or 0) >= 0.9 * previous.visit.cached_tokens:
        return ""
    return "expired" if previous.age >= previous.visit.lifetime else "unknown" if previous.extended else "changed"


def completed(visit: Visit, response: Json, miss: str) -> Visit:
    figures = usage.context_of(response)
    cached = usage.input_tokens(figures) - (figures.get("input_tokens") or 0)
    edits = (response.get("context_management") or {}).get("applied_edits") or ()
    cleared = any("cleared_tool_uses" in edit for edit in edits)
    return visit._replace(cached_tokens=cached, surprises=visit.surprises + (miss == "unknown"), cleared=int(cleared))


def with_reply(lesson: Lesson, plan: Plan, reply: Turn, record: Record, blocks_read: int) -> Lesson:
    visit = Visit(*record.visit)
    brief = Record(history_digest=record.history_digest, previous_thinking_id=record.previous_thinking_id, visit=visit)
    known = Remembered(brief, blocks_read + sum(reply.run_lengths))
    facts = {_key(plan.desired.options.scope, question, reply): known for question in plan.history.turns[-1:]}
    return lesson._replace(facts={**lesson.facts, **facts, **dict.fromkeys(record.thinking_ids[-1:], visit.splits)})
