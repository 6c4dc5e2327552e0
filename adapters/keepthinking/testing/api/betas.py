"""Values of the `anthropic-beta` header."""

BINDING = "thinking-binding-controls-2026-08-01"
INLINE_TOOLS = "inline-tools-2026-09-15"
TOOL_CHANGES = "mid-conversation-tool-changes-2026-07-01"
ANY_TOOL_CHANGES = frozenset({INLINE_TOOLS, TOOL_CHANGES})
CLEAR_AT = "mid-conversation-system-clear-at-2026-08-21"
EFFORT = "mid-conversation-output-config-2026-07-01"
ON_DEMAND = "compact-2026-09-04"
THRESHOLD = "compact-2026-01-12"
EDITING = "context-management-2025-06-27"
MCP_WITHOUT_TOOLSETS = "mcp-client-2025-04-04"
MCP_LISTING = frozenset({"mcp-client-2026-09-15", "mcp-client-2026-11-21"})
MCP_TOOLSETS = MCP_LISTING | {"mcp-client-2025-11-20"}
MCP = MCP_TOOLSETS | {MCP_WITHOUT_TOOLSETS}
FALLBACK = frozenset({"server-side-fallback-2026-06-01", "server-side-fallback-2026-07-01"})

# A dated tool needs its header on every request that holds its definition, even after its removal.
FOR_TOOL = {
    "advisor_20260301": "advisor-tool-2026-03-01",
    "code_execution_20250522": "code-execution-2025-05-22",
    "computer_20241022": "computer-use-2024-10-22",
    "computer_20250124": "computer-use-2025-01-24",
    "computer_20251124": "computer-use-2025-11-24",
}
