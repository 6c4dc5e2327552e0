"""The options of a fake, and the world outside the request that the API would consult."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .api.blocks import Json
from .api.models import PLATFORMS
from .gateway import Gateway
from .script import Scriptable
from .seen import Seen

HARSH = ("first_inline_tool", "dropped_predecessor", "gap_is_permanent", "compaction_after_drops")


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
    # The bytes behind image and document URLs, and the tools of each MCP server. Nothing is ever fetched.
    urls: dict[str, bytes] = field(default_factory=dict)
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
