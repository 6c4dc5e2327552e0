"""Adds up a stream's events into the message that an unstreamed call would give, and says what is new at each."""

import json
from collections.abc import Callable, Sequence
from typing import Any, Literal

from .content import Json, without
from .not_run import UNAVAILABLE

Piece = tuple[Literal["start", "open", "text", "thinking", "json", "close", "retract"], int, Any]
"""`start` has the message's header; `open` and `close` a block; `text`, `thinking` and `json` a string.

`retract` has a tool call that was opened and must not run: it or its reply is unfinished, or its model declined.
The number counts blocks, and is never used twice.
"""

GOES_ON = ("pause_turn", "compaction")
"""The stop reasons of a turn that another request is to carry on."""
_TEXT_DELTAS: dict[str, Literal["text", "thinking"]] = {"text_delta": "text", "thinking_delta": "thinking"}


def _given(fields: Json) -> Json:
    """A null at the end of a stream doesn't take back what its start has said, such as the container."""
    return {key: value for key, value in fields.items() if value is not None}


class Assembler:
    def __init__(
        self,
        shown: Callable[[Json, str | None], Json] = lambda block, stop_reason: block,
        *,
        hold_calls: bool = False,
        awaited: Callable[[Json], bool] | None = None,
    ) -> None:
        """`shown` gives a block as the application gets it from a reply with that stop reason.

        With `hold_calls`, all from the first tool call on is held back, in case a fallback follows. With `awaited`, all
        is held back until such a block opens, and a reply without one is discarded.
        """
        self.header: Json = {}
        self._shown, self._hold_calls, self._awaited = shown, hold_calls, awaited
        self._blocks: dict[int, Json] = {}
        self._open: dict[int, tuple[int, list[str]]] = {}  # the API's index -> our number, and the pieces so far
        self._runnable: dict[int, Json] = {}  # the calls that have been opened under their own names
        self._count = 0
        self._held: list[Piece] | None = None
        self._before_awaited: list[Piece] = []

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
            usage = (self.header.get("usage") or {}) | _given(event.get("usage") or {})
            changes = _given(event["delta"] | without(event, "type", "delta")) | {"usage": usage}
            self.header = event["delta"] | self.header | changes
            pieces = [piece for index in list(self._open) for piece in self._stop(index, False)]
            pieces += self._retract(list(self._runnable), self.header["stop_reason"]) if self.finished else []
        elif kind == "message_stop":  # Bedrock puts a guardrail's verdict here
            self.header = self.header | without(event, "type")
        if self._hold_calls:
            pieces = self._hold(pieces, kind in ("message_delta", "message_stop"))
        return self._await(pieces, self._awaited) if self._awaited else pieces

    def abandon(self) -> list[Piece]:
        """For a stream that has broken off: an application may keep what it has been given so far."""
        held = self._held is not None or self._awaited
        return [] if held or self.finished else self._retract(list(self._runnable), None)

    def _retract(self, numbers: list[int], stop_reason: str | None) -> list[Piece]:
        calls = {number: self._runnable.pop(number) for number in numbers if number in self._runnable}
        shown = {number: self._shown(call, stop_reason) for number, call in calls.items()}
        return [("retract", number, call) for number, call in shown.items() if call["name"].endswith(UNAVAILABLE)]

    def _start(self, index: int, block: Json) -> list[Piece]:
        number, self._count = self._count, self._count + 1
        pieces: list[Piece] = []
        if block.get("type") == "fallback":
            declined = [n for n, earlier in self._blocks.items() if earlier.get("type") == "tool_use"]
            pieces += [("retract", n, self._blocks.pop(n)) for n in declined]
            self._runnable.clear()
            self.header = self.header | {"model": block.get("to", {}).get("model", self.header.get("model"))}
        self._blocks[number] = block = dict(block)
        self._open[index] = (number, [])
        shown = self._shown(block, "tool_use")
        if block.get("type") == "tool_use" and not shown["name"].endswith(UNAVAILABLE):
            self._runnable[number] = block
        return [*pieces, ("open", number, dict(shown))]

    def _delta(self, index: int, delta: Json) -> Sequence[Piece]:
        number, parts = self._open[index]
        block, kind = self._blocks[number], delta["type"]
        if (field := _TEXT_DELTAS.get(kind)) and field == block["type"]:
            parts.append(delta[field])
            return ((field, number, delta[field]),) if delta[field] else ()
        if kind == "input_json_delta":
            parts.append(delta["partial_json"])
            return (("json", number, delta["partial_json"]),) if block["type"] == "tool_use" and parts[-1] else ()
        if kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        elif kind in ("signature_delta", "compaction_delta"):
            block |= without(delta, "type")
        else:  # a kind of delta or block that is newer than this code: text adds up, and anything else replaces
            for key, value in without(delta, "type").items():
                block[key] = block[key] + value if isinstance(value, str) and isinstance(block.get(key), str) else value
        return ()

    def _stop(self, index: int, incomplete: bool) -> list[Piece]:
        if index not in self._open:
            return []
        number, parts = self._open.pop(index)
        block, text = self._blocks[number], "".join(parts)
        if block["type"] in ("text", "thinking"):
            block[block["type"]] = (block.get(block["type"]) or "") + text
        elif text:
            try:
                block["input"] = json.loads(text)
            except (ValueError, RecursionError):
                incomplete = True
        if incomplete:
            del self._blocks[number]
            return self._retract([number], None)
        return [("close", number, self._shown(block, "tool_use"))]

    def _await(self, pieces: Sequence[Piece], awaited: Callable[[Json], bool]) -> list[Piece]:
        held = self._before_awaited
        held += pieces
        if self.header.get("stop_reason") in GOES_ON or any(p[0] == "open" and awaited(p[2]) for p in pieces):
            self._awaited = None
            return held
        if self.finished:
            held.clear()
        return []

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
