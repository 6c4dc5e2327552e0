"""`forget`, which erases what could hold something that the application has deleted."""

from collections.abc import Iterable

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.kvstore.types import BaseKVStore

from ..adapter import forget_replies
from .convert.turns import to_turns
from .reply_store import store_for
from .stored import forgotten


def forget(
    messages: Iterable[ChatMessage],
    *,
    reply_store: BaseKVStore | None = None,
    scope: str | None = None,
    session_id: str | None = None,
) -> list[ChatMessage]:
    """Copies of the messages without thinking, summaries or records, any of which could hold something erased.

    `reply_store` loses all that it has for the `scope` or, for calls that had none, for the `session_id`.
    """
    copies = [forgotten(message) for message in messages]
    forget_replies(lambda: to_turns(list(map(_without_files, copies))), store_for(reply_store), scope, session_id)
    return copies


def _without_files(message: ChatMessage) -> ChatMessage:
    """Converting a file would read or download it."""
    return message.model_copy(update={"blocks": [b for b in message.blocks if b.block_type in ("text", "tool_call")]})
