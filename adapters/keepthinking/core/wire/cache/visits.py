"""What a conversation's last request left in the cache, and whether this one found it."""

from collections.abc import Hashable
from typing import NamedTuple

from ...api import usage
from ...api.blocks import flattened, is_summary
from ...api.content import Json
from ...history.history import History, positions
from ...history.turn import Turn
from ...plan.plan import Plan
from ...records.record import Position, Record, Visit
from ...report import Report
from .markers import LONG, SHORT
from .traffic import Lesson, Traffic

RESULTS, THINKING = 1, 2  # the bits of `Visit.cleared`
_CLEARED = {"cleared_tool_uses": RESULTS, "cleared_thinking_turns": THINKING}


class Previous(NamedTuple):
    visit: Visit | None  # None if it was another worker's, and its reply was stored without a record
    reply_at: Position
    extended: bool  # this request is that one and more
    age: float
    is_step: bool = False  # this request follows it in a tool loop, without a pause
    loop_dropped: bool | None = None  # if a tool loop has just ended, whether this request extends only its opening

    @property
    def is_cached(self) -> bool:
        return self.visit is not None and self.extended and self.age < self.visit.lifetime

    @property
    def has_paused(self) -> bool:
        return self.visit is not None and (bool(self.visit.paused) or SHORT <= self.age < LONG)


class Remembered(NamedTuple):
    """What a process keeps of its own reply, in case that comes back without its record."""

    history_digest: str
    previous_thinking_id: str
    visit: Visit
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
    last = _request_for(at, plan, start, traffic)
    if not history.turn(at - 1).results or not history.questions_since(at):
        return last
    if not last.extended and not plan.thinking.read:
        # An application that stores only text drops a tool loop's thinking afterwards. Its opening request had none.
        opened = next((p for p in reversed(positions(history.first + 1, at)) if _opens_a_loop(history, p)), at)
        if (first := _request_for(opened, plan, start, traffic)).visit and first.extended:
            return first._replace(loop_dropped=True)
    return last._replace(loop_dropped=False) if last.visit else last


def _opens_a_loop(history: History, at: Position) -> bool:
    return history.turn(at).role == "assistant" and not history.turn(at - 1).results


def _request_for(at: Position, plan: Plan, start: int, traffic: Traffic) -> Previous:
    history = plan.history
    latest = history.latest if history.latest and history.latest.record.visit else None
    known: Record | Remembered
    if (not latest or latest.position != at) and (mine := remembered(history, at, plan.desired.options.scope, traffic)):
        known = mine
    elif latest:
        at, known = latest
    else:
        return Previous(None, at, True, 0)
    visit, read = Visit(*known.visit), plan.thinking.read
    # The reply's own thinking wasn't in that request, so losing it changes nothing.
    same_thinking = not known.previous_thinking_id or (not plan.thinking.lost and bool(read and read[0].position < at))
    # Once the API clears old tool results, each new call makes it clear one more. So does each turn with thinking.
    newly_cleared = visit.cleared & (RESULTS if history.turn(at).calls else THINKING)
    same_history = known.history_digest == history.digest(at) and same_thinking and not newly_cleared
    same_summary = not plan.concessions.summary and not plan.concessions.retired
    extended, age = same_history and same_summary and visit.start == start, visit.age(traffic.now)
    return Previous(visit, at, extended, age, is_step=age < SHORT and not history.questions_since(at))


def _cleared(response: Json) -> int:
    edits = (response.get("context_management") or {}).get("applied_edits") or ()
    return sum(bit for key, bit in _CLEARED.items() if any(key in edit for edit in edits))


def miss_of(previous: Previous | None, visit: Visit, history: History, response: Json) -> str:
    """Why the cache held less than the last request left there, if it did."""
    if previous is None or previous.visit is None or not previous.visit.lifetime:
        return ""
    figures = usage.last_pass(response.get("usage") or {})
    if (figures.get("cache_read_input_tokens") or 0) >= previous.visit.cached_tokens:
        return ""
    if previous.age >= previous.visit.lifetime:
        return "expired"
    edited = _cleared(response) or response.get("input_transformations") or any(map(is_summary, response["content"]))
    # The cache of all messages goes when images or citations first appear, and when an entry is to last longer.
    added = flattened([block for _, turn in history.between(previous.reply_at, history.end) for block in turn.blocks])
    has_media = any(block.get("type") in ("image", "document", "search_result") for block in added)
    is_longer = visit.lifetime > previous.visit.lifetime
    return "changed" if not previous.extended or edited or has_media or is_longer else "unknown"


def completed(visit: Visit, response: Json) -> Visit:
    figures = usage.context_of(response)
    cached = usage.input_tokens(figures) - (figures.get("input_tokens") or 0)
    return visit._replace(cached_tokens=cached, cleared=_cleared(response))


def with_reply(lesson: Lesson, plan: Plan, reply: Turn, record: Record, report: Report) -> Lesson:
    visit = Visit(*record.visit)
    known = Remembered(record.history_digest, record.previous_thinking_id, visit, report.kept + sum(reply.run_lengths))
    facts = {_key(plan.desired.options.scope, question, reply): known for question in plan.history.turns[-1:]}
    if 2 * report.cache_read_tokens > report.input_tokens:
        facts |= lesson.facts_if_read
    return lesson._replace(facts={**lesson.facts, **facts, **dict.fromkeys(record.thinking_ids[-1:], visit.splits)})
