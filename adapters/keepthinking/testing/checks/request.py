"""One request to the Messages API, in the form that the checks read."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from ..api.blocks import Json, as_blocks, is_summary
from ..api.models import PLATFORMS, Model, Platform
from ..settings import Settings


@dataclass
class Message:
    index: int
    role: str
    blocks: list[Json]
    raw: Json
    # Where `blocks` begins in the message as sent.
    offset: int = 0

    def __post_init__(self) -> None:
        # Each block, with its path in the request.
        self.located = [(f"messages.{self.index}.content.{j}", b) for j, b in enumerate(self.blocks, self.offset)]


@dataclass
class Request:
    """The properties assume a body whose shapes have been checked."""

    kind: str
    body: Json
    betas: set[str]
    version: str
    model_id: str
    model: Model
    settings: Settings
    # MCP tool lists that the reply itself pins.
    listed_by_reply: dict[str, list[Json]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        body, default_thinking = self.body, "adaptive" if self.model.thinks_by_default else "disabled"
        self.tools: list[Json] = body.get("tools") or []
        self.thinking: Json = body.get("thinking") or {"type": default_thinking}
        self.tool_choice: Json = body.get("tool_choice") or {"type": "auto"}
        self.output_config: Json = body.get("output_config") or {}
        # Whether this is an on-demand compaction. A token count ignores the parameter.
        self.compacts = body.get("compaction") is not None and self.kind != "count_tokens"

    @property
    def platform(self) -> Platform:
        return PLATFORMS[self.settings.platform]

    @property
    def thinking_on(self) -> bool:
        return self.thinking["type"] in ("adaptive", "enabled")

    @property
    def forces_tool(self) -> bool:
        return self.tool_choice["type"] in ("any", "tool")

    @property
    def edits(self) -> list[Json]:
        return (self.body.get("context_management") or {}).get("edits") or []

    @cached_property
    def messages(self) -> list[Message]:
        return [Message(i, raw["role"], as_blocks(raw["content"]), raw) for i, raw in enumerate(self.body["messages"])]

    @cached_property
    def summaries(self) -> list[tuple[Message, int]]:
        """Each compaction block that has content, as its message and its index there."""
        return [
            (message, j) for message in self.messages for j, block in enumerate(message.blocks) if is_summary(block)
        ]

    @cached_property
    def active(self) -> list[Message]:
        """The messages from the last compaction block on. The API ignores what comes before it."""
        if not self.summaries:
            return self.messages
        message, j = self.summaries[-1]
        return [replace(message, blocks=message.blocks[j:], offset=j), *self.messages[message.index + 1 :]]

    @cached_property
    def async_calls(self) -> dict[str, tuple[str, Json]]:
        """By id, each call that has had a running result, with that result's path."""
        located = [pair for message in self.messages for pair in message.located]
        calls = {block["id"]: block for _, block in located if block["type"] == "tool_use"}
        running = {b["tool_use_id"]: path for path, b in located if b.get("status") == "running" and "tool_use_id" in b}
        return {id_: (path, calls[id_]) for id_, path in running.items() if id_ in calls}

    @cached_property
    def pins(self) -> dict[str, list[Json]]:
        """The tool list of each MCP server that a replayed `mcp_tool_listing` block pins."""
        listings = [block for message in self.active for block in message.blocks if block["type"] == "mcp_tool_listing"]
        return self.listed_by_reply | {block["mcp_server_name"]: block["tools"] for block in reversed(listings)}

    def mcp_list(self, server: str, toolset: Json | None = None) -> list[Json]:
        """A server's tools: as pinned by the toolset, else by a listing block, else as the server has them now."""
        pinned: list[Json] | None = (toolset or {}).get("tools")
        return pinned if pinned is not None else self.pins.get(server, self.settings.mcp_tools.get(server, []))

    def after_summary(self, summary: Json) -> Self:
        """What is left of this request once the reply has opened with a threshold compaction block."""
        return replace(self, body={**self.body, "messages": [{"role": "assistant", "content": [summary]}]})
