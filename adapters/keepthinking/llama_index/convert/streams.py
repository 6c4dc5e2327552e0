"""The core's stream to LlamaIndex responses. The last response is the whole reply, which `replies.py` makes."""

from collections.abc import Iterator
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock, ThinkingBlock
from pydantic_core import from_json

from ...adapter import Json, Progress
from . import raw
from .replies import AnthropicChatResponse, citations_of, to_block

_GROWTH = 1.1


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
                elif cited := citations_of(value):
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
