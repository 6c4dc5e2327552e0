"""One request to the Messages API, in the form that the checks read."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ..api.blocks import Json, as_blocks, is_summary
from ..api.models import PLATFORMS, Model, Platform
from ..settings import Settings


class Message(NamedTuple):
    at: int
    role: str
    blocks: list[Json]
    raw: Json
    # Where `blocks` begins in the message as sent.
    offset: int = 0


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
    listed: dict[str, list[Json]] = field(default_factory=dict)

    @property
    def platform(self) -> Platform:
        return PLATFORMS[self.settings.platform]

    @property
    def tools(self) -> list[Json]:
        return self.body.get("tools") or []

    @property
    def thinking(self) -> Json:
        return self.body.get("thinking") or {"type": "adaptive" if self.model.thinks_by_default else "disabled"}

    @property
    def thinking_on(self) -> bool:
        return self.thinking["type"] in ("adaptive", "enabled")

    @property
    def tool_choice(self) -> Json:
        return self.body.get("tool_choice") or {"type": "auto"}

    @property
    def forces_tool(self) -> bool:
        return self.tool_choice["type"] in ("any", "tool")

    @property
    def output_config(self) -> Json:
        return self.body.get("output_config") or {}

    @property
    def edits(self) -> list[Json]:
        return (self.body.get("context_management") or {}).get("edits") or []

    @property
    def compacts(self) -> bool:
        """Whether this is an on-demand compaction. A token count ignores the parameter."""
        return self.body.get("compaction") is not None and self.kind != "count_tokens"

    @cached_property
    def messages(self) -> list[Message]:
        return [Message(i, raw["role"], as_blocks(raw["content"]), raw) for i, raw in enumerate(self.body["messages"])]

    @cached_property
    def summaries(self) -> list[tuple[Message, int]]:
        """Where the compaction blocks with content are."""
        return [
            (message, j) for message in self.messages for j, block in enumerate(message.blocks) if is_summary(block)
        ]

    @cached_property
    def live(self) -> list[Message]:
        """The messages from the last compaction block on. The API ignores what comes before it."""
        if not self.summaries:
            return self.messages
        message, j = self.summaries[-1]
        return [message._replace(blocks=message.blocks[j:], offset=j), *self.messages[message.at + 1 :]]

    @cached_property
    def pins(self) -> dict[str, list[Json]]:
        """The tool list of each MCP server that a replayed `mcp_tool_listing` block pins."""
        listings = [block for message in self.live for block in message.blocks if block["type"] == "mcp_tool_listing"]
        return self.listed | {block["mcp_server_name"]: block["tools"] for block in reversed(listings)}

    def mcp_list(self, server: str, toolset: Json | None = None) -> list[Json]:
        pinned: list[Json] | None = (toolset or {}).get("tools")
        return pinned if pinned is not None else self.pins.get(server, self.settings.mcp_tools.get(server, []))

    def behind(self, summary: Json) -> "Request":
        """What is left of this request once the reply has opened with a threshold compaction block."""
        return replace(self, body={**self.body, "messages": [{"role": "assistant", "content": [summary]}]})
