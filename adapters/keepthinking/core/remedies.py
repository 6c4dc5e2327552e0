"""What to change after an error, so that the next attempt can succeed."""

from dataclasses import replace

from .api.errors import TOO_BIG, Problem, classify
from .api.params import caller_binding
from .compaction.runner import too_big
from .plan.concessions import Concessions
from .plan.plan import Plan
from .report import Cause
from .wire.drops import mismatch_cause
from .wire.request import Request


def remedy(error: BaseException, request: Request, plan: Plan) -> Concessions | None:
    """The concessions for the next attempt, or None if the error is to reach the caller."""
    concessions, thinking, options = plan.concessions, plan.thinking, plan.desired.options
    if (fault := classify(error, request)) is None:
        return None
    if fault.problem == Problem.REFUSED_FEATURE:
        refused = {**concessions.refused, **fault.limits}
        return replace(concessions, refused=refused) if refused != concessions.refused else None
    if fault.problem in TOO_BIG:
        may_compact = options.compaction and not concessions.compacting.overflowed
        return too_big(fault, plan, plan.history.end) if may_compact else None
    if fault.problem == Problem.DAMAGED_SUMMARY:
        return concessions.with_summary_as_text() if plan.history.summary and plan.history.summary.signed else None
    if fault.problem == Problem.BAD_APPENDED_MESSAGE:
        plain = replace(concessions.restart(Cause.UNSUPPORTED_CHANGE), no_tool_changes=True)
        return None if concessions.no_tool_changes else plain
    if options.on_mismatch != "recover" or not thinking.read:
        return None
    if fault.problem == Problem.DAMAGED_THINKING:
        return replace(concessions, thinking=thinking.without_unverified())
    if caller_binding(plan.desired.params) == "error":
        return None
    if request.binding == "error":
        return replace(concessions, drop_block=True, mismatched=not request.for_summary)
    # The setting can't be sent, or isn't arriving. The error's index is unreliable, so all thinking goes.
    return replace(concessions, thinking=thinking.without_bound(mismatch_cause(plan, thinking.read), unbound_too=True))
