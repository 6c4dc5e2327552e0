"""Reads the edit scripts in histories that the first release stored, independently of the library."""

import json

HEADINGS = ("System prompt edits.", "Prompt edits:", "This is now the whole system prompt", "The earlier system prompt")


def after_scripts(text, blocks):
    edits = []

    def settled():
        result = text
        for start, end, new in reversed(edits):
            result = result[:start] + new + result[end:]
        return result

    def quoted(line):
        quote, length = json.JSONDecoder().raw_decode(line)
        rest, start = line[length:], -1
        number = int(rest[6 : rest.index(")")]) if rest.startswith(" (no. ") else 1
        for _ in range(number):
            start = text.index(quote, start + 1)
        return start, start + len(quote), rest[rest.index(")") + 1 :] if rest.startswith(" (no. ") else rest

    for block in blocks:
        line, _, body = block.partition("\n")
        verb, _, pointer = line.partition(" ")
        if line.startswith(HEADINGS):
            text, edits = settled() if line.startswith(HEADINGS[:2]) else body, []
        elif line in ("At the start, add:", "At the end, add:"):
            edits.append((0, 0, body) if "start" in line else (len(text), len(text), body))
        elif verb in ("Replace", "Remove", "After") and pointer.startswith('"'):
            try:
                start, end, rest = quoted(pointer)
                end = quoted(rest.removeprefix(" through "))[1] if rest.startswith(" through ") else end
            except ValueError:  # an edit of a text that a summary swallowed; a whole prompt must follow
                text, edits = "(unknown)", []
                continue
            edits.append((end if verb == "After" else start, end, body))
    return settled()
