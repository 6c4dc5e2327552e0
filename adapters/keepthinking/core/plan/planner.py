"""Chooses how the application's current wishes reach Claude: appended to the stored base, or as a fresh start."""

from dataclasses import replace

from ..api import features
from ..api.blocks import listed_servers
from ..api.capabilities import Capabilities
from ..api.content import Json
from ..api.params import effort_of, thinking_if_on
from ..history.history import History
from ..history.thinking import is_bound
from ..records.digests import name_of
from ..records.record import NO_UPDATE, Flag, Update
from ..report import Cause
from . import difference, placement, system_messages, texts, tools
from .concessions import Concessions
from .delivered import Caches, recall, replay, summarised_in
from .desired import Desired
from .plan import Plan
from .toolbox import MCP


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
    history, protects = concessions.thinking.history, concessions.thinking.needs_protection
    # A model that doesn't bind thinking can't read the bound blocks, which stay valid for one that can.
    if history.updates and protects and not concessions.restarted and caps.prefix_check:
        delivered = recall(history, desired, caps, caches)
        before = Plan(desired, caps, concessions, history.updates, NO_UPDATE, delivered)
        outcome = _continued(before, before_compaction=before_compaction, counting_only=counting_only)
        if isinstance(outcome, Plan):
            return outcome
        concessions = concessions.restart(outcome)
    made = _fresh(desired, caps, concessions, caches)
    last = next((reply.record for reply in reversed(made.thinking.read) if is_bound(reply)), None)
    if caps.prefix_check and last and last.unstored and last.unstored != start_id(made, last.position):
        cause = Cause.RESTART if desired.options.on_prompt_change == "restart" else Cause.PROMPT_NOT_STORED
        return replace(made, concessions=concessions.restart(cause))
    return made


def start_id(fresh: Plan, until: int) -> str:
    """Names what a fresh start puts on the wire up to a position."""
    return name_of([fresh.update.base_id, [item.dump() for item in fresh.update.messages if item.position <= until]])


def _continued(before: Plan, *, before_compaction: bool, counting_only: bool) -> Plan | Cause:
    """The plan that keeps the stored base, or why there is none."""
    history, caps = before.history, before.caps
    listed = {MCP + server["name"] for server in before.desired.params.get("mcp_servers") or ()}
    if before.delivered.servers - listed:
        return Cause.MCP_SERVER_REMOVED
    try:
        made = difference.appended_to(before)
    except tools.CannotChange:
        return Cause.UNSUPPORTED_CHANGE
    never_sendable = made.waiting and placement.ending(history) == "closed" and not counting_only
    if before.delivered.adds_twice or never_sendable or not all(map(caps.has, made.delivered.features)):
        return Cause.UNSUPPORTED_CHANGE
    if features.MESSAGE_EFFORT in made.delivered.features and not thinking_if_on(before.desired.params):
        return Cause.UNSUPPORTED_CHANGE
    changed_last_step = history.latest_in_place and Flag.TOOL_STEP_CHANGE in history.latest_in_place.flags
    if made.tool_step_change and changed_last_step and not caps.heeds_tool_step_messages:
        return Cause.TOOL_STEP_CHANGES
    return Cause.SUPERSEDED_LIMIT if made.too_much_superseded and not before_compaction else made


def _fresh(desired: Desired, caps: Capabilities, concessions: Concessions, caches: Caches) -> Plan:
    history, review = concessions.thinking.history, concessions.review
    targets = texts.targets(history, desired, caps, review, is_fresh=True)
    own, _ = system_messages.sorted_by_life(history, desired, review.before, review.removals)
    start = Update(
        desired.base(targets) | _undefined_mentions(history, desired, caps),
        messages=tuple(item for item in own if item.position < history.end or placement.sendable(history, [item])),
        betas=difference.betas_for(desired.tools, desired),
        effort=effort_of(desired.params),
        removals=review.removals,
    )
    delivered = replay([start], summarised_in(history, start, desired, caps), caches)
    return difference.appended_to(Plan(desired, caps, concessions, (), start, delivered))


def _undefined_mentions(history: History, desired: Desired, caps: Capabilities) -> Json:
    """The tools and servers that the history mentions and a fresh start doesn't define. The API refuses those."""
    turns, known = history.unusual_on_wire({}).values(), {*desired.toolbox.declared, *desired.toolbox.offered}
    names = {name for turn in turns for name in turn.found_tools if name not in known}
    listed = {name for turn in turns for name in listed_servers(turn.blocks)}
    servers = {name for name in listed if MCP + name not in known or not caps.mcp_listing}
    if any(key.startswith(MCP) for key in known):  # any name may be that of a server's tool
        names.clear()
    return {"gone": [history.end, sorted(names), sorted(servers)]} if names or servers else {}
