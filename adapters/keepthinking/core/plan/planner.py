"""Chooses how the application's current wishes reach Claude: appended to the stored base, or as a fresh start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ..api.blocks import listed_servers, tool_changes
from ..api.capabilities import Capabilities
from ..api.content import Json, as_blocks
from ..api.params import takes_signed_summary
from ..caches import Cache, Converter
from ..history.history import History, PastUpdate
from ..history.thinking import Thinking
from ..records.record import NO_UPDATE, Appended, Flag, Kind, Position, Update
from ..report import Cause
from . import placement, prompt, system_messages, tools
from .concessions import Concessions
from .delivered import Delivered, Summarised, recall, replay
from .desired import Desired
from .toolbox import MCP, Tools, may_need_beta

SUPERSEDED_LIMIT = 32_000


class Caches(Protocol):
    tools: Converter[Tools]
    delivered: Cache[Delivered]


@dataclass(frozen=True)
class Plan:
    desired: Desired
    caps: Capabilities
    concessions: Concessions
    """Those that it was made from, with what its restart gives up."""
    past: Sequence[PastUpdate]
    """The updates of earlier calls that are on the wire. A fresh start has none."""
    update: Update
    delivered: Delivered
    """With `update`."""
    summarised: Summarised
    restart: Cause | None = None
    changes: Sequence[str] = ()
    """As in `Report`."""
    waiting: bool = False
    """Some changes have no legal place yet."""
    tool_step_change: bool = False

    @property
    def thinking(self) -> Thinking:
        return self.concessions.thinking

    @property
    def history(self) -> History:
        return self.thinking.history

    @property
    def first_update(self) -> Update:
        """The one that holds the base."""
        return self.past[0].update if self.past else self.update

    @property
    def too_much_superseded(self) -> bool:
        return self.delivered.tokens - self.desired.tokens(self.history) > SUPERSEDED_LIMIT

    def appended(self) -> dict[Position, list[Appended]]:
        by_position: dict[Position, list[Appended]] = {}
        for update in [*(item.update for item in self.past), self.update]:
            for message in update.messages:
                by_position.setdefault(message.position, []).append(message)
        return by_position


def plan(
    desired: Desired,
    caps: Capabilities,
    concessions: Concessions,
    caches: Caches,
    *,
    before_compaction: bool = False,
    counting_only: bool = False,
) -> Plan:
    """`before_compaction`, superseded text may pass its limit. `counting_only`, a change may wait for a place."""
    history, restart = concessions.thinking.history, None
    if history.updates and not concessions.restarted and concessions.thinking.needs_protection:
        summarised = _summarised(history, history.updates[0].update, desired, caps)
        before = recall(history.updates, summarised, caches.tools, caches.delivered)
        continued = Plan(desired, caps, concessions, history.updates, NO_UPDATE, before, summarised)
        if _restart_is_asked_for(continued):
            restart = Cause.RESTART
        elif caps.prefix_check:  # any other model can't read the bound thinking, which stays valid for one that can
            outcome = _continued(continued, before_compaction=before_compaction, counting_only=counting_only)
            if isinstance(outcome, Plan):
                return outcome
            restart = outcome
    if restart:
        concessions = concessions.restart(restart, unbound_too=restart == Cause.RESTART and caps.prefix_check)
    return replace(_fresh(desired, caps, concessions, caches), restart=restart)


def _restart_is_asked_for(before: Plan) -> bool:
    desired, delivered = before.desired, before.delivered
    return desired.options.on_prompt_change == "restart" and (
        delivered.prompt != desired.prompt
        or system_messages.any_withdrawn(delivered.app_messages, desired.app_messages)
    )


def _continued(before: Plan, *, before_compaction: bool, counting_only: bool) -> Plan | Cause:
    """The plan that keeps the stored base, or why there is none."""
    history, caps = before.history, before.caps
    listed = {MCP + server["name"] for server in before.desired.params.get("mcp_servers") or ()}
    if before.delivered.servers - listed:
        return Cause.MCP_SERVER_REMOVED
    try:
        made = _with_difference(before)
    except tools.CannotChange:
        return Cause.UNSUPPORTED_CHANGE
    never_sendable = made.waiting and placement.ending(history) == "closed" and not counting_only
    if before.delivered.adds_twice or never_sendable or not all(map(caps.has, made.delivered.features)):
        return Cause.UNSUPPORTED_CHANGE
    changed_last_step = history.latest_in_place and Flag.TOOL_STEP_CHANGE in history.latest_in_place.flags
    if made.tool_step_change and changed_last_step and not caps.heeds_tool_step_messages:
        return Cause.TOOL_STEP_CHANGES
    return Cause.SUPERSEDED_LIMIT if made.too_much_superseded and not before_compaction else made


def _fresh(desired: Desired, caps: Capabilities, concessions: Concessions, caches: Caches) -> Plan:
    history = concessions.thinking.history
    base = desired.base() | _undefined_mentions(history, desired, caps)
    start = Update(base, messages=tuple(desired.stated(history)), betas=_betas_for(desired.tools, desired))
    summarised = _summarised(history, start, desired, caps)
    if summarised == Summarised() and desired.fits_in_base:
        delivered = Delivered(desired.prompt, desired.memory, desired.toolbox, desired.tokens(history))
        return Plan(desired, caps, concessions, (), start, delivered, summarised)
    # Behind a summary, the application's own system messages and the summary's tool changes need putting right.
    delivered = replay([start], summarised, caches.tools)
    return _with_difference(Plan(desired, caps, concessions, (), start, delivered, summarised))


def _summarised(history: History, start: Update, desired: Desired, caps: Capabilities) -> Summarised:
    summary, unread = history.summary, history.threshold_summary_at
    if summary is None:
        return Summarised(unread=unread)
    changes = summary.block.get("tool_changes") or ()
    # The tool changes in a summary lead on from the `tools` that it was made under, and from no others.
    fits = not changes or (caps.tool_changes == "value" and summary.base_id == start.base_id)
    if fits and summary.signed and caps.compaction and takes_signed_summary(desired.params):
        return Summarised(summary.cut, unread, changes, summary.id)
    return Summarised(summary.cut, unread)


def _undefined_mentions(history: History, desired: Desired, caps: Capabilities) -> Json:
    """The tools and servers that the history mentions and a fresh start doesn't define. The API refuses those."""
    turns, known = history.unusual_on_wire({}).values(), {*desired.toolbox.declared, *desired.toolbox.offered}
    names = {name for turn in turns for name in turn.found_tools if name not in known}
    listed = {name for turn in turns for name in listed_servers(turn.blocks)}
    servers = {name for name in listed if MCP + name not in known or not caps.mcp_listing}
    if any(key.startswith(MCP) for key in known):  # any name may be that of a server's tool
        names.clear()
    return {"gone": [history.end, sorted(names), sorted(servers)]} if names or servers else {}


def _with_difference(before: Plan) -> Plan:
    """Append the messages that take Claude from what has been delivered to what is desired."""
    history, desired, delivered, end = before.history, before.desired, before.delivered, before.history.end
    due: list[Appended] = []
    if delivered.prompt != desired.prompt:
        wording = prompt.AGAIN if delivered.edits_explained else prompt.INSTRUCTIONS
        due.append(Appended(end, Kind.PROMPT, prompt.describe(delivered.prompt, desired.prompt, wording)))
    if delivered.memory != desired.memory:
        due.append(Appended(end, Kind.MEMORY, prompt.describe(delivered.memory, desired.memory, prompt.DATA)))
    due += system_messages.difference(history, delivered.app_messages, desired.stated(history))
    sendable = placement.sendable(history, due) if due else due
    waiting = len(sendable) < len(due)

    messages, deferred = _with_tool_changes(before, sendable)
    if messages and messages[-1].kind == Kind.TOOLS and not placement.sendable(history, messages[-1:]):
        messages, deferred, waiting = sendable, {}, True
    if not messages and not deferred:
        return replace(before, waiting=waiting) if waiting else before

    blocks = tool_changes(block for message in messages for block in as_blocks(message.content))
    definitions = [*(block["tool"].get("definition", {}) for block in blocks), *filter(None, deferred.values())]
    added = Update(None, deferred, tuple(messages), _betas_for(definitions, desired))
    start = before.update
    return replace(
        before,
        update=replace(start, deferred=deferred, messages=start.messages + added.messages) if start else added,
        delivered=delivered.after(added, before.summarised),
        changes=[name for message in messages for name in _reported_as(message)],
        waiting=waiting,
        tool_step_change=delivered.prompt not in (None, desired.prompt) and bool(history.turns[-1].results),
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
    compacts = before.desired.options.compaction is not None
    context = tools.Context(before.caps, found, just_found, history, before.summarised != Summarised(), compacts)
    more, blocks = tools.difference(toolbox, desired, context)
    return [*messages, Appended(history.end, Kind.TOOLS, blocks)] if blocks else messages, deferred | more


def _betas_for(definitions: list[Json], desired: Desired) -> tuple[str, ...]:
    return tuple(desired.params.get("betas", ())) if any(map(may_need_beta, definitions)) else ()


def _reported_as(message: Appended) -> list[str]:
    if message.kind == Kind.TOOLS:
        return ["tool_added" if b["type"] == "tool_addition" else "tool_removed" for b in as_blocks(message.content)]
    return ["system_message" if message.kind == Kind.APP_MESSAGE else message.kind.value] * bool(message.content)
