"""An agent wraps the newest question in its `state_prompt` and stores it bare. Thinking is bound to the wrapped one."""

from llama_index.core.base.llms.types import ChatMessage, TextBlock, ThinkingBlock

from ...adapter import Json, name_of
from ..stored import information

WRAPPER = "keepthinking_wrapper"


def last_text(message: ChatMessage | None) -> TextBlock | None:
    """The block that an agent formats with its `state_prompt`."""
    return next((b for b in reversed(message.blocks) if isinstance(b, TextBlock)), None) if message else None


def wrapper_of(text: str, formatted: str) -> Json | None:
    """What was put round `text`, without a copy of it. Any other change may be a redaction, and isn't repeated."""
    wrapped = text and text in formatted and text != formatted
    return {"of": name_of(text), "parts": formatted.split(text)} if wrapped else None


def wrap(question: ChatMessage | None, wrapper: Json) -> None:
    block = last_text(question)
    if block is not None and name_of(block.text) == wrapper["of"]:
        block.text = block.text.join(wrapper["parts"])


def with_wrapper(reply: ChatMessage, wrapper: Json) -> ChatMessage:
    blocks = [block.model_copy(deep=True) if isinstance(block, ThinkingBlock) else block for block in reply.blocks]
    copy = reply.model_copy(update={"blocks": blocks})
    information(copy)[WRAPPER] = wrapper
    return copy
