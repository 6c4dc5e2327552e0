"""The messages that take Claude from what has been delivered to what is desired."""

from dataclasses import replace

from ..api.blocks import tool_changes
from ..api.capabilities import Capabilities
from ..api.content import Json, as_blocks
from ..history.history import History
from ..prompt.text import Text
from ..records.record import TEXTS, Appended, Kind, Update
from . import effort, placement, system_messages, texts, tools
from .concessions import Review
from .delivered import Summarised
from .desired import Desired
from .plan import Plan
from .toolbox import may_need_beta


def targets(
    history: History, desired: Desired, caps: Capabilities, review: Review, *, is_fresh: bool
) -> dict[Kind, Text]:
    """The desired prompt and memory, with their changing parts if those can be sent."""
    possible = (
        desired.can_clear and any(review.changing.values()) and (not is_fresh or placement.ending(history) == "open")
    )
    # A model that may ignore a message after each tool result can't be given its passages that way.
    possible = possible and (caps.heeds_tool_step_messages or not history.called_tools)
    user_only = any(turn.memory == "user_only" for turn in history.prompt)
    changing = {
        kind: spans for kind, spans in review.changing.items() if possible and not (user_only and kind == Kind.MEMORY)
    }
    return {kind: Text.of(desired.texts[kind], changing.get(kind, ())) for kind in TEXTS}


def appended_to(before: Plan) -> Plan:
    history, desired, delivered, review = before.history, before.desired, before.delivered, before.concessions.review
    lasting, passing, held_back = _for_texts(before)
    earlier = delivered if before.past else review.before
    was_removed = Kind.APP_MESSAGE in review.removals
    staying, for_now = system_messages.sorted_by_life(history, desired, earlier, was_removed=was_removed)
    lasting += system_messages.difference(history, delivered.app_messages, staying)
    efforts, request_effort = effort.difference(history, delivered, desired, before.caps)
    # Within a paused turn, the turn-scoped messages that it began with are still in view.
    in_view = {id_ for id_, repeat in delivered.repeats.items() if repeat.last > history.last_user_turn}
    in_view = in_view if placement.ending(history) != "open" else set()
    due = [item for item in (*lasting, *efforts, *passing, *for_now) if not item.target or item.target not in in_view]
    sendable = placement.sendable(history, due) if due else due
    waiting = held_back or len(sendable) < len(due)

    messages, deferred = _with_tool_changes(before, sendable)
    if messages and messages[-1].kind == Kind.TOOLS and not placement.sendable(history, messages[-1:]):
        messages, deferred, waiting = sendable, {}, True
    messages.sort(key=lambda message: message.is_turn_scoped)  # last, because a cache entry ends before them
    blocks = tool_changes(block for message in messages for block in as_blocks(message.content))
    definitions = [*(block["tool"].get("definition", {}) for block in blocks), *filter(None, deferred.values())]
    removals = review.removals if review.removals != delivered.removals else {}
    added = Update(None, deferred, tuple(messages), betas_for(definitions, desired), request_effort, removals)
    if not added:
        return replace(before, waiting=waiting) if waiting else before
    start, after = before.update, delivered.after(added, before.summarised)
    says_prompt = (
        any(item.kind == Kind.PROMPT and item.content for item in lasting) and Kind.PROMPT not in delivered.swallowed
    )
    return replace(
        before,
        update=replace(start, deferred=deferred, messages=start.messages + added.messages) if start else added,
        delivered=after,
        changes=[*dict.fromkeys(_reported_as(before, messages)), *_tool_changes_in(messages)],
        waiting=waiting,
        tool_step_change=bool(before.past and says_prompt and history.turns[-1].results),
    )


def _for_texts(before: Plan) -> tuple[list[Appended], list[Appended], bool]:
    """For the prompt and the memory: the messages that stay, those for this request, and whether a change waits."""
    history, delivered, review = before.history, before.delivered, before.concessions.review
    lasting, passing, held_back = [], [], False
    for kind, target in targets(history, before.desired, before.caps, review, is_fresh=not before.past).items():
        changing = texts.changing_message(kind, delivered, target, history)
        is_open = placement.ending(history) == "open"
        if (
            changing
            and is_open
            and not before.desired.options.passages
            and texts.has_settled(changing, delivered, history)
        ):
            target = Text(target.whole)
            changing = texts.changing_message(kind, delivered, target, history)
        if not is_open and (target.parts or delivered.texts[kind].parts):  # the two messages only go together
            held_back |= target != delivered.texts[kind]
            continue
        message, only_time = texts.lasting_message(kind, delivered, target, history, review.compared)
        if message and only_time and not before.caps.heeds_tool_step_messages and history.turns[-1].results:
            held_back, message = held_back or bool(message.content), None
        lasting += [message] if message else []
        passing += [changing] if changing else []
    return lasting, passing, held_back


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
    compacts = before.desired.options.compaction is not None
    context = tools.Context(before.caps, found, just_found, history, before.summarised != Summarised(), compacts)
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
