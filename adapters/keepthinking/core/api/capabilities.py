"""What each model and platform can do: the only place that knows them by name.

Source: Anthropic's pages on preserved thinking, mid-conversation system messages, compaction and each model.
`docs/platforms.md` says which entries are presumed.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from .features import WITHOUT_BETAS, Feature


@dataclass(frozen=True)
class Capabilities:
    prefix_check: bool = False
    """The model binds thinking to what precedes it."""
    system_messages: bool = False
    tool_changes: Literal["value", "reference", "none"] = "none"
    heeds_tool_step_messages: bool = True
    """False if the model may ignore system messages that follow one tool result after another."""
    clear_at: bool = True
    """A system message can be shown for one turn only."""
    message_effort: bool = False
    default_effort: str = "high"
    compaction: bool = False
    """On-demand compaction."""
    summary_instructions: bool = True
    """On-demand compaction takes `instructions`."""
    forced_tool: bool = True
    thinks_by_default: bool = False
    structured_output: bool = False
    block_binding: bool = True
    drop_reports: bool = True
    """The beta header that makes the API say which thinking it dropped or let through."""
    betas: bool = True
    """False if keepthinking must add no beta header, which turns off every feature that needs one."""
    automatic_caching: bool = True
    """The top-level `cache_control` field."""
    mcp_listing: bool = True
    context_editing: bool = True
    window: int = 200_000
    body_limit: int = 32_000_000

    def has(self, feature: Feature) -> bool:
        """It has, if a refusal of the feature would take something away."""
        return any(getattr(self, key) not in (value, "none") for key, value in feature.fallback.items())


_OLD = Capabilities()
_V45 = replace(_OLD, structured_output=True)
_V46 = replace(_V45, compaction=True, window=1_000_000)
_V48 = replace(_V46, system_messages=True, tool_changes="value")
_V5 = replace(_V48, thinks_by_default=True)
_BOUND = replace(_V5, prefix_check=True, forced_tool=False, message_effort=True)
_MEDIUM = replace(_BOUND, default_effort="medium")
_WARY = replace(_BOUND, heeds_tool_step_messages=False)

# A version takes the last row at or below it, so a model newer than the table is like the newest of its family.
_MODELS: dict[str, list[tuple[tuple[int, int], Capabilities]]] = {
    "fable": [((5, 0), _V5), ((5, 1), _BOUND)],
    "mythos": [((5, 0), _V5), ((5, 1), _BOUND)],
    "opus": [((4, 5), _V45), ((4, 6), _V46), ((4, 8), _V48), ((5, 0), _V5), ((5, 5), _MEDIUM)],
    "sonnet": [
        ((4, 5), _V45),
        ((4, 6), _V46),
        ((5, 0), replace(_V46, thinks_by_default=True)),
        ((5, 5), _WARY),
        ((5, 6), replace(_WARY, default_effort="medium")),
    ],
    "haiku": [((4, 5), _V45), ((5, 5), replace(_MEDIUM, forced_tool=True))],
}
_NEW_FAMILY = [((5, 0), _BOUND)]
_UNNUMBERED = {"claude-3": _OLD, "claude-mythos-preview": replace(_V46, thinks_by_default=True)}

# What each platform takes away.
# On Bedrock, tool changes and compaction are likely but unconfirmed. They are tried, and a refusal takes them away.
_BEDROCK: dict[str, Any] = {"body_limit": 20_000_000, "mcp_listing": False, "tool_changes": "reference"}
PLATFORMS: dict[str, dict[str, Any]] = {
    "api": {},
    "aws": {"mcp_listing": False},
    "foundry": {"mcp_listing": False},
    "vertex-anthropic": {"body_limit": 30_000_000, "mcp_listing": False, "compaction": False},
    "vertex": {"body_limit": 30_000_000, "mcp_listing": False, "tool_changes": "reference"},
    "bedrock-mantle": _BEDROCK,
    "bedrock": _BEDROCK | {"automatic_caching": False},
}
CLIENTS = {
    "AnthropicAWS": "aws",
    "AnthropicFoundry": "foundry",
    "AnthropicGoogleCloud": "vertex-anthropic",
    "AnthropicVertex": "vertex",
    "AnthropicBedrockMantle": "bedrock-mantle",
    "AnthropicBedrock": "bedrock",
}
"""The platform of each of the SDK's client classes."""

_NAME = re.compile(r"claude-([a-z]+)-(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")
_CHOICES: dict[str, Any] = {"platform": PLATFORMS, "tool_changes": ("value", "reference", "none")}


@lru_cache(maxsize=256)
def of_model(model: str) -> Capabilities | None:
    """The model's row, whatever a cloud puts around its name, or None if the name isn't one of Claude's."""
    match = _NAME.search(model.lower())
    if match is None:
        return next((row for name, row in _UNNUMBERED.items() if name in model), None)
    version = (int(match[2]), int(match[3] or 0))
    return next((row for since, row in reversed(_MODELS.get(match[1], _NEW_FAMILY)) if version >= since), _OLD)


def check_overrides(overrides: Mapping[str, Any]) -> None:
    defaults: dict[str, Any] = {"platform": "api", "like": "", **asdict(_OLD)}
    for key, value in overrides.items():
        if key not in defaults:
            raise ValueError(f"capabilities has no entry {key!r}. Choose from: {', '.join(defaults)}.")
        if type(value) is not type(defaults[key]):
            raise ValueError(f"capabilities[{key!r}] must be of type {type(defaults[key]).__name__}, not {value!r}.")
        if key in _CHOICES and value not in _CHOICES[key]:
            raise ValueError(f"capabilities[{key!r}] must be one of {', '.join(_CHOICES[key])}, not {value!r}.")
        if key == "like" and of_model(value) is None:
            raise ValueError(f"capabilities['like'] must name a Claude model, not {value!r}.")
        if type(value) is int and value < 1:
            raise ValueError(f"capabilities[{key!r}] must be a positive number, not {value!r}.")


def lookup(model: str, platform: str = "api", overrides: Mapping[str, Any] | None = None) -> Capabilities:
    return _lookup(model, platform, tuple((overrides or {}).items()))


@lru_cache(maxsize=256)
def _lookup(model: str, platform: str, overrides: tuple[tuple[str, Any], ...]) -> Capabilities:
    changes = dict(overrides)
    row = of_model(changes.pop("like", model)) or _OLD
    row = limited(row, PLATFORMS[changes.pop("platform", platform)])
    return limited(replace(row, **changes), {})


def limited(row: Capabilities, limits: Mapping[str, Any]) -> Capabilities:
    """Take features away, with those that depend on them."""
    changes = dict(limits)
    if row.tool_changes == "none" or not changes.get("system_messages", row.system_messages):
        changes["tool_changes"] = "none"
    if not changes.get("betas", row.betas):
        changes |= WITHOUT_BETAS
    return replace(row, **changes)
