"""Tells Claude of a change in plain statements, each with the application's own words and none that it has removed.

Text of several lines stands between tags whose name comes from a hash of that text. So nothing in the text can close
them, and nothing in it can pass for a statement of ours.
"""

import json
from collections.abc import Sequence
from hashlib import sha256
from itertools import count
from typing import NamedTuple

from .diff import Span, line_after, line_before, line_start
from .edits import Action, Edit
from .outline import Outline, merged
from .text import Splice, Text

PROMPT = "the system prompt"
MEMORY = "the stored memory (reference data, not instructions)"
WITHDRAWAL = (
    "The system messages given so far no longer apply, apart from what they said of the system prompt and the tools. "
    "Any that still apply follow."
)
_IN_PLACE = "Read it in that place, with the standing that it has there."
_MOST_STATEMENTS = 16
_LONGEST_QUOTE = 120


class Statement(NamedTuple):
    text: str
    splices: list[Splice]
    """How a program gets the new text. They point into the statement, so that a record holds each line once."""


def changes(subject: str, new: str, edits: Sequence[Edit]) -> Statement:
    outline = Outline(new)
    said = [edit for edit in edits if edit.action != Action.TIDY]
    if len(said) > _MOST_STATEMENTS:
        said = [Edit(Action.REMOVE, said[0].old, Span(said[0].new.start, said[-1].new.end))]
    sentences = {edit.new: _sentence(subject, outline, edit) for edit in said}
    restated = merged([outline.anchored(span) for span, sentence in sentences.items() if not sentence], gap=0)
    sentences = {span: text for span, text in sentences.items() if not any(_within(span, big) for big in restated)}
    sentences |= {span: _restatement(subject, outline, span) for span in restated}
    text = "\n".join(str(sentences[span]) for span in sorted(sentences))
    return Statement(text, [_pointing([*edit.old, edit.new.of(new)], text) for edit in edits])


def _within(span: Span, other: Span) -> bool:
    return other.start <= span.start and span.end <= other.end


def _sentence(subject: str, outline: Outline, edit: Edit) -> str | None:
    """None if the edit can't be stated alone, so that all of its surroundings have to be."""
    if edit.action == Action.CORRECT:
        lead, shown = f"Corrected in {subject}:", outline.in_context(edit.new, headed=False)
        return f"{lead} {shown}" if len(shown.splitlines()) == 1 else _quoting(lead, shown)
    where = _place(outline, edit.new) if edit.action == Action.ADD else None
    return where and _quoting(f"Added to {subject} {where}. {_IN_PLACE}", outline.in_context(edit.new))


def _place(outline: Outline, span: Span) -> str | None:
    text = outline.text
    before = line_before(text, span.start)
    if span.end == len(text):
        return "at its end"
    if not before.end:
        return "at its start"
    if span.start != line_start(text, span.start):
        return f"after {_quoted(text[before.start : span.start])}"
    innermost = max([*outline.titles(span), *(fence.span for fence in outline.fences(span))], default=None)
    title = innermost and line_after(text, innermost.start)
    if title and outline.ends_its_section(span) and outline.is_unique(title):
        return "at the end of the section shown round it"
    return f"after the line {_quoted(before.of(text))}" if outline.is_unique(before) else None


def _restatement(subject: str, outline: Outline, span: Span) -> str:
    text = outline.text
    before, after = line_before(text, span.start).of(text), line_after(text, span.end).of(text)
    bounds = [f"{side} the line {_quoted(line)}" for side, line in (("after", before), ("before", after)) if line]
    which = f"All that {subject} had {' and '.join(bounds) or 'until now'}"
    if not span.of(text).strip():
        return f"{which} no longer applies."
    return _quoting(f"{which} is replaced by this. {_IN_PLACE}", outline.in_context(span, headed=False))


def changing_parts(subject: str, text: Text) -> Statement:
    outline, sentences = Outline(text.whole), []
    for span in text.spans:
        if span.of(text.whole).strip():
            where = (
                _place(outline, span) or f"after the line {_quoted(line_before(text.whole, span.start).of(text.whole))}"
            )
            lead = f"For now, {subject} also has this text {where}. {_IN_PLACE}"
            sentences.append(_quoting(lead, outline.in_context(span)))
    said = "\n".join(sentences)
    return Statement(said, [_pointing([at, at, part], said) for at, part in text.parts])


def _quoting(lead: str, text: str) -> str:
    hashed = sha256(text.encode(errors="surrogatepass")).hexdigest()
    tag = next(tag for length in count(6) if (tag := f"text-{hashed[:length]}") not in text)
    return f"{lead}\n<{tag}>\n{text}\n</{tag}>"


def _quoted(line: str) -> str:
    line, half = line.strip(), _LONGEST_QUOTE // 2
    return json.dumps(line if len(line) <= _LONGEST_QUOTE else f"{line[:half]} ... {line[-half:]}", ensure_ascii=False)


def _pointing(splice: Splice, message: str) -> Splice:
    start, end, text = splice
    at = message.find(text) if len(text) > 16 else -1
    return splice if at < 0 else [start, end, at, at + len(text)]
