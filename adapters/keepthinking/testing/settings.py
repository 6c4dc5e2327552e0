"""The options of a fake, and the world outside the request that the API would consult."""

import re
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .api.blocks import TOOL_CHANGES, Json, as_blocks
from .api.errors import ApiError, extra_input, unexpected_betas, unknown_tag
from .api.models import PLATFORMS
from .script import Scriptable
from .seen import Seen

HARSH = (
    "first_inline_tool",
    "dropped_predecessor",
    "gap_is_permanent",
    "compaction_after_drops",
    "compaction_on_bedrock",
)
_REFUSALS = ("block_binding", "tool_changes", "system_messages", "betas", "cache_control", "compaction")
_KNOWN_BETA = re.compile(r".*-202[345]-\d\d-\d\d")


@dataclass
class Gateway:
    """A proxy in front of the API that knows less than the API does."""

    strips_betas: bool = False
    refuses: Collection[str] = ()
    drops_transformations: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.refuses, str):
            self.refuses = (self.refuses,)
        if unknown := set(self.refuses) - set(_REFUSALS):
            raise ValueError(f"A gateway can refuse {', '.join(_REFUSALS)}; not {sorted(unknown)}.")

    def check(self, body: Json, betas: set[str]) -> None:
        """Refuse what this gateway's schema lacks. The betas that it knows are those dated before 2026."""
        if "betas" in self.refuses and (unknown := {beta for beta in betas if not _KNOWN_BETA.fullmatch(beta)}):
            raise unexpected_betas(unknown)
        thinking = body.get("thinking")
        if "block_binding" in self.refuses and isinstance(thinking, dict) and "block_binding" in thinking:
            raise extra_input(f"thinking.{thinking.get('type')}.block_binding")
        for name in ("cache_control", "compaction"):
            if name in self.refuses and name in body:
                raise extra_input(name)
        tags = [*TOOL_CHANGES] if "tool_changes" in self.refuses else []
        if "compaction" in self.refuses:
            tags.append("compaction")
        messages = body.get("messages")
        for i, message in enumerate(messages if isinstance(messages, list) else []):
            if not isinstance(message, dict):
                continue
            if message.get("role") == "system" and "system_messages" in self.refuses:
                raise ApiError(
                    'messages: Unexpected role "system". The Messages API accepts a top-level `system` parameter, '
                    'not "system" as an input message role.'
                )
            for j, block in enumerate(as_blocks(message.get("content")) if tags else []):
                if isinstance(block, dict) and block.get("type") in tags:
                    raise unknown_tag(f"messages.{i}.content.{j}", block["type"])


@dataclass(eq=False, repr=False)
class Settings:
    rule: Callable[[Seen], Scriptable | None] | None = None
    _: KW_ONLY
    platform: str = "api"
    gateway: Gateway | None = None
    enforce: bool = True
    harsh: Collection[str] = ()
    account: str = "default"
    thinking_tokens: int = 300
    thinking_text: str = ""
    window: int | None = None
    compaction_delay: float = 0.0
    # Whether a Google Cloud organization has allowed structured output, which is off by default.
    vertex_structured_output: bool = False
    # The bytes behind image and document URLs, and the tools of each MCP server. Nothing is ever fetched.
    urls: dict[str, bytes] = field(default_factory=dict)
    dead_urls: set[str] = field(default_factory=set)
    mcp_tools: dict[str, list[Json]] = field(default_factory=dict)
    # Model ids that name no Claude model, such as a gateway's alias, and the model behind each.
    aliases: dict[str, str] = field(default_factory=dict)
    # The fields of each block type that this fake has returned, and so accepts back.
    returned: dict[str, set[str]] = field(default_factory=dict)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "platform" and value not in PLATFORMS:
            raise ValueError(f"The platform is one of {', '.join(PLATFORMS)}; not {value!r}.")
        if name == "harsh":
            value = (value,) if isinstance(value, str) else value
            if unknown := [switch for switch in value if switch not in HARSH]:
                raise ValueError(f"The harsh switches are {', '.join(HARSH)}; not {unknown}.")
        super().__setattr__(name, value)
