"""Runs a call's compaction: now or in the background, in pieces if need be, and backing off after a failure."""

from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass
from typing import Any, Literal

from ..api.blocks import is_signed
from ..api.errors import TOO_BIG, Problem, Trouble, classify
from ..history.history import positions
from ..plan.concessions import Concessions
from ..plan.placement import ending
from ..plan.plan import Plan
from ..plan.removal.summaries import is_too_old_to_take
from ..policy import Compaction
from ..records.record import Flag, Position, Summary
from ..report import Cause, Notice
from ..wire.cache.traffic import Traffic
from ..wire.request import Request
from . import boundaries, jobs
from .boundaries import Gauge
from .jobs import DiscardJob, Jobs, KeepJob, StartJob
from .request import Ask, Asking, asking, block_in, failure_in

_PIECE = 0.7
_SHRINKS = 4
_LONGEST_WAIT = 64

Step = Request | Ask | StartJob | KeepJob | DiscardJob
_Failure = tuple[Exception, tuple[Request, Plan]]
_Found = Literal["nothing", "running", "taken", "broken"]


@dataclass(frozen=True)
class Compactor:
    policy: Compaction
    jobs: Jobs
    traffic: Traffic
    owner: Hashable  # the secret, scope, endpoint, model and instructions
    plan: Callable[..., Plan]  # from concessions, and optionally another `Desired`
    remedy: Callable[[Exception, Request, Plan], Concessions | None]

    def run(self, concessions: Concessions) -> Generator[Step, Any, tuple[Concessions, _Failure | None]]:
        """Yields steps, to be sent each one's response or error. Returns with any error that the call can remedy."""
        history, progress = concessions.thinking.history, concessions.compacting
        plan = self.plan(concessions)
        gauge = _gauge(plan)
        urgent = progress.overflowed or gauge.overflows()
        paused = ending(history) != "open"  # what the summary swallows couldn't be restated until the turn is over
        if not urgent and (paused or (progress.backoff and history.end < progress.backoff[1])):
            return concessions, None
        pressing = urgent or plan.too_much_superseded
        goal = boundaries.choose(history, gauge, self.policy, forced=pressing, earliest=plan.delivered.last_reference)
        found: _Found = "nothing"
        if goal is not None and not progress.looked_for_jobs:
            found, plan = yield from self._collect(self.plan(plan.concessions.progressed(looked_for_jobs=True)))
            if found == "taken":  # it may be old, or have failed
                return (yield from self.run(plan.concessions))
        if goal is not None and self.policy.background and not pressing and found != "broken":
            if progress.usage:  # it has only just got one
                return plan.concessions.progressed(finished=True), None
            plan, goal = yield from self._in_background(plan, gauge, goal, is_running=found == "running")

        while goal is not None and plan.history.start < goal:
            cut = _first_piece(plan, gauge, goal) if urgent else goal
            asked = self._asking(plan, cut)
            outcome = yield (step := asked.step)
            if isinstance(outcome, Exception) and isinstance(step, Request):
                trouble, shrunk = classify(outcome, step), plan.concessions.compacting.times_shrunk
                if trouble and trouble.problem in TOO_BIG:
                    if shrunk < _SHRINKS:
                        return (yield from self.run(too_big(trouble, plan, cut).progressed(times_shrunk=shrunk + 1)))
                elif self.remedy(outcome, step, plan):
                    return plan.concessions, (outcome, (step, plan))
            started = self._job(plan, cut, asked)
            plan = self.plan(_with_outcome(plan, cut, started, outcome))
            if not (failures := plan.concessions.compacting.failures):
                yield KeepJob(started, outcome)
            # At first an ordinary call isn't forbidden to use tools, because that would miss the cache.
            elif failures > 1 or "compaction" in getattr(step, "params", ()) or not _called_a_tool(outcome):
                break
            else:
                plan = self.plan(plan.concessions.progressed(notices=progress.notices, error=""))
        stuck = plan.concessions.compacting.succeeded and paused and plan.waiting
        concessions = plan.concessions.restart(Cause.UNSUPPORTED_CHANGE) if stuck else plan.concessions
        return concessions.progressed(finished=True), None

    def _in_background(
        self, plan: Plan, gauge: Gauge, goal: Position, *, is_running: bool
    ) -> Generator[Step, Any, tuple[Plan, Position | None]]:
        """Start a job. Returns the cut if this call has to wait for it after all."""
        history = plan.history
        # Other workers, or jobs that keep getting lost, mustn't let the context grow for ever.
        started_before = history.latest_in_place is not None and Flag.JOB_STARTED in history.latest_in_place.flags
        overdue = self.policy.reached(gauge.total / 2, (history.end - history.start) // 2, gauge.window)
        if not is_running and started_before and overdue:
            return plan, goal
        if not is_running:
            yield self._job(plan, goal, self._asking(plan, goal))
            notices = (*plan.concessions.compacting.notices, Notice.COMPACTION_STARTED)
            plan = self.plan(plan.concessions.progressed(notices=notices))
        return plan, None

    def _collect(self, plan: Plan) -> Generator[Step, Any, tuple[_Found, Plan]]:
        """Look for a job whose messages are unchanged."""
        history = plan.history
        earliest = max(history.start + 1, history.summary_made_at + 1, plan.delivered.last_reference)
        for cut in reversed(positions(earliest, history.end)):
            job = self.jobs.get(key := jobs.key_for(self.owner, history, cut))
            if job is None:
                continue
            if not job.done and not job.lost:
                return "running", plan
            asked, outcome = job.started.asking, job.outcome
            if not (block_in(outcome, asked.step) or {}).get("content"):
                yield DiscardJob(key)
            is_refusal = (
                isinstance(asked.step, Request) and isinstance(outcome, Exception) and classify(outcome, asked.step)
            )
            if job.lost or is_refusal:
                return "broken", plan
            # Kept thinking survives only a compaction under the base that it is bound to. Another base will do only
            # if nothing is bound, and no `forget` can have come between.
            no_forget = jobs.record_at(history, cut) is not None or not history.replies
            same_base = asked.base_id == plan.first_update.base_id and job.started.at >= history.base_since
            fits = same_base or (no_forget and not plan.thinking.needs_protection)
            same_replies = job.started.replies == jobs.replies_before(history, cut)
            if fits and same_replies and not is_too_old_to_take(asked.saw, plan):
                usage = plan.concessions.compacting.usage
                taken = _with_outcome(plan, cut, job.started, outcome)
                paid = usage if job.billed else (*job.started.earlier_usage, *taken.compacting.usage)
                return "taken", self.plan(taken.progressed(usage=paid))
        return "nothing", plan

    def _job(self, plan: Plan, cut: Position, asked: Asking) -> StartJob:
        key, replies = jobs.key_for(self.owner, plan.history, cut), jobs.replies_before(plan.history, cut)
        return StartJob(key, asked, replies, plan.history.end, plan.concessions.compacting.usage)

    def _asking(self, plan: Plan, cut: Position) -> Asking:
        return asking(plan, cut, self.policy, self.traffic, lambda desired: self.plan(plan.concessions, desired))


def too_big(trouble: Trouble, plan: Plan, stop: Position) -> Concessions:
    """The messages before `stop` were too much: compact whatever the gauge says, and in smaller pieces."""
    gauge, progress = _gauge(plan), plan.concessions.compacting
    limits, piece = {**progress.limits, **trouble.limits}, progress.piece_tokens
    if trouble.problem == Problem.TOO_MANY_BYTES:
        limits["body_limit"] = gauge.bytes_between(plan.history.start, stop)
    elif stop < plan.history.end:
        piece = min(piece, gauge.before(stop) / 2)
    return plan.concessions.progressed(overflowed=True, finished=False, limits=limits, piece_tokens=piece)


def _called_a_tool(outcome: Any) -> bool:
    return isinstance(outcome, dict) and outcome.get("stop_reason") == "tool_use"


def _gauge(plan: Plan) -> Gauge:
    limits = {"window": plan.caps.window, "body_limit": plan.caps.body_limit, **plan.concessions.compacting.limits}
    return Gauge(plan.history, plan.desired_tokens, **limits)


def _first_piece(plan: Plan, gauge: Gauge, goal: Position) -> Position:
    """`goal`, or the furthest cut before it that leaves a request small enough to summarise."""
    history, room = plan.history, min(_PIECE * gauge.window, plan.concessions.compacting.piece_tokens)
    gauge = gauge.moved_to(history)
    cuts = [*(cut for cut in boundaries.cuts(history) if cut < goal), goal]
    small = (c for c in reversed(cuts) if gauge.before(c) <= room and gauge.share_of_body(history.start, c) <= _PIECE)
    return next(small, cuts[0])


def _with_outcome(plan: Plan, cut: Position, job: StartJob, outcome: Any) -> Concessions:
    asked = job.asking
    history, progress, block = plan.history, plan.concessions.compacting, block_in(outcome, asked.step)
    usage = (outcome.get("usage") or {},) if isinstance(outcome, dict) else ()
    concessions = plan.concessions.progressed(usage=progress.usage + usage)
    if not block or not block.get("content"):
        failures = progress.failures + 1
        return concessions.progressed(
            backoff=[failures, history.end + 1 + min(2**failures, _LONGEST_WAIT)],
            notices=(*progress.notices, Notice.COMPACTION_FAILED),
            error=failure_in(outcome),
        )
    summary = Summary(cut, history.digest(cut), block, asked.base_id if block.get("tool_changes") else "", asked.saw)
    concessions = concessions.with_summary(summary).progressed(
        backoff=(), succeeded=True, jobs=(*progress.jobs, job.key)
    )
    if not is_signed(block) or not plan.caps.prefix_check:
        return concessions.restart(Cause.PLAIN_SUMMARY)
    return concessions if asked.keeps_thinking else concessions.restart(Cause.TEXT_REMOVED)
