"""The way back to `llama_index.llms.anthropic.Anthropic`."""

from collections.abc import Iterable

from llama_index.core.base.llms.types import ChatMessage, TextBlock, ThinkingBlock, ToolCallBlock

from ...adapter import Json, Turn, stock_blocks, without
from . import content, hidden
from .replies import to_block
from .turns import to_turns


def to_stock(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    """Copies of the messages that the stock class can continue: without thinking or records, but with their summaries.

    What that class has no block for, such as a server tool's result, becomes text.
    """
    turns = to_turns(list(map(_without_files, given := list(messages))))
    return list(map(_for_stock, given, turns, stock_blocks(turns, only_text_and_calls=True)))


def _without_files(message: ChatMessage) -> ChatMessage:
    """Converting a file would read or download it."""
    if not isinstance(message, ChatMessage):
        raise TypeError(f"to_stock() takes a list of ChatMessage, but it holds a {type(message).__name__}.")
    blocks = [TextBlock(text="(a file)") if b.block_type in ("image", "document") else b for b in message.blocks]
    return message if message.role == "assistant" else message.model_copy(update={"blocks": blocks})


def _for_stock(message: ChatMessage, turn: Turn, plain: list[Json]) -> ChatMessage:
    role, extra = message.role, message.additional_kwargs
    blocks = [block.model_copy() for block in message.blocks if not isinstance(block, ThinkingBlock)]
    if turn.role == "assistant" and (plain != turn.blocks or len(blocks) < len(message.blocks)):
        # The message's own calls have the names that keep a call from running.
        calls = {content.call_id(b.tool_call_id or b.tool_name): b for b in blocks if isinstance(b, ToolCallBlock)}
        blocks = [calls.get(block.get("id", "")) or to_block(block) for block in hidden.split(plain)[0]]
        extra = without(extra, "tool_calls", "ag_ui_tool_calls")
    elif turn.role == "user" and plain != turn.blocks:
        return ChatMessage([TextBlock(text=plain[0]["text"]), *(blocks if turn.results else ())])
    return ChatMessage(role=role, blocks=blocks, additional_kwargs=extra)
