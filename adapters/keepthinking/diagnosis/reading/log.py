"""Reads a capture one entry at a time: JSON Lines, a JSON array, or objects one after another."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from ...core.api.content import Json
from ...core.api.stream import Assembler
from .request import Unreadable

LIMIT = 64_000_000
"""Characters in one entry: twice what the API takes, since a log may escape or indent it."""
_CHUNK = 1 << 16
_LONGEST_TOKEN = 16  # an error this near the end of the buffer may be only a cut-off literal or escape
_NOT_SPACE = re.compile(r"[^ \t\r\n\ufeff]")  # joined files have a byte-order mark at each joint
_EVENT = re.compile(r"^data: *(\{.*)", re.MULTILINE)
_decode = json.JSONDecoder().raw_decode


class Entry(NamedTuple):
    line: int
    body: Any
    response: Any


def read_log(file: BinaryIO, limit: int = LIMIT) -> Iterator[Entry]:
    """An entry is a request body, or an object with one under "request" and perhaps a "response"."""
    for line, value in _Reader(file, limit).values():
        if isinstance(value, dict) and "messages" not in value and "request" in value:
            yield Entry(line, value["request"], _response(line, value.get("response")))
        else:
            yield Entry(line, value, None)


def _response(line: int, response: Any) -> Json | None:
    """A response may be logged as the text of its body. One that holds no whole message counts as an error."""
    if response is None or isinstance(response, dict):
        return response
    if not isinstance(response, str):
        raise Unreadable(f'line {line}: "response" must be an object, or the text of the response\'s body')
    try:
        if response.lstrip().startswith("{"):
            return dict(json.loads(response))
        stream = Assembler()
        for data in _EVENT.findall(response):
            stream.feed(json.loads(data))
        return stream.message() if stream.finished else {"type": "error", "error": response}
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return {"type": "error", "error": response}  # cut off, or a gateway's own page


class _Reader:
    def __init__(self, file: BinaryIO, limit: int) -> None:
        self._file, self._limit = file, limit
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
        self._text, self._at, self._line = "", 0, 1

    def values(self) -> Iterator[tuple[int, Any]]:
        while first := self._peek():
            if first == "[":
                yield from self._array()
            else:
                yield self._value()

    def _array(self) -> Iterator[tuple[int, Any]]:
        self._move(self._at + 1)
        while (following := self._peek()) != "]":
            if not following:
                raise Unreadable(f"line {self._line}: the file ends before its array is closed")
            yield self._value()
            if (following := self._peek()) == ",":
                self._move(self._at + 1)
            elif following not in ("]", ""):
                raise Unreadable(f"line {self._line}: not valid JSON (expecting ',' or ']' after a request)")
        self._move(self._at + 1)

    def _value(self) -> tuple[int, Any]:
        line = self._line
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut_off = error.msg.startswith("Unterminated") or len(self._text) - error.pos < _LONGEST_TOKEN
                found = line + self._text.count("\n", self._at, error.pos)
                held = len(self._text) - self._at
                if cut_off:
                    self._check_size(held)
                # Doubling what is held keeps the repeated parsing linear.
                if cut_off and self._fill(min(held, self._limit - held + 1)):
                    continue
                where = "" if found == line else f", on line {found}"
                reason = error.msg.removesuffix(" at").removesuffix(" starting")
                near = self._text[error.pos : error.pos + _LONGEST_TOKEN].partition("\n")[0]
                at = repr(near) if near else "the end of the line"
                raise Unreadable(f"line {line}: not valid JSON ({reason} at {at}{where})") from None
            except (RecursionError, ValueError):
                raise Unreadable(f"line {line}: the JSON is nested too deeply or has too long a number") from None
            self._check_size(end - self._at)
            self._move(end)
            return line, value

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise Unreadable(f"line {self._line}: this request is over the limit of {self._limit:,} characters")

    def _peek(self) -> str:
        """Move to the next character that isn't white space, and give it. Empty at the end."""
        while not (match := _NOT_SPACE.search(self._text, self._at)):
            self._move(len(self._text))
            if not self._fill(0):
                return ""
        self._move(match.start())
        return match[0]

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _fill(self, size: int) -> bool:
        data = self._file.read(max(size, _CHUNK))
        try:
            more = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            line = self._line + self._text.count("\n", self._at) + len(error.object[: error.end].splitlines()) - 1
            raise Unreadable(f"line {line}: this isn't UTF-8 text. Save the file as UTF-8") from None
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(data)
