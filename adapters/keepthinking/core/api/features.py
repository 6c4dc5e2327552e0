"""The API's optional features, in one table: the beta header, what uses it, and what a refusal looks like."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_UNKNOWN = (
    r"(?is)^(?=.*(input tag|extra inputs|unknown|unexpected|unsupported|not (supported|permitted|allowed)|invalid))"
)


@dataclass(frozen=True, eq=False)
class Feature:
    beta: str = ""
    """The value of the `anthropic-beta` header that a request with this feature needs."""
    used_by: tuple[str, ...] = ()
    """Parameters and block types that need the beta wherever they appear."""
    message_field: str = ""
    """A field of a system message that needs the beta. The adapters take it from the application's own message."""
    refusal: str = ""
    """A pattern for the 400 of an endpoint that lacks it. A 400 that names the beta also counts."""
    misuse: str = ""
    """A pattern for those refusals that are the fault of one request, and so say nothing about the endpoint."""
    fallback: Mapping[str, Any] = field(default_factory=dict)
    """The entries of `Capabilities` that hold after a refusal. Empty if we can't do without the feature."""


BLOCK_BINDING = Feature(refusal="block_binding", fallback={"block_binding": False})
DROP_REPORTS = Feature("thinking-binding-controls-2026-08-01", fallback={"block_binding": False, "drop_reports": False})
TOOLS_BY_VALUE = Feature(
    "inline-tools-2026-09-15", refusal=_UNKNOWN + ".*tool_definition", fallback={"tool_changes": "reference"}
)
TOOLS_BY_REFERENCE = Feature(
    "mid-conversation-tool-changes-2026-07-01",
    refusal=_UNKNOWN + ".*tool_(addition|removal)",
    fallback={"tool_changes": "none"},
)
CLEAR_AT = Feature(
    "mid-conversation-system-clear-at-2026-08-21",
    message_field="clear_at",
    refusal=r"clear_at\b",
    misuse=r"clear_at: Input should be",
    fallback={"clear_at": False},
)
MESSAGE_EFFORT = Feature(
    "mid-conversation-output-config-2026-07-01",
    refusal=r"messages\.\d+\S*output_config|per-turn effort|effort cannot change|system content must contain",
    fallback={"message_effort": False},
)
SYSTEM_MESSAGES = Feature(
    refusal=r"(?i)role\W+system\W+is not|unexpected role|\.role\b|(invalid|unknown) role",
    fallback={"system_messages": False},
)
AUTOMATIC_CACHING = Feature(refusal=_UNKNOWN + r".*(?<![.\w])cache_control", fallback={"automatic_caching": False})
FORCED_TOOL = Feature(refusal=r"tool_choice.*not supported", fallback={"forced_tool": False})
_SCHEMA_TOO_BIG = r"(?i:schema|grammar).* too (many|complex|large)"
OUTPUT_FORMAT = Feature(
    refusal=rf"allowedPartnerModelFeatures.*structured_output|{_SCHEMA_TOO_BIG}|output_config\.format",
    misuse=rf"{_SCHEMA_TOO_BIG}|output_config\.format\.schema",
    fallback={"structured_output": False},
)
SUMMARY_INSTRUCTIONS = Feature(refusal=r"compaction\.instructions is not", fallback={"summary_instructions": False})
COMPACTION = Feature(
    "compact-2026-09-04",
    used_by=("compaction",),
    refusal=_UNKNOWN + "(?!.*task_budget).*compaction",
    fallback={"compaction": False},
)
THRESHOLD_COMPACTION = Feature("compact-2026-01-12")
CONTEXT_EDITING = Feature(
    "context-management-2025-06-27",
    # A complaint about one of the edit's values has a path that goes on after a dot.
    refusal=r"(?i)context[_-]management(?![.\w])|tag \W*clear_tool_uses",
    fallback={"context_editing": False},
)
SERVER_FALLBACK = Feature("server-side-fallback-2026-07-01", used_by=("fallback", "fallbacks"))
MCP_LISTING = Feature("mcp-client-2026-09-15", used_by=("mcp_tool_listing",), fallback={"mcp_listing": False})
MCP_WITH_IMAGES = Feature("mcp-client-2026-11-21")
MCP = Feature("mcp-client-2025-11-20")
MCP_WITHOUT_TOOLSETS = Feature("mcp-client-2025-04-04")

ALL = tuple(value for value in list(globals().values()) if isinstance(value, Feature))
"""In the order above. When an error fits several refusals, the first wins."""
TOOL_CHANGES = frozenset((TOOLS_BY_VALUE, TOOLS_BY_REFERENCE))
MESSAGE_FIELDS = {feature.message_field: feature for feature in ALL if feature.message_field}
WITHOUT_BETAS = {key: value for feature in ALL if feature.beta for key, value in feature.fallback.items()}
"""The capabilities of an endpoint that takes no beta header."""
