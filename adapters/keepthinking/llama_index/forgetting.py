"""`forget`, which erases what could hold something that the application has deleted."""

from collections.abc import Iterable

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.kvstore.types import BaseKVStore

from ..adapter import forget_replies
from .convert.turns import to_turns, without_files
from .reply_store import store_for
from .stored import forgotten, listed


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
    copies = list(map(forgotten, listed(messages, "forget")))
    forget_replies(lambda: to_turns(list(map(without_files, copies))), store_for(reply_store), scope, session_id)
    return copies
