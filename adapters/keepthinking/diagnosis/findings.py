"""What the diagnosis reports, and the fix for each cause. A cause that a `Report` also has goes by the same word."""

from dataclasses import dataclass

_CLASSES = "Or import keepthinking.langchain.ChatAnthropic or keepthinking.llama_index.Anthropic, which do it."
_COMPACT = (
    "To shorten a conversation, use the API's compaction (CompactionMiddleware, CompactingMemory). "
    "Otherwise leave out all thinking after the cut."
)

FIXES = {
    "system_changed": "Keep `system` as it was, and append the change as a system message after the newest user "
    f"message. {_CLASSES}",
    "tools_changed": "Keep `tools` as it was, and append tool_addition and tool_removal blocks in a system message. "
    f"{_CLASSES}",
    "history_edited": "Store each message as it was sent, with any template or memory text around it, and append "
    "corrections. If the edit must stay, leave out all thinking after it.",
    "reply_edited": "Send each reply back as the API returned it, with every block and field. If the edit must stay, "
    "leave out all thinking after it.",
    "tool_call_edited": "Send tool calls back as the API returned them. To shed old arguments, use the API's context "
    "editing with clear_tool_inputs.",
    "tool_result_edited": "Leave old tool results as they were. To shed them, use the API's context editing "
    "(keepthinking's ContextEditingMiddleware).",
    "media_changed": "Send the same bytes on every request, by value or by file id. A new URL is harmless only if it "
    "serves the same bytes. If one must be taken out, leave out all thinking after it.",
    "history_trimmed": f"Dropping the oldest messages, or summarising them in the client, breaks thinking. {_COMPACT}",
    "messages_removed": f"Keep every message that was sent, system messages too. {_COMPACT}",
    "messages_replaced": f"A summary that the client writes invalidates the thinking after it. {_COMPACT}",
    "messages_inserted": "Add new content at the end of the conversation, and leave it there.",
    "messages_reordered": "Keep messages in the order in which they were sent.",
    "summary_missing": "Store the compaction block and send it in every later request: a signed one first, any other "
    "where it came. In a stream, a signed one arrives whole in content_block_start.",
    "kept_message_merged": "Cut where an earlier request ended, which makes Claude's reply to it the first "
    f"message kept. {_CLASSES}",
    "thinking_edited": "Send every thinking block back unchanged and in order, even one whose text is empty. Only the "
    "oldest or the newest may be left out, and once left out they must stay out.",
    "thinking_left_out": "Store replies whole and send them back whole, thinking blocks whose text is empty included. "
    "keepthinking itself leaves thinking out if text that it was made with has been removed.",
    "remote_content_changed": "Look for an image or document URL whose bytes changed, or an MCP server whose tools "
    "changed. Otherwise, look for a proxy that rewrites requests, or a request that isn't in this log.",
    "api_mismatch": "Look for a proxy that rewrites requests, or a request that isn't in this log.",
    "tool_call_unanswered": "Give every tool call a result in the next message, with is_error if it didn't run. "
    f"{_CLASSES}",
    "ends_with_reply": "End the request with a user message or a tool result. In LlamaIndex, look for a return_direct "
    "tool that failed.",
    "empty_text": f"Leave out text blocks that are empty. Adding up a stream's chunks can make one. {_CLASSES}",
    "empty_message": "Send each reply back with all its blocks, even thinking whose text is empty, and leave out a "
    f"message that has none. {_CLASSES}",
    "unknown_role": "Use user, assistant or system. A developer message is a system message, and a tool's result goes "
    "in a user message.",
    "invalid_signature": "Keep each thinking block's signature, and leave out thinking that has none, such as another "
    f"provider's. {_CLASSES}",
    "fallback_invalid": "Send the block back with its `from` (in the SDK, to_dict() keeps the name and model_dump() "
    f"doesn't), and leave out the thinking and unanswered calls before it. {_CLASSES}",
    "summary_edited": "Send a signed compaction block back with the fields that it came with, and add none, not even "
    f"a null. {_CLASSES}",
}


@dataclass(frozen=True)
class Change:
    """One difference from the request that made the thinking. `diff` holds users' text as it is."""

    cause: str
    place: str
    what: str
    diff: tuple[str, ...] = ()

    @property
    def fix(self) -> str:
        return FIXES[self.cause]


@dataclass(frozen=True)
class Finding:
    """Thinking that one request lost. Each block is in one finding only."""

    kind: str
    """`break`: sent but invalid, so refused, dropped or stale. `left_out`: not sent, which the API allows.
    `malformed`: no thinking is at fault, but the API refuses the request."""
    request: int
    made_by: int | None
    """The request that it was compared with."""
    changes: tuple[Change, ...]
    thinking: tuple[str, ...]
    """The path of each block; of its message if it was left out."""
    guessed: bool = False
    """The two requests were paired by resemblance, so they may belong to different conversations."""


@dataclass
class Totals:
    requests: int = 0
    responses: int = 0
    breaks: int = 0
    malformed: int = 0
    replayed: int = 0
    """Distinct thinking blocks that were sent back."""
    invalid: int = 0
    left_out: int = 0
    unchecked: int = 0
    """Blocks whose request isn't in the log, so that they could be checked only from their first appearance on."""
