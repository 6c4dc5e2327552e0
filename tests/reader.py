"""Rebuilds the prompt from what Claude reads, as Claude has to. It shares nothing with the library's own code."""

import json
import re
from difflib import SequenceMatcher

QUOTE = r'"(?:[^"\\]|\\.)*"'
STATEMENT = re.compile(
    r"(?P<lead>(?:Corrected in|Added to|All that|For now,) the system prompt[^\n]*)"
    r"(?:\n<(?P<tag>text-\w+)>\n(?P<body>.*?)\n</(?P=tag)>)?",
    re.DOTALL,
)
FORMAT_1 = ("System prompt edits.", "Prompt edits:", "This is now the whole system prompt", "The earlier system prompt")


def lines_of(text):
    """Blank lines, and a comma at a line's end, carry no meaning."""
    return [line.rstrip().removesuffix(",") for line in text.split("\n") if line.strip()]


def prompt_in_force(seen):
    blocks = seen.instructions[len(system_blocks(seen)) :]
    lines = [line for line in after_format_1(seen.system.strip(), blocks).split("\n") if line.strip()]
    for block in blocks:
        for statement in STATEMENT.finditer(block) if STATEMENT.match(block) else ():
            body = statement["body"] and [line for line in statement["body"].split("\n") if line.strip()]
            obey(lines, statement["lead"], body or [])
    return "\n".join(lines)


def system_blocks(seen):
    system = seen.body.get("system") or []
    return [system] if isinstance(system, str) else system


def find(lines, lead, side):
    quoted = re.search(rf"{side} the line ({QUOTE})", lead)
    if not quoted:
        return None
    start, _, end = json.loads(quoted[1]).partition(" ... ")
    trimmed = [line.strip().removesuffix(",") for line in lines]
    start, end = (start, end.removesuffix(",")) if end else (start.removesuffix(","), "")
    fits = [
        i for i, line in enumerate(trimmed) if (line.startswith(start) and line.endswith(end) if end else line == start)
    ]
    # The line may itself be corrected by a later statement of the same message.
    return fits[0] if fits else most_like(lines, start)


def most_like(lines, line):
    return max(
        range(len(lines)),
        key=lambda i: (
            SequenceMatcher(None, lines[i].split(), line.split()).ratio()
            + SequenceMatcher(None, lines[i], line).ratio()
        ),
    )


def without_context(lines, at, end, body):
    """A statement repeats the headings and fences that its lines fall under."""
    above, below = iter(lines[:at]), lines[end:]
    while (
        len(body) > 1
        and re.search(r"^(#|<|```|-{4})|[:\[{]$", body[0].strip())
        and any(body[0].strip() in line for line in above)
    ):
        opener, body = body[0].strip(), body[1:]
        closer = re.sub(r"^<(\w+).*", r"</\1>", re.sub(r"^```.*", "```", opener))
        if len(body) > 1 and body[-1].strip() == closer and any(closer in line for line in below):
            body = body[:-1]
    return body


def obey(lines, lead, body):
    after, before = find(lines, lead, "after"), find(lines, lead, "before")
    if lead.startswith("Corrected"):
        line = next(line for line in body if line not in lines) if body else lead.partition(": ")[2]
        lines[most_like(lines, line)] = line
        return
    if lead.startswith("All that"):
        start, end = 0 if after is None else after + 1, len(lines) if before is None else before
    elif "at the end of the section" in lead:
        title = max(i for i, line in enumerate(lines) if line in body[:3] and re.search(r"^(#|<\w|```)|:$", line))
        start = end = next(
            i
            for i in range(title + 1, len(lines) + 1)
            if i == len(lines)
            or lines[i].startswith("#")
            or (lines[i] in body[-2:] and lines[i].startswith(("</", "```")))
        )
    else:
        start = end = after + 1 if after is not None else 0 if "at its start" in lead else len(lines)
    lines[start:end] = without_context(lines, start, end, body)


def after_format_1(text, blocks):
    """Histories that the first release stored still carry its edit scripts."""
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
        if line.startswith(FORMAT_1):
            text, edits = settled() if line.startswith(FORMAT_1[:2]) else body, []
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
