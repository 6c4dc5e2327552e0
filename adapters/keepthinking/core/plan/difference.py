"""The messages that take Claude from what has been delivered to what is desired."""

from dataclasses import replace

from ..api.blocks import tool_changes
from ..api.content import Json, as_blocks
from ..records.record import TEXTS, Appended, Kind, Update
from . import effort, placement, system_messages, texts, tools
from .delivered import Summarised
from .desired import Desired
from .plan import Plan
from .toolbox import may_need_beta


def appended_to(before: Plan) -> Plan:
    """The plan with an update that makes up the difference, as far as the API takes it at this point."""
    due, held_back = _due(before)
    sendable = placement.sendable(before.history, due) if due else due
    messages, deferred = _with_tool_changes(before, sendable)
    if messages and messages[-1].kind == Kind.TOOLS and not placement.sendable(before.history, messages[-1:]):
        messages, deferred, held_back = sendable, {}, True
    waiting = held_back or len(sendable) < len(due)

    added = _update(before, messages, deferred)
    if not added:
        return replace(before, waiting=waiting) if waiting else before
    # A message with a target is a changing part, or restates the prompt after a summary.
    edits_prompt = any(item.kind == Kind.PROMPT and item.content and not item.target for item in messages)
    start = before.update  # which is empty unless this is a fresh start
    return replace(
        before,
        update=replace(start, deferred=deferred, messages=start.messages + added.messages) if start else added,
        delivered=before.delivered.after(added),
        changes=[*dict.fromkeys(_reported_as(before, messages)), *_tool_changes_in(messages)],
        waiting=waiting,
        tool_step_change=bool(before.past and before.history.turns[-1].results and edits_prompt),
    )


def _due(before: Plan) -> tuple[list[Appended], bool]:
    """The messages for all but the tools, and whether a change of text is being held back."""
    history, delivered, review = before.history, before.delivered, before.concessions.review
    for_texts, held_back = texts.difference(before)
    earlier = delivered if before.past else review.before
    lasting, passing = system_messages.sorted_by_life(history, before.desired, earlier, review.removals)
    own = system_messages.difference(history, delivered.app_messages, lasting, passing)
    efforts, _ = effort.difference(history, delivered, before.desired, before.caps)
    due = [*for_texts, *own, *efforts, *passing]
    return [message for message in due if not (message.is_turn_scoped and before.is_in_view(message))], held_back


def _update(before: Plan, messages: list[Appended], deferred: dict[str, Json | None]) -> Update:
    blocks = tool_changes(block for message in messages for block in as_blocks(message.content))
    definitions = [*(block["tool"].get("definition", {}) for block in blocks), *filter(None, deferred.values())]
    removals = before.concessions.review.removals
    return Update(
        deferred=deferred,
        messages=tuple(sorted(messages, key=lambda item: item.is_turn_scoped)),  # a cache entry ends before those
        betas=betas_for(definitions, before.desired),
        effort=effort.difference(before.history, before.delivered, before.desired, before.caps)[1],
        removals={} if removals == before.delivered.removals else removals,
    )


def _with_tool_changes(before: Plan, messages: list[Appended]) -> tuple[list[Appended], dict[str, Json | None]]:
    """The messages with ours for the tools, and the edits to deferred entries. The application's own changes count."""
    history, desired, toolbox = before.history, before.desired.toolbox, before.delivered.toolbox
    own = tool_changes(b for item in messages if item.kind == Kind.APP_MESSAGE for b in as_blocks(item.content))
    deferred = tools.declarations_for(own, toolbox, desired)
    if own:
        toolbox, messages = toolbox.declaring(deferred), list(messages)
        for index, message in enumerate(messages):
            if message.kind == Kind.APP_MESSAGE:
                content, toolbox = tools.effective(as_blocks(message.content), toolbox)
                messages[index] = message._replace(content=content)
    unusual = reversed(history.unusual_on_wire(before.first_update.base or {}).items())
    found = {name: at for at, turn in unusual if at >= history.threshold_summary_at for name in turn.found_tools}
    bound_up_to = max(before.thinking.sent, default=-1) if found else -1
    just_found = [name for name, at in found.items() if at > bound_up_to]
    summarised, compacts = before.delivered.summarised != Summarised(), before.desired.options.compaction is not None
    context = tools.Context(before.caps, found, just_found, history, summarised, compacts)
    more, blocks = tools.difference(toolbox, desired, context)
    return [*messages, Appended(history.end, Kind.TOOLS, blocks)] if blocks else messages, deferred | more


def betas_for(definitions: list[Json], desired: Desired) -> tuple[str, ...]:
    return tuple(desired.params.get("betas", ())) if any(map(may_need_beta, definitions)) else ()


def _reported_as(before: Plan, messages: list[Appended]) -> list[str]:
    """A changing part that is the same as in the last request is no change."""
    said = [item for item in messages if item.kind != Kind.TOOLS and (item.content or item.kind == Kind.EFFORT)]
    new = [item for item in said if item.kind not in TEXTS or item.target not in before.delivered.repeats]
    return ["system_message" if item.kind == Kind.APP_MESSAGE else item.kind.value for item in new]


def _tool_changes_in(messages: list[Appended]) -> list[str]:
    blocks = [block for item in messages if item.kind == Kind.TOOLS for block in as_blocks(item.content)]
    return ["tool_added" if block["type"] == "tool_addition" else "tool_removed" for block in blocks]
