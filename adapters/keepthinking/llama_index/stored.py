"""Where a LlamaIndex message keeps its record, and how users read its report without a key.

All of it is in the first `ThinkingBlock`'s `additional_information`. Unlike `additional_kwargs`, that is not counted
by `Memory`, pasted into prompts or sent to other providers.
"""

from collections.abc import Iterable
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, CompletionResponse, ThinkingBlock

from ..adapter import SUMMARY_HEADING, Json, Report
from . import attached, engines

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
