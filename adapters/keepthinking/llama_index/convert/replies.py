"""The core's replies to LlamaIndex responses, whole and streamed."""

from collections.abc import Iterator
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
from pydantic_core import from_json

from ...adapter import Json, Progress, Result, usage
from ...adapter import blocks as rules
from ..attached import Replies, attach
from ..stored import HIDDEN, KEY, carrier, information
from . import hidden, raw

_GROWTH = 1.1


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
        citations=[citation for block in result.content for citation in _citations(block)],
    )


def _citations(block: Json) -> list[Json]:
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


class GrowingJson:
    """Reads unfinished JSON only each time it has grown by a tenth, so that the cost is linear in its length."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._size = self._next = 0.0

    def add(self, text: str) -> Json | None:
        self._parts.append(text)
        self._size += len(text)
        if self._size < self._next:
            return None
        self._next = self._size * _GROWTH
        try:
            value = from_json("".join(self._parts).encode(errors="replace"), allow_partial="trailing-strings")
        except ValueError:
            return None
        return value if isinstance(value, dict) else None


class Responses:
    """Each response has the reply so far, and what is new in `delta` or `additional_kwargs["thinking_delta"]`."""

    def __init__(self) -> None:
        self._blocks: dict[int, Any] = {}
        self._arguments: dict[int, GrowingJson] = {}
        self._citations: list[Json] = []

    def after(self, progress: Progress) -> Iterator[AnthropicChatResponse]:
        blocks, (event, pieces) = self._blocks, progress
        for kind, number, value in pieces:
            text = thought = ""
            if kind == "text":
                text = value
                blocks[number] = TextBlock(text=blocks[number].text + text)
            elif kind == "thinking":
                thought = value
                blocks[number] = ThinkingBlock(content=blocks[number].content + thought)
            elif kind == "json":
                if (arguments := self._arguments[number].add(value)) is not None:
                    blocks[number] = blocks[number].model_copy(update={"tool_kwargs": arguments})
            elif kind == "retract":
                blocks.pop(number, None)
            elif kind == "start" or value["type"] not in ("text", "thinking", "tool_use"):
                continue
            else:
                blocks[number] = to_block({"text": "", "thinking": "", "signature": "", "input": {}} | value)
                if kind == "open":
                    text, thought = value.get("text", ""), value.get("thinking", "")
                    self._arguments[number] = GrowingJson()
                elif cited := _citations(value):
                    self._citations = self._citations + cited
            yield self._response(text, thought, event)

    def _response(self, text: str, thought: str, event: Json) -> AnthropicChatResponse:
        # The lists are filled afterwards, or pydantic would check every earlier item again for each event.
        message = ChatMessage(role=MessageRole.ASSISTANT, blocks=[], additional_kwargs={"thinking_delta": thought})
        extra = {"thinking_delta": thought} if thought else {}
        response = AnthropicChatResponse(
            message=message, delta=text, raw=raw.of_event(event), additional_kwargs=extra, citations=[]
        )
        message.blocks.extend(self._blocks.values())
        response.citations.extend(self._citations)
        return response
