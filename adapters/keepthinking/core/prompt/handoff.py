"""Tells another agent's prompt from the same agent's with new passages or state, which can be just as different."""

import re

from .diff import Span, common_length, pieces
from .edits import Action, Edit, edits
from .outline import Outline
from .text import Text, spliced
from .values import correction

_ROLE = re.compile(r"(?:^|[.>:] ?)(?:You are|You're) ((?:an? |the |[A-Z])[^.:\n]{0,200})", re.MULTILINE)
_OPENS_INSTRUCTIONS = re.compile(r"# |\W*+(?:You|Your|Act as|As an?|As the)\b")
_TITLE_OF_INSTRUCTIONS = re.compile(r"(?i)(?:role|persona|identity|instructions|system|agent|job)\W*+$")
_LABEL = re.compile(r".*?[:\uff1a\[{]")
_SHORTEST_PASSAGES = 200  # characters, if nothing marks them
_ROLE_WORDS = 4  # "a helpful billing assistant", without the details that follow


def likeness(old: str, new: str) -> float:
    """The share of the longer text that is in sentences which both have, or in the start and end that they share."""
    before, after = ({sentence.strip() for sentence in pieces(text, sentences=True)} for text in (old, new))
    sentences = sum(map(len, before & after)) / max(sum(map(len, before)), sum(map(len, after)), 1)
    start = common_length(old, 0, new, 0)
    ends = start + common_length(old[start:][::-1], 0, new[start:][::-1], 0)
    return max(sentences, ends / max(len(old), len(new), 1))


def is_handoff(old: Text, new: str, *, same_tools: bool, swapped_tools: bool) -> bool:
    """It is if the prompt names another role, or if most of it is different without its additions and its data."""
    if not new:
        return not same_tools
    before, after = (old.lasting, old.matched(new).lasting) if old.lasting.strip() else (old.whole, new)
    found, outline = edits(before, after), Outline(after)
    replaced = [edit for edit in found if edit.action == Action.REMOVE or (edit.words and not same_tools)]
    if (swapped_tools or replaced) and _names_another_role(before, after, in_detail=swapped_tools):
        return True
    data = [edit for edit in replaced if _is_data(before, outline, edit, same_tools=same_tools)]
    if len(data) == len(replaced):
        return False
    ignored = [edit for edit in found if edit.action == Action.ADD or edit in data]
    before = spliced(before, [[*edit.old, ""] for edit in ignored])
    return likeness(before, spliced(after, [[*edit.new, ""] for edit in ignored])) < 0.5


def _names_another_role(old: str, new: str, *, in_detail: bool) -> bool:
    """Whether both say who Claude is, and in different words."""
    length = None if in_detail else _ROLE_WORDS
    roles = [" ".join(match[1].split()[:length]) for text in (old, new) if (match := _ROLE.search(text))]
    return len(roles) == 2 and ((found := correction(*roles)) is None or found.words > 0)


def _is_data(old: str, outline: Outline, edit: Edit, *, same_tools: bool) -> bool:
    """Whether the edit seems to replace passages or state, as opposed to instructions."""
    first_lines = zip(pieces(edit.old.of(old))[:3], pieces(edit.new.of(outline.text)), strict=False)
    before, after = next((pair for pair in first_lines if not correction(*pair)), ("", ""))  # past any clock
    lead_in = before[: common_length(before, 0, after, 0)]
    section = (outline.section(edit.new) or Span(0, 0)).of(outline.text)
    opens_instructions = ". " not in lead_in and _OPENS_INSTRUCTIONS.match(before) and _OPENS_INSTRUCTIONS.match(after)
    if opens_instructions and (not section or section.startswith("#")):
        return False
    if title := (label[0] if (label := _LABEL.match(lead_in)) else section):
        return not _TITLE_OF_INSTRUCTIONS.search(title[-40:])
    precedes_instructions = edit.new.end < len(outline.text) and max(edit.old.end, edit.new.end) > _SHORTEST_PASSAGES
    return same_tools and (". " in lead_in or edit.new.start > 0 or precedes_instructions)
