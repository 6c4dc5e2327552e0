"""What users can do with stored messages without a key."""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import BaseMessage, MessageLikeRepresentation, convert_to_messages
from langgraph.store.base import BaseStore

from ..adapter import FORGOTTEN, SUMMARY_HEADING, Report, blocks, forget_replies, without
from .reply_store import store_for
from .turns import KEY, READABLE, to_turns


def report(message: BaseMessage) -> Report:
    """What happened to the thinking in the call that gave this reply. Empty for any other message."""
    if not isinstance(message, BaseMessage):
        raise TypeError(f"report() takes one message, such as result['messages'][-1], not a {type(message).__name__}.")
    return Report.load(message.response_metadata.get(KEY)) or Report()


def forget(
    messages: Iterable[MessageLikeRepresentation],
    *,
    reply_store: BaseStore | None = None,
    scope: str | None = None,
    thread_id: object = None,
) -> list[BaseMessage]:
    """Copies of the messages without thinking, summaries or records, any of which could hold something erased.

    Ids are kept, so `graph.update_state(config, {"messages": forget(messages)})` replaces the stored ones. It
    doesn't remove a message that you have left out: for that, delete the thread first.
    `reply_store` loses all that it has for the `scope`, and all that was made under the `thread_id`.
    """
    copies = [_forgotten(message) for message in listed(messages, "forget")]
    forget_replies(lambda: to_turns(copies), store_for(reply_store), scope, thread_id)
    return copies


def listed(messages: Iterable[MessageLikeRepresentation], function: str) -> list[BaseMessage]:
    if isinstance(messages, str | dict | BaseMessage):
        kind = type(messages).__name__
        raise TypeError(f"{function}() takes a list of messages, such as state['messages'], not a {kind}.")
    return convert_to_messages(messages)


def _forgotten(message: BaseMessage) -> BaseMessage:
    metadata = without(message.response_metadata, KEY, READABLE)
    # Other providers keep their reasoning here.
    extra = without(message.additional_kwargs, "reasoning", "reasoning_content")
    content = message.content
    if message.type == "human" and (KEY in message.response_metadata or _is_summary_message(message)):
        content = FORGOTTEN
    elif isinstance(content, list) and message.type in ("ai", "AIMessageChunk"):
        content = [block for block in content if not _may_remember(block)]
    return message.model_copy(update={"content": content, "response_metadata": metadata, "additional_kwargs": extra})


def _is_summary_message(message: BaseMessage) -> bool:
    """A front end keeps only its text."""
    return message.additional_kwargs.get("lc_source") == "summarization" or message.text.startswith(SUMMARY_HEADING)


def _may_remember(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    block = block["value"] if block.get("type") == "non_standard" else block
    return block.get("type") in blocks.FOREIGN_REASONING or blocks.may_remember(block)
