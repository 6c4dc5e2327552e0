"""The tools on offer: `tools`, then each addition and removal in turn.

A tool is *declared* if it is in `tools`, and *inline* if a `tool_addition` block defines it. Both kinds are *defined*.
It is *offered* while Claude can call it. Its *key* is its name, or "mcp:<server>" for an MCP toolset.
"""

import re
from typing import Any

from ..api import betas
from ..api.blocks import TOOL_CHANGES, Json, named_tools, sorted_json, without
from ..api.errors import ApiError, expect, extra_input, unknown_tag
from .request import Request

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_OLD_DRAFT = re.compile(r'"items":\[\{|"(required|exclusiveM..imum)":(true|false)')
_MAX_TOOLS = 10_000
_MAX_BYTES = 4_194_304
_MAX_STRICT = 20


def key_of(tool: Json) -> str:
    if tool.get("type") == "mcp_toolset":
        return f"mcp:{tool.get('mcp_server_name')}"
    return str(tool.get("name") or tool.get("type"))


def referenced_key(reference: Json) -> str:
    """The key of the tool or toolset that a tool change names."""
    if reference.get("type") == "tool_definition":
        return key_of(reference["definition"])
    if reference.get("type") == "tool_reference":
        return str(reference.get("name"))
    return f"mcp:{reference.get('server_name')}"


def is_deferred(tool: Json) -> bool:
    return bool(tool.get("defer_loading") or (tool.get("default_config") or {}).get("defer_loading"))


def _kind(tool: Json) -> str:
    return re.sub(r"_\d{8}$", "", tool.get("type") or "custom")


def _definition_only(tool: Json) -> Json:
    return without(tool, "cache_control", "defer_loading")


def _check_schema(schema: Json, path: str) -> None:
    if schema.get("type") != "object":
        raise ApiError(f"{path}.type: Input should be 'object'")
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        raise ApiError(f"{path}: input_schema does not support oneOf, allOf, or anyOf at the top level")
    if not all(map(_KEY.fullmatch, schema.get("properties") or ())):
        raise ApiError(f"{path}.properties: Property keys should match pattern '^{_KEY.pattern}$'")
    if _OLD_DRAFT.search(sorted_json(schema)):
        raise ApiError(f"{path}: JSON schema is invalid. It must match JSON Schema draft 2020-12")


class Toolbox:
    """Building one checks every rule about tools."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._servers = self._read_servers()
        self.declared: dict[str, Json] = {}
        for n, tool in enumerate(request.tools):
            self._check_definition(tool, f"tools.{n}")
            if key_of(tool) in self.declared:
                raise ApiError("tools: Tool names must be unique.")
            self.declared[key_of(tool)] = tool
        self._offered = {key: None for key, tool in self.declared.items() if not is_deferred(tool)}  # an ordered set
        self._at_start = set(self._offered)
        self.defined = dict(self.declared)
        self._removed: set[str] = set()
        self._found_by_search: dict[str, None] = {}
        self._mcp_overrides: dict[tuple[str, str], bool] = {}  # whether one tool of a toolset is enabled
        self._inline_sizes: dict[str, int] = {}
        self._inline_bytes = 0
        self._has_addition = self._has_inline = False
        self._apply_messages()
        self._check_result()

    @property
    def first_tool_is_inline(self) -> bool:
        return self._has_inline and not self._at_start

    def on_offer(self) -> dict[str, Json]:
        keys = [*self._offered, *(key for key in self._found_by_search if key not in self._removed)]
        tools = {key: _definition_only(self.defined[key]) for key in keys}
        for (key, name), enabled in self._mcp_overrides.items():
            if enabled or key in tools:
                toolset = tools.get(key) or {
                    **_definition_only(self.defined[key]),
                    "default_config": {"enabled": False},
                }
                tools[key] = {**toolset, "configs": {**(toolset.get("configs") or {}), name: {"enabled": enabled}}}
        return tools

    def changes(self) -> list[Json]:
        """How the tools on offer now differ from the `tools` array, as change blocks."""

        def reference(key: str) -> Json:
            if key.startswith("mcp:"):
                return {"type": "mcp_toolset_reference", "server_name": key[4:]}
            return {"type": "tool_reference", "name": key}

        removed = [key for key in self.declared if key in self._at_start and key not in self._offered]
        changes = [{"type": "tool_removal", "tool": reference(key)} for key in removed]
        for key in self._offered:
            definition = _definition_only(self.defined[key])
            if key not in self.declared or definition != _definition_only(self.declared[key]):
                changes.append({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}})
            elif key not in self._at_start:
                changes.append({"type": "tool_addition", "tool": reference(key)})
        for (key, name), enabled in self._mcp_overrides.items():
            if key in self._offered or key in self.declared:
                tool = {"type": "mcp_tool_reference", "server_name": key[4:], "name": name}
                changes.append({"type": "tool_addition" if enabled else "tool_removal", "tool": tool})
        return changes

    def unpinned_servers(self) -> list[str]:
        """The MCP servers that the API has to ask for their tools."""
        toolsets = [tool for key, tool in self.defined.items() if key.startswith("mcp:") and tool.get("tools") is None]
        return [tool["mcp_server_name"] for tool in toolsets if tool["mcp_server_name"] not in self._request.pins]

    def _read_servers(self) -> list[str]:
        names = []
        for n, server in enumerate(self._request.body.get("mcp_servers") or []):
            expect(server, dict, f"mcp_servers.{n}")
            expect(server.get("name"), str, f"mcp_servers.{n}.name")
            if server["name"] in names:
                raise ApiError(f"mcp_servers.{n}: MCP server names must be unique")
            names.append(server["name"])
        return names

    def _check_definition(self, tool: Any, path: str) -> None:
        expect(tool, dict, path)
        kind, sent = tool.get("type") or "custom", self._request.betas
        if kind == "custom":
            expect(tool.get("name"), str, f"{path}.custom.name")
            expect(tool.get("input_schema"), dict, f"{path}.custom.input_schema")
            if not _NAME.fullmatch(tool["name"]):
                raise ApiError(f"{path}.custom.name: String should match pattern '^{_NAME.pattern}$'")
            expect(tool.get("description", ""), str, f"{path}.custom.description")
            _check_schema(tool["input_schema"], f"{path}.custom.input_schema")
        elif (kind in betas.FOR_TOOL and betas.FOR_TOOL[kind] not in sent) or (
            kind == "mcp_toolset" and not betas.MCP_TOOLSETS & sent
        ):
            raise unknown_tag(path, kind, "'custom', 'bash_20250124', 'web_search_20250305'")
        elif kind == "mcp_toolset":
            if tool.get("mcp_server_name") not in self._servers:
                raise ApiError(
                    f"{path}: MCP server '{tool.get('mcp_server_name')}' is not defined in `mcp_servers`",
                    code="tool_reference_unresolved",
                )
            if tool.get("tools") is not None and not betas.MCP_LISTING & sent:
                raise extra_input(f"{path}.mcp_toolset.tools")
        if tool.get("defer_loading") and tool.get("cache_control"):
            raise ApiError(f"{path}: a tool cannot have both defer_loading=true and cache_control")

    def _apply_messages(self) -> None:
        for message in self._request.active:
            for path, block in message.located:
                kind = block["type"]
                if kind in TOOL_CHANGES:
                    self._change(block, path)
                elif kind == "compaction":
                    for change in block.get("tool_changes") or []:
                        self._change(change, path)
                elif kind == "mcp_tool_listing" and block["mcp_server_name"] not in self._servers:
                    raise self._unresolved(path, f"mcp:{block['mcp_server_name']}")
                for name in named_tools(block):
                    if name in self.defined:
                        self._found_by_search[name] = None
                    elif not self._servers:
                        raise ApiError(f"{path}: Tool reference '{name}' not found in available tools")

    def _unresolved(self, path: str, key: str) -> ApiError:
        what = f"MCP server '{key[4:]}'" if key.startswith("mcp:") else f"tool '{key}'"
        code = "tool_reference_unresolved" if self._request.platform.error_codes else None
        return ApiError(f"{path}: {what} is not defined at this position", code=code)

    def _change(self, block: Json, path: str) -> None:
        tool, adding = block["tool"], block["type"] == "tool_addition"
        self._has_addition |= adding
        tags = ["tool_reference", "mcp_tool_reference", "mcp_toolset_reference"]
        if adding and betas.INLINE_TOOLS in self._request.betas:
            tags.append("tool_definition")
        if tool.get("type") not in tags:
            raise unknown_tag(f"{path}.{block['type']}.tool", tool.get("type"), ", ".join(f"'{tag}'" for tag in tags))
        if tool["type"] == "tool_definition":
            self._define(block, f"{path}.tool_addition.tool.definition")
        key = referenced_key(tool)
        if key not in self.defined:
            raise self._unresolved(path, key)
        if tool["type"] == "mcp_tool_reference":
            listed = self._request.mcp_list(key[4:], self.defined[key])
            if listed and all(entry["name"] != tool.get("name") for entry in listed):
                raise self._unresolved(path, str(tool.get("name")))
            self._mcp_overrides[key, tool["name"]] = adding
            return
        # Anthropic documents only a repeated definition as harmless, so adding by reference or removing twice is a 400.
        if tool["type"] != "tool_definition" and key in (self._offered if adding else self._removed):
            raise ApiError(f"{path}: tool '{key}' is already {'available' if adding else 'removed'} at this position")
        self._mcp_overrides = {pair: enabled for pair, enabled in self._mcp_overrides.items() if pair[0] != key}
        if not adding:
            self._offered.pop(key, None)
            self._removed.add(key)
            self._inline_bytes -= self._inline_sizes.pop(key, 0)
            return
        self._removed.discard(key)
        if tool["type"] == "tool_definition" and is_deferred(tool["definition"]):
            self._offered.pop(key, None)
        else:
            self._offered[key] = None

    def _define(self, block: Json, path: str) -> None:
        tool = block["tool"].get("definition")
        self._check_definition(tool, path)
        key, kind = key_of(tool), _kind(tool)
        unsupported_toolset = kind == "mcp_toolset" and not self._request.platform.inline_mcp
        if kind.startswith(("computer", "browser")) or unsupported_toolset:
            raise ApiError(
                f"{path}: a `{kind}` tool cannot be defined here; declare it in `tools` and add it by reference"
            )
        if block.get("cache_control") and (tool.get("cache_control") or tool.get("defer_loading")):
            raise ApiError(f"{path}: cache_control goes on the block or on its definition, and not on a deferred one")
        if key in self._offered and _kind(self.defined[key]) != kind:
            raise ApiError(f"{path}: the name '{key}' belongs to a tool of another kind", code="tool_name_conflict")
        self.defined[key] = tool
        self._has_inline = True
        size = len(sorted_json(tool).encode("utf-8", "surrogatepass"))
        self._inline_bytes += size - self._inline_sizes.get(key, 0)
        self._inline_sizes[key] = size
        if len(self._inline_sizes) > _MAX_TOOLS or self._inline_bytes > _MAX_BYTES:
            raise ApiError(f"{path}: too many tools are available", code="available_tools_limit_exceeded")

    def _check_result(self) -> None:
        request = self._request
        if self.declared and not self._at_start and not (self._has_addition and betas.INLINE_TOOLS in request.betas):
            raise ApiError("At least one tool must have defer_loading=false. All tools cannot be deferred.")
        if len(self.declared) - len(self._at_start) > _MAX_TOOLS:
            raise ApiError("tools: too many deferred tools", code="available_tools_limit_exceeded")
        if sum(bool(self.defined[key].get("strict")) for key in {*self.declared, *self._offered}) > _MAX_STRICT:
            raise ApiError(f"tools: Too many strict tools. The maximum is {_MAX_STRICT}.")
        if betas.MCP_TOOLSETS & request.betas:
            for server in self._servers:
                if f"mcp:{server}" not in self.defined:
                    raise ApiError(f"mcp_servers: MCP server '{server}' is not referenced by any `mcp_toolset`")
        statuses = any("status" in b for m in request.messages for b in m.blocks if b["type"] == "tool_result")
        if request.kind == "batch" and (statuses or _kind(self.declared.get("wait", {})) == "wait"):
            raise ApiError("Async tools are not supported in a batch.")
        for path, call in request.async_calls.values():
            if _kind(self.declared.get("wait", {})) != "wait":
                raise ApiError(f"{path}: a running result needs the `wait_20261101` tool in `tools`")
            if "input_schema" not in self.defined.get(call["name"], {}):
                raise ApiError(f"{path}: a result can be running only for a custom tool that the request defines")
            if request.compacts:
                raise ApiError("compaction: cannot be combined with running or late tool results")
        name = request.tool_choice.get("name")
        if request.tool_choice["type"] == "tool" and name in self._removed:
            raise ApiError(
                f"tool_choice: forced tool '{name}' is absent from the final available-tool set "
                "(a tool_removal block removed it without a later add-back)"
            )
        if request.tool_choice["type"] == "tool" and name not in self.defined:
            raise ApiError(f"tool_choice: Tool '{name}' not found in provided tools")
        if request.tool_choice["type"] == "any" and not self.on_offer():
            raise ApiError("tool_choice: `any` may only be specified while providing tools")
