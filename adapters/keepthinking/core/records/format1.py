"""Reads the edit scripts that record format 1 stored for a change of prompt or memory. None is written any more.

A script's first block is a heading, followed in the same block by the whole new text if there are no edits. Each edit
is a block of its own: one line that points at the old passage, then the new lines.
"""

import json
import re

from ..api.content import Json

_STRING = r'"(?:[^"\\]|\\.)*"'
_POINTER = re.compile(
    rf"(Replace|Remove|After) ({_STRING})(?: \(no\. (\d+)\))?(?: through ({_STRING})(?: \(no\. (\d+)\))?)?"
)


def restates_all(script: list[Json]) -> bool:
    return len(script) == 1


def apply(old: str, script: list[Json]) -> str:
    heading, *edits = (block["text"] for block in script)
    if not edits:
        return str(heading.partition("\n")[2])
    pieces, done = [], 0
    for edit in edits:
        pointer, _, text = edit.partition("\n")
        start, end = _locate(old, pointer)
        pieces += [old[done:start], text]
        done = end
    return "".join([*pieces, old[done:]])


def _locate(old: str, pointer: str) -> tuple[int, int]:
    match = _POINTER.match(pointer)
    if match is None:
        edge = len(old) if pointer.startswith("At the end") else 0
        return edge, edge

    def span(quoted: str, number: str | None) -> tuple[int, int]:
        quote, start = json.loads(quoted), -1
        for _ in range(int(number or 1)):
            start = old.find(quote, start + 1)
        return start, start + len(quote)

    start, end = span(match[2], match[3])
    if match[4]:
        end = span(match[4], match[5])[1]
    return (end, end) if match[1] == "After" else (start, end)
