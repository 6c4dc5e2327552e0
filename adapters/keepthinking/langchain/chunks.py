"""The core's stream to LangChain chunks."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk

from ..adapter import Json, Piece, Progress, Result, not_run, without
from . import upstream
from .replies import closing_metadata, header_of


class Chunker:
    """Writes chunks whose sum is the reply, in each of LangChain's formats.

    Text, thinking and tool arguments stream. Citations and all other blocks come whole when they end, because the
    v3 event bridge overwrites what it can't add up.
    """

    def __init__(
        self, history: Sequence[BaseMessage], info: Json, *, as_strings: bool, may_fall_back: bool, with_usage: bool
    ) -> None:
        """With `as_strings`, as the stock class does where only text is expected, text comes as plain strings."""
        self._history, self._info, self._as_strings, self._with_usage = history, info, as_strings, with_usage
        self._named_last = may_fall_back  # chunks add strings up, so the model can be named only once
        self._opening: Json | None = None

    def chunks(self, item: Progress | Result) -> Iterator[ChatGenerationChunk]:
        return self._last(item) if isinstance(item, Result) else self._pieces(item.pieces)

    def _pieces(self, pieces: Iterable[Piece]) -> Iterator[ChatGenerationChunk]:
        for kind, index, value in pieces:
            if kind == "text":
                yield _chunk(value if self._as_strings else [{"type": "text", "text": value, "index": index}], value)
            elif kind == "thinking":
                yield _chunk([{"type": "thinking", "thinking": value, "index": index}])
            elif kind == "json":
                yield _call_chunk({"type": "input_json_delta", "partial_json": value}, index, args=value)
            elif kind == "open":
                yield from self._open(index, value)
            elif kind == "close":
                yield from self._close(index, value)
            elif kind == "retract":  # names add up, so this leaves a name that no tool has
                yield _call_chunk({"type": "tool_use", "name": not_run.UNFINISHED}, index, name=not_run.UNFINISHED)
            else:
                self._opening = {} if self._named_last else {"model_name": value.get("model")}
                if not self._as_strings:  # else it waits for the first block: a string can't become a list cleanly
                    yield from self._first()

    def _first(self) -> Iterator[ChatGenerationChunk]:
        if self._opening is not None:
            first = _chunk("" if self._as_strings else [])
            first.message.response_metadata |= self._opening
            first.generation_info, self._opening = self._info or None, None
            yield first

    def _open(self, index: int, block: Json) -> Iterator[ChatGenerationChunk]:
        kind = block["type"]
        if kind != "text" or index or block.keys() != {"type", "text"}:
            self._as_strings = False
        yield from self._first()
        if kind == "tool_use":
            args = json.dumps(block["input"]) if block.get("input") else ""
            yield _call_chunk(block, index, name=block["name"], id_=block["id"], args=args)
        elif kind == "thinking":
            yield _chunk([{"type": "thinking", "thinking": block.get("thinking") or "", "index": index}])
        elif kind == "text" and block["text"]:
            yield from self._pieces([("text", index, block["text"])])

    def _close(self, index: int, block: Json) -> Iterator[ChatGenerationChunk]:
        kind = block["type"]
        if kind in ("text", "thinking"):
            if len(block) > 2:  # it has more than its type and the text that was streamed: a signature or citations
                yield _chunk([{**block, kind: "", "index": index}])
        elif kind != "tool_use":
            yield _chunk([{**block, "index": index}])

    def _last(self, result: Result) -> Iterator[ChatGenerationChunk]:
        yield from self._first()
        header = header_of(result) if self._named_last else without(header_of(result), "model_name")
        message = AIMessageChunk(
            content="" if self._as_strings else [],
            response_metadata=header | closing_metadata(result, self._history),
            usage_metadata=upstream.usage_metadata(result.usage) if self._with_usage else None,
            chunk_position="last",
        )
        yield ChatGenerationChunk(message=message)


_BLANK = ChatGenerationChunk(message=AIMessageChunk(content=[]))


def _chunk(content: Any, text: str = "", **fields: Any) -> ChatGenerationChunk:
    """A copy of a blank chunk: validating a new one takes longer than all else that an event needs."""
    own: Json = {"additional_kwargs": {}, "tool_calls": [], "invalid_tool_calls": [], "tool_call_chunks": []}
    update = {"content": content, "response_metadata": {"model_provider": "anthropic"}, **own, **fields}
    return _BLANK.model_copy(update={"message": _BLANK.message.model_copy(update=update), "text": text})


def _call_chunk(
    block: Json, index: int, *, name: str | None = None, id_: str | None = None, args: str = ""
) -> ChatGenerationChunk:
    content: list[Any] = [{**block, "index": index}]
    piece: Any = {"type": "tool_call_chunk", "name": name, "id": id_, "args": args, "index": index}
    if args and "{" not in args:  # LangChain would try at length to read it as an object, and then list it so
        unread = {"type": "invalid_tool_call", "name": name, "id": id_, "args": args, "error": None}
        return _chunk(content, tool_call_chunks=[piece], invalid_tool_calls=[unread])
    metadata = {"model_provider": "anthropic"}
    return ChatGenerationChunk(
        message=AIMessageChunk(content=content, tool_call_chunks=[piece], response_metadata=metadata)
    )
