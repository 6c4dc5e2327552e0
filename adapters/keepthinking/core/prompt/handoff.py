"""Tells another agent's prompt from the same agent's with new passages or state, which can be just as different."""

import re

from .diff import Span, common_length, line_before, line_start, units
from .outline import Outline
from .values import correction

_ROLE = re.compile(r"(?i)\W*(?:you are|you're|your (?:role|job|task|name)\b)")
_INTRODUCTION = re.compile(r"You are (?:an? |the |[A-Z])[^.\n]{0,200}")
_INTRODUCES_DATA = re.compile(r"[:\uff1a\[{]")


def likeness(old: str, new: str) -> float:
    """The share of the longer text that is in sentences which both have, or in the start and end that they share."""
    before, after = ({unit.of(text).strip() for unit in units(text, Span(0, len(text)), 0)} for text in (old, new))
    sentences = sum(map(len, before & after)) / max(sum(map(len, before)), sum(map(len, after)), 1)
    start = common_length(old, 0, new, 0)
    ends = start + common_length(old[start:][::-1], 0, new[start:][::-1], 0)
    return max(sentences, ends / max(len(old), len(new), 1))


def names_another_role(old: str, new: str) -> bool:
    """Whether both open by saying who Claude is, and in different words."""
    before, after = _INTRODUCTION.match(old), _INTRODUCTION.match(new)
    if not before or not after or before[0] == after[0]:
        return False
    found = correction(before[0], after[0])
    return found is None or found.words > 0


def is_handoff(old: str, new: str, *, same_tools: bool, only_parts_changed: bool) -> bool:
    if not new:  # the prompt was dropped
        return not same_tools
    same = common_length(old, 0, new, 0)
    start = line_start(new, same)
    # The lines in which they first differ both say who Claude is, and aren't the same sentence with other details.
    new_role = all(_ROLE.match(text, start) for text in (old, new)) and ". " not in new[start:same]
    if not new_role:
        fenced = Outline(new).fences(Span(start, start))
        labelled = _INTRODUCES_DATA.search(line_before(new, start).of(new).rstrip()[-1:] + new[start:same])
        framed = start or ". " in new[:same] or (_last_line(old) == _last_line(new) and not _ROLE.match(new))
        if only_parts_changed or fenced or labelled or (framed and same_tools):
            return False
    return likeness(old, new) < 0.5


def _last_line(text: str) -> str:
    return text[line_start(text, len(text) - 1) :]
