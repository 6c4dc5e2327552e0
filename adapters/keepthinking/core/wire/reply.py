"""What a call leaves behind: the record that the next call needs, and the report for the application."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..api import capabilities, usage
from ..api.blocks import is_summary, replayable
from ..api.content import Json
from ..history.history import PastUpdate
from ..history.turn import identify
from ..plan.plan import Plan
from ..plan.planner import start_id
from ..plan.system_messages import stated
from ..records import lost_fields
from ..records.digests import short
from ..records.record import NO_UPDATE, Flag, Kind, Record, Update, Visit, model_tag
from ..report import Cause, Notice, Report
from .drops import Drops
from .request import Request

_LOSSES_IN_A_ROW = 3
_SMALL_CUT = 4  # messages
_TRY_EVERY = 8
_PROMPT_CAUSES = (Cause.TEXT_REMOVED, Cause.RESTART, Cause.TOOL_STEP_CHANGES, Cause.UNSUPPORTED_CHANGE)

View = Callable[[list[Json]], list[Json]]
"""Gives a reply's blocks as they will come back from the framework's lossiest format."""


def record_of(
    plan: Plan, response: Json, drops: Drops, visit: Visit, view: View | None
) -> tuple[Record, Sequence[PastUpdate]]:
    """The reply's record, and the updates that hold after it."""
    history, thinking, compacting = plan.history, drops.thinking, plan.concessions.compacting
    blocks = replayable(response["content"])
    content_digest, thinking_ids, _ = identify("assistant", blocks)
    bound = _binds(plan, response)
    past, update, tracked = _to_store(plan, drops, protect=bound and bool(thinking_ids))
    losing = _losing(plan, drops)
    unstored = bool(update.base and losing) and _is_a_waste_to_store(plan, response, *losing)
    update = NO_UPDATE if unstored else update
    extra_message = len(history.turns) > 1 and history.turns[-2].role == "user" and history.turns[-1].is_question
    restarted_at_step = any(loss.cause == Cause.TOOL_STEP_CHANGES for loss in thinking.losses)
    flags = {
        Flag.KEEP_DROPPING: drops.unnamed,
        Flag.UNBOUND: not bound,
        Flag.TOOL_STEP_CHANGE: plan.tool_step_change or restarted_at_step,
        Flag.UNTRACKED: not tracked and (bound or plan.caps.prefix_check),
        Flag.JOB_STARTED: Notice.COMPACTION_STARTED in compacting.notices,
        Flag.REWOUND: plan.concessions.rewound and plan.past,
        Flag.SUMMARIES_RETIRED: plan.concessions.retired,
        Flag.SECOND_USER_MESSAGE: extra_message,
    }
    context = usage.context_of(response)
    record = Record(
        position=history.end,
        history_digest=history.digest(history.end),
        recent_tags=history.recent_tags(),
        content_digest=short(content_digest, 6) if view else "",
        parent_state=past[-1].state if past else "",
        update=_without_repeats(update, history.versions if past else {}),
        summary=plan.concessions.summary,
        summary_id=history.summary_id,
        thinking_ids=thinking_ids,
        previous_thinking_id=thinking.last_id,
        given_up=thinking.ranges(),
        lost_fields=lost_fields.describe(replayable(view(blocks)), blocks) if view else [],
        context_tokens=usage.input_tokens(context) + (context.get("output_tokens") or 0),
        reported_until=drops.reported_until,
        backoff=list(compacting.backoff),
        flags="".join(flag for flag, is_set in flags.items() if is_set),
        visit=visit.dump(),
        model_tag=model_tag(plan.desired.params["model"]) if thinking_ids and not bound else "",
        agent=history.agent,
        threshold_saw=plan.seen(history.end, with_parts=True) if any(map(is_summary, blocks)) else None,
        losing=losing,
        fixes=[fix for fix in history.fixes if not 0 <= fix.position < history.start],
        unstored=start_id(plan, history.end) if unstored else "",
    )
    return record, [*past, PastUpdate(record.position, record.state, update)] if update else past


def _losing(plan: Plan, drops: Drops) -> list[Any]:
    latest, losses = plan.history.latest, drops.thinking.losses
    if not losses or drops.thinking.read:
        return []
    count, earlier = (latest and latest.record.losing) or (0, "")
    goes_on = losses[-1].cause == Cause.PROMPT_NOT_STORED and earlier in _PROMPT_CAUSES
    return [count + 1, earlier if goes_on else losses[-1].cause]


def _is_a_waste_to_store(plan: Plan, response: Json, losses_in_a_row: int, cause: Cause) -> bool:
    """Whether the next call will probably start afresh too."""
    latest = plan.history.latest
    if cause == Cause.HISTORY_TRIMMED and latest and latest.shift >= -_SMALL_CUT:  # a window, which will move again
        # Or a single trim. To mistake that for a window costs thinking only if the next request has another prompt.
        is_steady = not latest.record.update.messages and not plan.history.set_aside
        if response.get("stop_reason") == "end_turn" and (is_steady or losses_in_a_row > 1):
            return True
    if losses_in_a_row < _LOSSES_IN_A_ROW or cause == Cause.PROMPT_NOT_STORED:
        return False
    review = plan.concessions.review
    has_part = any(review.changing.values()) or Kind.APP_MESSAGE in review.removals
    if cause == Cause.TEXT_REMOVED and has_part and plan.desired.can_clear and plan.caps.heeds_tool_step_messages:
        return False  # a changing part will end the losses
    return cause not in _PROMPT_CAUSES or losses_in_a_row % _TRY_EVERY > 0  # only a stored prompt shows if they go on


def _without_repeats(update: Update, stored: Mapping[str, Any]) -> Update:
    messages = [m._replace(content=None) if m.is_turn_scoped and m.target in stored else m for m in update.messages]
    return replace(update, messages=tuple(messages)) if any(m.content is None for m in messages) else update


def _binds(plan: Plan, response: Json) -> bool:
    """Whether the model that answered, which may be a fallback, binds its thinking."""
    answered_by = capabilities.of_model(str(response.get("model")))
    if answered_by is None or response.get("model") == plan.desired.params["model"]:
        return plan.caps.prefix_check
    return answered_by.prefix_check


def _to_store(plan: Plan, drops: Drops, *, protect: bool) -> tuple[Sequence[PastUpdate], Update, bool]:
    """The earlier updates that the record builds on, its own, and whether together they describe this request."""
    if plan.past:
        return plan.past, plan.update, True
    if not plan.caps.prefix_check:  # a detour to another model: the stored base stays, for the way back
        keep = drops.thinking.needs_protection and not plan.concessions.restarted
        return plan.history.updates if keep else (), NO_UPDATE, False
    if plan.desired.options.on_mismatch == "monitor":
        return (), NO_UPDATE, False
    needed = protect or drops.thinking.needs_protection or plan.update.removals
    return (), plan.update if needed else NO_UPDATE, True


def _new_repairs(plan: Plan, request: Request, latest: int) -> list[str]:
    """Each is reported by the first call that makes it. `latest` is the position of the last call's reply."""
    history, last = plan.history, plan.history.latest_in_place
    in_turns = [(at, name) for at, turn in history.unusual.items() if at > latest for name in turn.repairs]
    between = [(at, name) for at, name in request.repairs if at >= latest]
    fixes = [(fix.position, fix.how) for fix in history.fixes[len(last.fixes) if last else 0 :]]
    in_tools = plan.desired.tool_repairs if not plan.past or "tool_added" in plan.changes else ()
    found = [name if at < 0 else f"{name}:{history.number(at)}" for at, name in sorted([*in_turns, *between, *fixes])]
    return [f"{Notice.REPAIRED}:{name}" for name in dict.fromkeys([*in_tools, *found])]


def report_of(plan: Plan, request: Request, response: Json, drops: Drops, so_far: Report) -> Report:
    """`so_far` has what only the call knows, such as its retries."""
    history, desired, thinking = plan.history, plan.desired, drops.thinking
    all_stated = {item.target for item in desired.app_messages} == {item.target for item in stated(history, desired)}
    unreported = request.binding == "drop_block" and "input_transformations" not in response
    latest = history.latest.position if history.latest else -1
    notices = {
        Notice.CHANGE_WAITING: plan.waiting,
        Notice.SYSTEM_MESSAGES_SUMMARISED: so_far.compacted and not all_stated,
        Notice.DROPS_UNREPORTED: unreported and thinking.sent,
        Notice.SECRET_OR_SCOPE_CHANGED: history.unreadable_at > latest,
    }
    context = usage.last_pass(response.get("usage") or {})
    so_far = replace(so_far, notices=(*so_far.notices, *_new_repairs(plan, request, latest)))
    return replace(
        so_far,
        kept=max(thinking.blocks_read - drops.unread, 0),
        losses=(*thinking.losses, *drops.losses),
        changes=(*so_far.changes, *plan.changes),
        notices=(*so_far.notices, *(notice for notice, applies in notices.items() if applies)),
        input_tokens=usage.input_tokens(context),
        cache_read_tokens=context.get("cache_read_input_tokens") or 0,
        cache_write_tokens=context.get("cache_creation_input_tokens") or 0,
        compaction_error=plan.concessions.compacting.error,
    )
