"""The fingerprint of what comes before a thinking block: `system`, `tools` and the earlier content.

These leave it the same: reordering keys or tools, moving cache markers, the string form of a text block, padding or
blank text, writing 1 as 1.0, and editing a deferred tool that nothing has named. All else changes it.
"""

import json
import re
from typing import Any

from ..api.blocks import TOOL_CHANGES, Json, as_blocks, digest, named_tools, sorted_json, without
from .request import Request
from .signatures import SummarySignature
from .toolbox import Toolbox, referenced_key

_WHOLE_FLOAT = re.compile(r"\d(?:\.0|e\+\d+)[,\]}]")
_CHECKPOINTS = 8


def _number(source: str) -> float:
    value = float(source)
    return int(value) if value.is_integer() else value


def canonical(value: Any) -> str:
    encoded = sorted_json(value)
    return sorted_json(json.loads(encoded, parse_float=_number)) if _WHOLE_FLOAT.search(encoded) else encoded


def _is_ignored(block: Json) -> bool:
    kind = block.get("type")
    return (kind == "text" and not block["text"].strip()) or (kind == "compaction" and block.get("content") is None)


class Prefix:
    """A running fingerprint. After an on-demand compaction block it carries on from the summarised messages."""

    def __init__(self, request: Request, toolbox: Toolbox, summary: SummarySignature | None) -> None:
        self._request = request
        self._deferred = {key: tool for key, tool in toolbox.declared.items() if tool.get("defer_loading")}
        self.named_tools: set[str] = set()
        self.system = digest(canonical(self._blocks(request.body.get("system"))))
        loaded = {key: self._tool(tool) for key, tool in toolbox.declared.items() if key not in self._deferred}
        explicitly_empty = request.body.get("tools") == []
        first_is_inline = toolbox.first_tool_is_inline and "first_inline_tool" in request.settings.harsh
        self.tools = digest(canonical([loaded, explicitly_empty, first_is_inline, self._bare_servers(toolbox)]))
        self.history = bytes.fromhex(summary.history) if summary else bytes(16)
        self.message_count = summary.message_count if summary else 0
        # A checkpoint is two bytes of the fingerprint at the start of a message. A signature holds the last eight, so
        # that an error can say which message changed.
        self._earlier = bytes.fromhex(summary.checkpoints) if summary else bytes(2 * _CHECKPOINTS)
        self._recent: list[bytes] = []
        self._indexes: list[int] = []  # the message of each checkpoint in `_recent`

    @property
    def checkpoints(self) -> bytes:
        return (self._earlier + b"".join(self._recent[-_CHECKPOINTS:]))[-2 * _CHECKPOINTS :]

    def start_message(self, index: int, message: Json) -> None:
        self._recent.append(self.history[:2])
        self._indexes.append(index)
        self.message_count += 1
        self._feed(message["role"] if len(message) <= 2 else canonical(without(message, "content")))

    def add(self, block: Json) -> None:
        kind = block["type"]
        if kind == "text" and len(block) == 2 + ("cache_control" in block):
            if text := block["text"].strip():
                self._feed(f"text:{text}")
            return
        if _is_ignored(block):
            return
        self._feed(canonical(self._block(block)))
        if self._deferred:
            # A deferred tool joins the fingerprint where something first names it.
            names = [referenced_key(block["tool"])] if kind in TOOL_CHANGES else named_tools(block)
            for name in [block["name"]] if kind == "tool_use" else names:
                if name in self._deferred:
                    self.named_tools.add(name)
                    self._feed(self.deferred_digest([name]))

    def deferred_digest(self, names: list[str]) -> str:
        return digest(canonical([self._tool(self._deferred.get(name, {})) for name in names])).hex()

    def first_difference(self, checkpoints: bytes, message_count: int) -> int | None:
        """The first message that differs from the history in a signature, if its checkpoints reach back that far."""
        summarised, shared = self.message_count - len(self._recent), min(message_count, self.message_count)
        for n in range(max(message_count - _CHECKPOINTS, summarised + 1), shared):
            start = 2 * (_CHECKPOINTS - (message_count - n))
            if checkpoints[start : start + 2] != self._recent[n - summarised]:
                return self._indexes[n - summarised - 1] if start or n == summarised + 1 else None
        return self._indexes[shared - summarised - 1] if message_count > summarised else None

    def _feed(self, data: str) -> None:
        self.history = digest(data, 16, after=self.history)

    def _bare_servers(self, toolbox: Toolbox) -> Json:
        """The tools of each MCP server that has no toolset, as the first MCP beta allows."""
        names = [server["name"] for server in self._request.body.get("mcp_servers") or []]
        return {name: self._request.mcp_list(name) for name in names if f"mcp:{name}" not in toolbox.defined}

    def _tool(self, tool: Json) -> Json:
        plain = without(tool, "cache_control")
        if tool.get("type") == "mcp_toolset":
            listed = self._request.mcp_list(tool["mcp_server_name"], tool)
            plain["tools"] = {entry["name"]: entry for entry in listed}
        return plain

    def _blocks(self, content: Any) -> list[Json]:
        return [self._block(block) for block in as_blocks(content) if not _is_ignored(block)]

    def _block(self, block: Json) -> Json:
        kind, plain = block.get("type"), without(block, "cache_control")
        if kind == "text":
            plain["text"] = block["text"].strip()
        elif kind in ("tool_result", "mcp_tool_result", "search_result") and block.get("content") is not None:
            plain["content"] = self._blocks(block["content"])
        elif kind in ("image", "document"):
            source = block["source"]
            if source.get("type") == "url" and source.get("url") in self._request.settings.urls:
                plain["source"] = digest("", 16, after=self._request.settings.urls[source["url"]]).hex()
            elif source.get("type") == "content":
                plain["source"] = {**source, "content": self._blocks(source.get("content"))}
        elif kind == "tool_addition" and "definition" in block["tool"]:
            plain["tool"] = {**block["tool"], "definition": self._tool(block["tool"]["definition"])}
        return plain
