"""Which tools are on offer after a `tools` array and some tool changes. Order never matters."""

import json
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..api.blocks import tool_changes
from ..api.content import SURROGATE, Json, unmarked, without
from ..api.params import tool_type
from ..api.sizes import estimate_tokens
from ..repairs.tools import sendable

MCP = "mcp:"
"""Starts the key of an MCP server's toolset. Any other tool's key is its name."""


def key_of(tool: Json) -> str:
    """Of a definition, or of a reference to one."""
    if "mcp_server_name" in tool or tool.get("type") == "mcp_toolset_reference":
        return f"{MCP}{tool.get('mcp_server_name') or tool['server_name']}"
    if tool.get("type") == "mcp_tool_reference":
        return f"{MCP}{tool['server_name']}/{tool['name']}"
    return str(tool.get("name") or tool.get("type"))


def definition_of(entry: Json) -> Json:
    return without(entry, "cache_control", "defer_loading") if "defer_loading" in entry else unmarked(entry)


def may_need_beta(tool: Json) -> bool:
    return tool_type(tool) != "custom" or "input_examples" in tool


@dataclass(frozen=True)
class Toolbox:
    declared: Mapping[str, Json] = field(default_factory=dict)
    """The entries of `tools`."""
    offered: Mapping[str, Json] = field(default_factory=dict)
    removed: frozenset[str] = frozenset()
    named: frozenset[str] = frozenset()
    """By any tool change."""
    by_value: Mapping[str, Json | None] = field(default_factory=dict)
    """Those that a tool change has defined. None if the name has had several definitions."""

    @classmethod
    def of(cls, tools: Iterable[Json]) -> "Toolbox":
        declared = {key_of(tool): unmarked(tool) for tool in tools}
        return cls(declared, {key: definition_of(t) for key, t in declared.items() if not t.get("defer_loading")})

    @property
    def can_wait(self) -> bool:
        """Calls can run on after a first result only if `tools` has the API's own tool for waiting."""
        return tool_type(self.declared.get("wait", {})).startswith("wait_")

    def declaring(self, entries: Mapping[str, Json | None]) -> "Toolbox":
        """With these entries of `tools` added, replaced or, for None, deleted."""
        if not entries:
            return self
        return replace(self, declared={key: tool for key, tool in {**self.declared, **entries}.items() if tool})

    def after(self, blocks: Iterable[Json]) -> "Toolbox":
        if not (changes := tool_changes(blocks)):
            return self
        offered, by_value, removed, named = dict(self.offered), dict(self.by_value), {*self.removed}, {*self.named}
        meaning = replace(self, by_value=by_value).meaning
        for block in changes:
            tool = block["tool"]
            named.add(key := key_of(tool.get("definition", tool)))
            if block["type"] == "tool_removal":
                offered.pop(key, None)
                removed.add(key)
                continue
            removed.discard(key)
            if "definition" in tool:
                new = offered[key] = definition_of(tool["definition"])
                known = key in by_value or key in self.declared
                by_value[key] = new if not known or meaning(key) == new else None
            elif key not in offered and (known_as := meaning(key)):
                offered[key] = known_as
        return Toolbox(self.declared, offered, frozenset(removed), frozenset(named), by_value)

    def meaning(self, key: str) -> Json | None:
        """What a reference to this name offers, if that is beyond doubt."""
        return self.by_value[key] if key in self.by_value else definition_of(self.declared.get(key, {})) or None

    def on_offer(self, found: Collection[str]) -> dict[str, Json]:
        """With the deferred tools that a search has `found`."""
        loaded = {key: definition_of(self.declared[key]) for key in found if key in self.declared}
        return {**{key: tool for key, tool in loaded.items() if key not in self.removed}, **self.offered}

    def flattened(self) -> list[Json]:
        """One `tools` array with the same effect, for an endpoint without tool changes."""
        deferred = {key: tool for key, tool in self.declared.items() if key not in self.removed}
        return list({**deferred, **self.offered}.values())


class Tools(NamedTuple):
    entries: list[Json]  # as they will read when they come back from a record
    toolbox: Toolbox
    tokens: int
    repairs: tuple[str, ...]


def read_tools(tools: list[Json], *refused: str) -> Tools:
    """`refused` are the names of those whose schema the API has refused."""
    dumped = SURROGATE.sub("?", json.dumps(tools, default=_plain, ensure_ascii=False))
    given: list[Json] = json.loads(dumped, parse_constant=lambda _: None)  # a record stores NaN and infinity as null
    if not all(isinstance(tool, dict) for tool in given):
        raise TypeError("Each entry of tools must be a tool definition (a dict).")
    made = [sendable(tool, refused) for tool in given]
    by_key: dict[str, Json] = {}
    for tool, _ in made:
        if unmarked(by_key.setdefault(key_of(tool), tool)) != unmarked(tool):  # Claude could read one and run the other
            raise ValueError(f"Tool names must be unique, but {key_of(tool)!r} is given more than once.")
    entries, repairs = list(by_key.values()), {name for _, names in made for name in names}
    repairs |= {"duplicate_tool"} if len(entries) < len(made) else set()
    return Tools(entries, Toolbox.of(entries), estimate_tokens(entries), tuple(sorted(repairs)))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping | Set):
        return dict(value) if isinstance(value, Mapping) else sorted(value, key=repr)
    if hasattr(value, "isoformat"):  # a date, which the SDK would send like this too
        return value.isoformat()
    raise TypeError(f"A tool definition holds a {type(value).__name__}, which can't be sent as JSON.")
