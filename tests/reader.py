"""Rebuilds the prompt from what Claude reads, as Claude has to. It shares nothing with the library's own code.

It joins the text blocks, so it can't tell our words from the application's by where a block ends.
"""

import json
import re
from difflib import SequenceMatcher

from tests.formats.scripts import after_scripts

_STATEMENT = re.compile(
    r"^(?P<lead>(?:Corrected in|Added to|All that|For now,|Set aside the earlier .* to) the system prompt.*)"
    r"(?:\n<(?P<tag>text-\w+)>\n(?P<body>(?s:.*?))\n</(?P=tag)>)?",
    re.MULTILINE,
)
_QUOTE = r'"(?:[^"\\]|\\.)*"'
_SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=。)")
_CLOSERS = (("<", r"<([\w:.-]+).*", r"</\1>"), ("`", r"```.*", "```"), ("-", r"(-+).*", r"\1"))


def lines_of(text):
    """The text without what carries no meaning: blank lines, a comma at a line's end, and where lines are broken."""
    sentences = (sentence for line in text.split("\n") for sentence in _SENTENCE_END.split(line))
    return [sentence.rstrip().removesuffix(",") for sentence in sentences if sentence.strip()]


def prompt_in_force(seen):
    system = seen.body.get("system") or []
    later = seen.instructions[1 if isinstance(system, str) else len(system) :]
    first = seen.system.strip()
    return after_statements(after_scripts(first, later), "\n".join(later), first)


def after_statements(prompt, statements, first=None):
    """`first` is the prompt as it was first given, if it has been changed in some other way since."""
    lines, found = prompt.split("\n"), list(_STATEMENT.finditer(statements))
    if fresh_starts := [at for at, statement in enumerate(found) if statement["lead"].startswith("Set aside")]:
        lines, found = (prompt if first is None else first).split("\n"), found[fresh_starts[-1] + 1 :]
    for statement in found:
        lead, fences = re.fullmatch(
            rf"(.*?)(?: It is shown .* it: ((?:{_QUOTE}(?:, )?)+)\.)?", statement["lead"]
        ).groups("")
        depth = len(re.findall(_QUOTE, fences))
        body = statement["body"].split("\n")[depth : -depth or None] if statement["tag"] else []
        if lead.startswith("Corrected"):
            _correct(lines, body[-1] if body else lead.partition(": ")[2])
        else:
            start, end = _place(lines, lead)
            lines[start:end] = body or [""] * ("" in lines[start:end])  # what is gone leaves its paragraphs apart
    return "\n".join(lines)


def _closer(opener):
    return next((re.sub(old, new, opener) for start, old, new in _CLOSERS if opener.startswith(start)), opener)


def _correct(lines, new):
    """Replaces the line, or the sentence, that is most like the new one."""
    candidates = [
        (at, old) for at, line in enumerate(lines) for old in {line, *_SENTENCE_END.split(line)} if old.strip()
    ]
    at, old = max(candidates, key=lambda item: _likeness(item[1], new))
    lines[at] = lines[at].replace(old.rstrip(), new.rstrip(), 1)


def _likeness(old, new):
    matcher = SequenceMatcher(None, *(re.findall(r"[a-zA-Z]+|\d+|\S", text) for text in (old, new)), autojunk=False)
    return matcher.ratio(), matcher.get_matching_blocks()[0].a == 0 and matcher.get_matching_blocks()[0].size


def _place(lines, lead):
    """The lines that the statement replaces, which are none for an addition."""
    named = {kind: json.loads(quote) for kind, quote in re.findall(rf"(\w+ the \w+|under) ({_QUOTE})", lead)}
    after, before = (_find(lines, named.get(f"{side} the line")) for side in ("after", "before"))
    if lead.startswith("All that"):
        return 0 if after is None else after + 1, len(lines) if before is None else before
    if words := named.get("after the words"):
        at = _break_after(lines, words.rpartition(" ... ")[2])
    elif title := named.get("of the section"):
        at = _end_of_section(lines, _find(lines, title))
    elif after is not None or before is not None:
        at = before if after is None else after + 1
    else:
        at = 0 if "at its start" in re.sub(_QUOTE, "", lead) else len(lines)
    return at, at


def _find(lines, quote):
    if quote is None:
        return None
    start, cut, end = quote.partition(" ... ")
    bare = [line.strip().removesuffix(",") for line in lines]
    fits = [
        at for at, line in enumerate(bare) if line == quote or (cut and line.startswith(start) and line.endswith(end))
    ]
    assert len(fits) == 1, f"{len(fits)} lines fit {quote!r}"
    return fits[0]


def _break_after(lines, words):
    [at] = [at for at, line in enumerate(lines) if words in line]
    start, _, rest = lines[at].rpartition(words)
    lines[at : at + 1] = [start + words, rest.lstrip()]
    return at + 1


def _end_of_section(lines, title):
    """A fence ends where it closes, a heading at the next one of its rank, and a list at a blank line."""
    words = lines[title].strip()
    opened = [_closer(line.strip()) for line in lines[: title + 1] if re.match(r"\s*(<\w|```|-{4})", line)]
    closers = {closer for closer in opened if opened.count(closer) > lines[:title].count(closer) or closer[0] != "<"}
    for at, line in enumerate(lines[title + 1 :], title + 1):
        heading = re.match(r"#+ ", line)
        if words.startswith("#"):
            ends = line.strip() in closers or (heading and heading.end() <= words.index(" ") + 1)
        elif words.endswith((":", "\uff1a")):
            ends = line.strip() in closers or heading or not line.strip()
        else:
            ends = line.strip() == _closer(words)
        if ends:
            return at
    return len(lines)
