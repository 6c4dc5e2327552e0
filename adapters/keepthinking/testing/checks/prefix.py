"""The fingerprint of what comes before a thinking block: `system`, `tools` and the earlier content.

These leave it the same: reordering keys or tools, moving cache markers, the string form of a text block, padding or
blank text, writing 1 as 1.0, and editing a deferred tool that nothing has named. All else changes it.
"""

import json
import re
from typing import Any

from ..api.blocks import TOOL_CHANGES, Json, as_blocks, digest, named_tools, sorted_json, without
from .request import Request
from .signatures import Seal
from .toolbox import Toolbox, referenced

_WHOLE_FLOAT = re.compile(r"\d(?:\.0|e\+\d+)[,\]}]")
_TRAIL = 8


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
    """A running fingerprint. Behind an on-demand compaction block it carries on from the range that was summarised."""

    def __init__(self, request: Request, toolbox: Toolbox, seal: Seal | None) -> None:
        self._request = request
        self._deferred = {key: tool for key, tool in toolbox.declared.items() if tool.get("defer_loading")}
        self.named: set[str] = set()
        self.system = digest(canonical(self._blocks(request.body.get("system"))))
        self.tools = digest(
            canonical(
                [
                    {key: self._tool(tool) for key, tool in toolbox.declared.items() if key not in self._deferred},
                    request.body.get("tools") == [],
                    toolbox.first_tool_is_inline and "first_inline_tool" in request.settings.harsh,
                    self._servers_without_toolsets(toolbox),
                ]
            )
        )
        self.history = bytes.fromhex(seal.history) if seal else bytes(16)
        self.length = seal.length if seal else 0
        # Two bytes of the fingerprint as each message opened, and where that message is in this request.
        self._earlier = bytes.fromhex(seal.trail) if seal else bytes(2 * _TRAIL)
        self._marks: list[bytes] = []
        self._places: list[int] = []

    @property
    def trail(self) -> bytes:
        return (self._earlier + b"".join(self._marks[-_TRAIL:]))[-2 * _TRAIL :]

    def open(self, at: int, message: Json) -> None:
        self._marks.append(self.history[:2])
        self._places.append(at)
        self.length += 1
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
            names = [referenced(block["tool"])] if kind in TOOL_CHANGES else named_tools(block)
            for name in [block["name"]] if kind == "tool_use" else names:
                if name in self._deferred:
                    self.named.add(name)
                    self._feed(self.deferred_digest([name]))

    def deferred_digest(self, names: list[str]) -> str:
        return digest(canonical([self._tool(self._deferred.get(name, {})) for name in names])).hex()

    def first_difference(self, trail: bytes, length: int) -> int | None:
        """The first message that differs from a history with this trail, if the trail reaches back that far."""
        hidden = self.length - len(self._marks)
        for n in range(max(length - _TRAIL, hidden + 1), min(length, self.length)):
            start = 2 * (_TRAIL - (length - n))
            if trail[start : start + 2] != self._marks[n - hidden]:
                return self._places[n - hidden - 1] if start or n == hidden + 1 else None
        return self._places[min(length, self.length) - hidden - 1] if length > hidden else None

    def _feed(self, data: str) -> None:
        self.history = digest(data, 16, after=self.history)

    def _servers_without_toolsets(self, toolbox: Toolbox) -> Json:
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
        kind, plain = block.get("type"), dict(block)
        plain.pop("cache_control", None)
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
