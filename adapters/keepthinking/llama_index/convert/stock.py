"""The way back to `llama_index.llms.anthropic.Anthropic`."""

from collections.abc import Iterable
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, TextBlock, ThinkingBlock, ToolCallBlock

from ...adapter import Json, Turn, stock_blocks, without
from ..stored import KEY, listed
from . import content, hidden
from .replies import to_block
from .turns import FILES, to_turns, without_files


def to_stock(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    """Copies of the messages that the stock class can continue: without thinking or records, but with their summaries.

    What that class has no block for, such as a server tool's result, becomes text.
    """
    given = listed(messages, "to_stock")
    turns = to_turns([without_files(message, "(a file)") for message in given])
    return list(map(_for_stock, given, turns, stock_blocks(turns, only_text_and_calls=True)))


def _for_stock(message: ChatMessage, turn: Turn, plain: list[Json]) -> ChatMessage:
    extra = {name: value for name, value in message.additional_kwargs.items() if not name.startswith(KEY)}
    blocks: list[Any] = [block.model_copy() for block in message.blocks if not isinstance(block, ThinkingBlock)]
    if turn.role == "assistant" and (plain != turn.blocks or len(blocks) < len(message.blocks)):
        # The message's own calls have the names that keep a call from running.
        calls = {content.call_id(b.tool_call_id or b.tool_name): b for b in blocks if isinstance(b, ToolCallBlock)}
        blocks = [calls.get(block.get("id", "")) or to_block(block) for block in hidden.split(plain)[0]]
        blocks += [block.model_copy() for block in message.blocks if block.block_type in FILES]
        extra = without(extra, "tool_calls", "ag_ui_tool_calls")
    elif turn.role == "user" and plain != turn.blocks:
        return ChatMessage([TextBlock(text=plain[0]["text"]), *(blocks if turn.results else ())])
    return ChatMessage(role=message.role, blocks=blocks, additional_kwargs=extra)
