"""Adds up a stream's events into the message that an unstreamed call would give, and says what is new at each."""

import json
from collections.abc import Callable, Sequence
from typing import Any, Literal

from .blocks import guarded
from .content import Json, without

Piece = tuple[Literal["start", "open", "text", "thinking", "json", "close", "retract"], int, Any]
"""`start` has the message's header; `open` and `close` a block; `text`, `thinking` and `json` a string.

`retract` has a tool call that was opened and must not run: it is unfinished, or its model declined.
The number counts blocks, and is never used twice.
"""

_TEXT_DELTAS: dict[str, Literal["text", "thinking"]] = {"text_delta": "text", "thinking_delta": "thinking"}


class Assembler:
    def __init__(self, may_run: Callable[[Json], bool] = bool, *, hold_calls: bool = False) -> None:
        """With `hold_calls`, all from the first tool call on is held back, in case a fallback follows."""
        self.header: Json = {}
        self._may_run, self._hold_calls = may_run, hold_calls
        self._blocks: dict[int, Json] = {}
        self._open: dict[int, tuple[int, list[str]]] = {}  # the API's index -> our number, and the pieces so far
        self._count = 0
        self._held: list[Piece] | None = None

    @property
    def finished(self) -> bool:
        return bool(self.header.get("stop_reason"))

    def message(self) -> Json:
        return {**self.header, "content": list(self._blocks.values())}

    def take(self) -> Json:
        """The message, leaving room for the one that resumes it. The numbers go on."""
        message, self.header, self._blocks = self.message(), {}, {}
        return message

    def feed(self, event: Json) -> Sequence[Piece]:
        kind = event.get("type")
        pieces: Sequence[Piece] = ()
        if kind == "content_block_delta":
            pieces = self._delta(event["index"], event["delta"])
        elif kind == "content_block_start":
            pieces = self._start(event["index"], event["content_block"])
        elif kind == "content_block_stop":
            pieces = self._stop(event["index"], event.get("incomplete", False))
        elif kind == "message_start":
            self.header = without(event["message"], "content")
            pieces = [("start", 0, self.header)]
            for index, block in enumerate(event["message"].get("content") or ()):  # a call from code may be here whole
                pieces = [*pieces, *self._start(index, block), *self._stop(index, False)]
        elif kind == "message_delta":
            usage = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
            self.header = self.header | event["delta"] | {"usage": (self.header.get("usage") or {}) | usage}
            self.header |= {
                key: value for key, value in without(event, "type", "delta", "usage").items() if value is not None
            }
            pieces = [piece for index in list(self._open) for piece in self._stop(index, False)]
        return self._hold(pieces, kind in ("message_delta", "message_stop")) if self._hold_calls else pieces

    def _start(self, index: int, block: Json) -> list[Piece]:
        number, self._count = self._count, self._count + 1
        pieces: list[Piece] = []
        if block.get("type") == "fallback":
            declined = [n for n, earlier in self._blocks.items() if earlier.get("type") == "tool_use"]
            pieces += [("retract", n, self._blocks.pop(n)) for n in declined]
            self.header = self.header | {"model": block.get("to", {}).get("model", self.header.get("model"))}
        self._blocks[number] = block = dict(block)
        self._open[index] = (number, [])
        return [*pieces, ("open", number, dict(guarded(block, self._may_run)))]

    def _delta(self, index: int, delta: Json) -> Sequence[Piece]:
        number, parts = self._open[index]
        kind = delta["type"]
        if field := _TEXT_DELTAS.get(kind):
            parts.append(delta[field])
            return ((field, number, delta[field]),) if delta[field] else ()
        block = self._blocks[number]
        if kind == "input_json_delta":
            parts.append(delta["partial_json"])
            return (("json", number, delta["partial_json"]),) if block["type"] == "tool_use" and parts[-1] else ()
        if kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        elif kind in ("signature_delta", "compaction_delta"):
            block |= without(delta, "type")
        else:  # a kind of delta that is newer than this code: text adds up, and anything else replaces
            for key, value in without(delta, "type").items():
                block[key] = block[key] + value if isinstance(value, str) and isinstance(block.get(key), str) else value
        return ()

    def _stop(self, index: int, incomplete: bool) -> list[Piece]:
        if index not in self._open:
            return []
        number, parts = self._open.pop(index)
        block, text = self._blocks[number], "".join(parts)
        if "input" in block:
            try:
                block["input"] = json.loads(text) if text else block["input"]
            except ValueError:
                incomplete = True
        elif parts:
            field = "thinking" if block["type"] == "thinking" else "text"
            block[field] = (block.get(field) or "") + text
        if incomplete:
            del self._blocks[number]
            return [("retract", number, block)] if block["type"] == "tool_use" else []
        return [("close", number, guarded(block, self._may_run))]

    def _hold(self, pieces: Sequence[Piece], last: bool) -> list[Piece]:
        passed: list[Piece] = []
        for piece in pieces:
            if self._held is None and piece[0] == "open" and piece[2].get("type") == "tool_use":
                self._held = []
            if self._held is None:
                passed.append(piece)
            elif piece[0] == "retract":
                self._held = [held for held in self._held if held[1] != piece[1]]
            else:
                self._held.append(piece)
        if last and self._held is not None:
            passed, self._held = passed + self._held, None
        return passed
