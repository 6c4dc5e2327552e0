"""The tool changes that lead from the tools that Claude has to those that the application has bound now."""

from collections.abc import Collection
from typing import NamedTuple

from ..api.blocks import CHANGES
from ..api.capabilities import Capabilities
from ..api.content import Json
from ..api.params import tool_type
from ..history.history import History
from .toolbox import MCP, Toolbox, definition_of, key_of

_NEVER_BY_VALUE = ("computer_", "browser_")


class CannotChange(Exception):
    """The endpoint has no way to express this change behind existing thinking."""


class Context(NamedTuple):
    caps: Capabilities
    found: Collection[str]  # by tool searches
    just_found: Collection[str]  # of those, the ones that no thinking follows yet
    history: History
    summarised: bool  # a summary may have swallowed a mention of any tool
    will_summarise: bool  # a kept turn mustn't refer to a definition that a summary has swallowed


def difference(wire: Toolbox, desired: Toolbox, context: Context) -> tuple[dict[str, Json | None], list[Json]]:
    """The edits to deferred entries of `tools`, and the tool changes, that put exactly `desired` on offer."""
    if wire == desired:
        return {}, []
    caps, found, just_found, history, all_named, will_summarise = context
    have, want = wire.on_offer(found), desired.on_offer(found)

    def editable(key: str) -> bool:  # the prefix check ignores a deferred entry until something names it
        deferred = key not in wire.declared or (wire.declared[key].get("defer_loading") and not all_named)
        named = key in wire.named or (key in found and key not in just_found)
        return bool(deferred) and not named and key not in history.called_tools

    declared: dict[str, Json | None] = {}
    # A deferred tool that had to be offered outright (see below) stays so for as long as it is bound.
    loaded = [key for key in desired.declared if key in have and key not in want and key not in desired.removed]
    want |= {key: definition_of(desired.declared[key]) for key in loaded}
    removals = [key for key in have if key not in want]
    for key in wire.declared:
        if key not in desired.declared and key not in want and key not in have and key not in wire.removed:
            if editable(key):
                declared[key] = None
            else:
                removals.append(key)  # or a tool search could still find it
    for key, entry in desired.declared.items():
        if key in want or not entry.get("defer_loading"):
            continue
        if wire.declared.get(key) == entry and key not in wire.removed:
            continue
        if editable(key):
            declared[key] = entry
        elif key not in desired.removed:
            want[key] = definition_of(entry)  # it can't be made searchable again, so it is offered outright

    additions = []
    for key, tool in want.items():
        if have.get(key) == tool:
            continue
        if key in just_found and editable(key):  # the search result offers it, and needs it defined before
            declared[key] = {**tool, "defer_loading": True}
            continue
        if key in have and _kind(have[key]) != _kind(tool):
            removals.append(key)  # a name can't pass to another kind of tool while it is on offer
        if wire.meaning(key) == tool and (key in wire.declared or not will_summarise):
            additions.append(_reference(key))
        elif _goes_by_value(key, tool, caps):
            additions.append({"type": "tool_definition", "definition": tool})
        elif editable(key) and not key.startswith(MCP):
            declared[key] = {**tool, "defer_loading": True}
            additions.append(_reference(key))
        else:
            raise CannotChange

    blocks = [{"type": "tool_removal", "tool": _reference(key)} for key in removals]
    blocks += [{"type": "tool_addition", "tool": tool} for tool in additions]
    all_deferred = any(declared.values()) and all(tool.get("defer_loading") for tool in wire.declared.values())
    changed = [have.get(key) or wire.declared[key] for key in removals]
    changed += [tool for key, tool in want.items() if have.get(key) != tool]
    # No way to refer to a tool without a name is documented.
    nameless = any("name" not in tool and "mcp_server_name" not in tool for tool in changed)
    if nameless or (desired.can_wait and not wire.can_wait):  # only `tools` can hold the tool for waiting
        raise CannotChange
    if (blocks and caps.tool_changes == "none") or (all_deferred and caps.tool_changes != "value"):
        raise CannotChange
    return declared, blocks


def _goes_by_value(key: str, tool: Json, caps: Capabilities) -> bool:
    allowed = caps.mcp_listing if key.startswith(MCP) else not tool_type(tool).startswith(_NEVER_BY_VALUE)
    return allowed and caps.tool_changes == "value"


def _kind(tool: Json) -> str:
    """Its type without the date."""
    return tool_type(tool).rstrip("0123456789")


def _reference(key: str) -> Json:
    if key.startswith(MCP):
        return {"type": "mcp_toolset_reference", "server_name": key.removeprefix(MCP)}
    return {"type": "tool_reference", "name": key}


def declarations_for(blocks: list[Json], wire: Toolbox, desired: Toolbox) -> dict[str, Json | None]:
    """Deferred entries for the tools that the application's own changes refer to and the frozen `tools` lacks."""
    keys = [key_of(block["tool"]) for block in blocks if "definition" not in block["tool"]]
    missing = [key for key in keys if key in desired.declared and key not in wire.declared and key not in wire.named]
    return {key: {**desired.declared[key], "defer_loading": True} for key in missing}


def effective(blocks: list[Json], wire: Toolbox) -> tuple[list[Json], Toolbox]:
    """The blocks without the changes that change nothing, which the API may refuse, and the tools after them."""
    kept = []
    for block in blocks:
        before, wire = wire, wire.after([block])
        if block.get("type") in CHANGES and "/" not in (key := key_of(block["tool"])):  # one MCP tool isn't tracked
            unknown = block["type"] == "tool_removal" and key not in before.offered and key not in before.declared
            if unknown or (before.offered, before.removed) == (wire.offered, wire.removed):
                continue
        kept.append(block)
    return kept, wire
