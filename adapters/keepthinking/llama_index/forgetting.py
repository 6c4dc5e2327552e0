"""`forget`, which erases what could hold something that the application has deleted."""

from collections.abc import Iterable
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, TextBlock, ThinkingBlock
from llama_index.core.storage.kvstore.types import BaseKVStore

from ..adapter import FORGOTTEN, forget_replies
from .convert import hidden
from .convert.turns import to_turns, without_files
from .reply_store import store_for
from .stored import HIDDEN, carrier, information, is_summary_message, listed


def forget(
    messages: Iterable[ChatMessage],
    *,
    reply_store: BaseKVStore | None = None,
    scope: str | None = None,
    session_id: str | None = None,
) -> list[ChatMessage]:
    """Copies of the messages without thinking, summaries or records, any of which could hold something erased.

    `reply_store` loses all that it has for the `scope`, and all that was made under the `session_id`.
    """
    copies = list(map(_forgotten, listed(messages, "forget")))
    forget_replies(lambda: to_turns(list(map(without_files, copies))), store_for(reply_store), scope, session_id)
    return copies


def _forgotten(message: ChatMessage) -> ChatMessage:
    blocks: list[Any] = [block.model_copy() for block in message.blocks if not isinstance(block, ThinkingBlock)]
    if is_summary_message(message):
        blocks = [TextBlock(text=FORGOTTEN)]
    elif HIDDEN in (held := information(message)):
        shown = [block.block_type for block in message.blocks if _is_sent(block)]
        if rest := hidden.forgotten(held[HIDDEN], [kind == "thinking" for kind in shown]):
            blocks.insert(0, carrier({HIDDEN: rest}))
    return ChatMessage(role=message.role, blocks=blocks, additional_kwargs=message.additional_kwargs)


def _is_sent(block: Any) -> bool:
    if isinstance(block, ThinkingBlock):
        return "signature" in block.additional_information
    return block.block_type in ("text", "tool_call")
