"""Where a LlamaIndex message keeps its record, and what users can do with stored messages without a key.

All of it is in the first `ThinkingBlock`'s `additional_information`. Unlike `additional_kwargs`, that is not counted
by `Memory`, pasted into prompts or sent to other providers.
"""

from collections.abc import Iterable
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, CompletionResponse, TextBlock, ThinkingBlock

from ..adapter import FORGOTTEN, SUMMARY_HEADING, Json, Report
from . import attached, engines
from .convert import hidden

KEY = "keepthinking"
"""The record: one ASCII string."""
HIDDEN = "keepthinking_content"
"""What LlamaIndex has no block for; see `hidden.py`."""


def carrier(information: Json) -> ThinkingBlock:
    """Holds our entries where there is no thinking. It goes first: Gemini's converter repeats a text before it."""
    return ThinkingBlock(content=None, additional_information=information)


def information(message: ChatMessage) -> Json:
    return next((block.additional_information for block in message.blocks if isinstance(block, ThinkingBlock)), {})


def is_summary_message(message: ChatMessage) -> bool:
    """A front end, and `to_stock`, keep only its text."""
    return message.role == "user" and (KEY in information(message) or str(message.content).startswith(SUMMARY_HEADING))


def report(reply: Any) -> Report:
    """What happened to the thinking in the call that gave this message, or this response of a model, agent or engine.

    A stream has its report once it has been read to the end.
    """
    if isinstance(reply, engines.RESPONSES | CompletionResponse):
        replies = attached.read(reply, attached.Replies) or [ChatMessage()]
        # A memory block may have called the model after the answer.
        reply = engines.with_text(replies, getattr(reply, "response", "")) or replies[-1]
    message = getattr(reply, "message", None) or getattr(reply, "response", reply)
    if not isinstance(message, ChatMessage):
        raise TypeError(f"report() takes one message or one response, not a {type(reply).__name__}.")
    return Report.load(information(message).get(KEY)) or Report()


def listed(messages: Iterable[ChatMessage], function: str) -> list[ChatMessage]:
    for message in (given := list(messages)):
        if not isinstance(message, ChatMessage):
            raise TypeError(f"{function}() takes a list of ChatMessage, but it holds a {type(message).__name__}.")
    return given


def forgotten(message: ChatMessage) -> ChatMessage:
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
