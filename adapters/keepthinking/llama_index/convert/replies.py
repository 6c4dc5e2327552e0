"""The core's replies to LlamaIndex responses."""

from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CitationBlock,
    CompletionResponse,
    MessageRole,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from pydantic import Field

from ...adapter import Json, Result, usage
from ...adapter import blocks as rules
from ..attached import Replies, attach
from ..stored import HIDDEN, KEY, carrier, information
from . import hidden, raw


class AnthropicChatResponse(ChatResponse):
    citations: list[dict[str, Any]] = Field(default_factory=list)


class AnthropicCompletionResponse(CompletionResponse):
    citations: list[dict[str, Any]] = Field(default_factory=list)


def to_response(result: Result, delta: str | None = None) -> AnthropicChatResponse:
    shown, rest = hidden.split(result.content)
    message = ChatMessage(role=MessageRole.ASSISTANT, blocks=[to_block(block) for block in shown])
    ours = {KEY: result.stored} | ({HIDDEN: rest} if rest else {})
    if held := information(message):
        held.update(ours)
    elif result.needed or rest:
        message.blocks.insert(0, carrier(ours))
    content = [block for block in result.content if block["type"] != rules.PAUSE]
    # `TokenCountingHandler` takes `prompt_tokens` first. The API's `input_tokens` leaves out what was cached.
    figures = result.usage | {"prompt_tokens": usage.input_tokens(result.usage)}
    return AnthropicChatResponse(
        message=message,
        delta=delta,
        raw=raw.of_message(result.header | {"content": content, "usage": figures}, streamed=delta is not None),
        additional_kwargs={
            "usage": figures,
            "stop_reason": result.header.get("stop_reason"),
            "keepthinking_report": str(result.report),  # for traces; it isn't stored with the message
        },
        citations=[citation for block in result.content for citation in citations_of(block)],
    )


def citations_of(block: Json) -> list[Json]:
    return (block.get("citations") or []) if block["type"] == "text" else []


def to_block(block: Json) -> Any:
    if block["type"] == "text":
        return TextBlock(text=block["text"])
    if block["type"] == "thinking":
        return ThinkingBlock(content=block["thinking"], additional_information={"signature": block["signature"]})
    if block["type"] == "tool_use":
        return ToolCallBlock(tool_call_id=block["id"], tool_name=block["name"], tool_kwargs=block["input"] or {})
    cited = TextBlock(text=block["text"])
    return CitationBlock(
        cited_content=cited, source=block["source"], title=block["title"], additional_location_info=block["place"]
    )


def to_completion(response: AnthropicChatResponse) -> AnthropicCompletionResponse:
    completion = AnthropicCompletionResponse(
        text=response.message.content or "",
        delta=response.delta,
        raw=response.raw,
        additional_kwargs=response.additional_kwargs,
        citations=response.citations,
    )
    attach(completion, Replies([response.message]))
    return completion
