"""Tells another agent's prompt from the same agent's with new passages or state, which can be just as different."""

import re
from collections.abc import Callable, Sequence

from .diff import Span, common_end, common_length, sentences_of
from .edits import Action, Edit, edits, removals
from .outline import NEAR, Outline
from .text import Text, spliced
from .values import correction

_ROLE = re.compile(
    r"(?:^|[.>:。] ?)(?:You(?: are|'re) (?=an? |the |[A-Z])|(?:Du bist|Tu es|Vous êtes|Eres|Você é) |你是|あなたは)"
    r"([^.:。\n]{1,200})",
    re.MULTILINE,
)
_OPENS_INSTRUCTIONS = re.compile(r"# |\W*+(?:You|Your|Act as|As an?|As the)\b")
_COMMAND = re.compile(
    r"\W*+(?:Your?|Always|Never|Only|Do not|Don't|Be|Act|Analy[sz]e|Answer|Ask|Check|Decide|Explain|Find|Give|Handle"
    r"|Help|Keep|Plan|Reply|Research|Respond|Review|Search|Suggest|Summari[sz]e|Translate|Use|Work|Write)\b"
)
_TITLE_OF_INSTRUCTIONS = re.compile(r"(?i)(?:role|persona|identity|instructions|system|agent|job)\W*+$")
_REFERS_TO_DATA = re.compile(r"(?i)\b(?:text|context|passages?|documents?|sources)\b")
_LABEL = re.compile(r".*?[:\uff1a\[{]")
_OPENS_WITH_DETAIL = re.compile(r"\s*+.{0,40}[:\uff1a\d]")
_ASKS = re.compile(r"(?i)\b(?:question|query|answer|instructions?|task)\b")
_SHORTEST_PASSAGES = 200  # characters, if nothing marks them
_BESIDE = 60  # characters, within which a prompt would refer to them
_ROLE_WORDS = 4  # "a helpful billing assistant", without the details that follow


def likeness(old: str, new: str) -> float:
    """The share of the longer text that is in sentences which both have, or in the start and end that they share."""
    before, after = ({sentence.strip() for sentence in sentences_of(_ends(text, 8 * NEAR))} for text in (old, new))
    sentences = sum(map(len, before & after)) / max(sum(map(len, before)), sum(map(len, after)), 1)
    start = common_length(old, 0, new, 0)
    return max(sentences, (start + common_end(old, start, new, start)) / max(len(old), len(new), 1))


def is_handoff(
    old: Text, new: str, *, same_tools: bool, swapped_tools: bool, compare: Callable[[str, str], Sequence[Edit]] = edits
) -> bool:
    """It is if the prompt names another role, or gives other commands along with other tools.

    It also is if most of the prompt is different, not counting its additions and its data.
    """
    if not new:
        return not same_tools
    before, after = (old.lasting, old.matched(new).lasting) if old.lasting[:NEAR].strip() else (old.whole, new)
    found, outline = compare(before, after), Outline(after)
    replaced = [edit for edit in found if edit.action == Action.REMOVE or (edit.words and not same_tools)]
    if (swapped_tools or replaced) and _names_another_role(before, outline, found, in_detail=swapped_tools):
        return True
    if not replaced or (not swapped_tools and likeness(before, after) >= 0.5):
        return False
    data = [edit for edit in replaced if _is_data(before, outline, edit, same_tools=same_tools)]
    if len(data) == len(replaced):
        return False
    rewritten = [edit for edit in removals(replaced) if edit not in data]
    if swapped_tools and any(_gives_commands(*_openings(before, after, edit)) for edit in rewritten):
        return True
    ignored = [edit for edit in found if edit.action == Action.ADD or edit in data]
    before = spliced(before, [[*edit.old, ""] for edit in ignored])
    return likeness(before, spliced(after, [[*edit.new, ""] for edit in ignored])) < 0.5


def _names_another_role(old: str, outline: Outline, found: Sequence[Edit], *, in_detail: bool) -> bool:
    """Whether what has gone and what has come both say who Claude is, and in different words."""
    roles: tuple[list[str], list[str]] = [], []
    for edit in found:
        said = [_ROLE.findall(_ends(text, NEAR, span)) for text, span in ((old, edit.old), (outline.text, edit.new))]
        if any(said) and not _may_be_quoted(old, outline, edit):
            for listed, more in zip(roles, said, strict=True):
                listed += [" ".join(role.split()[: None if in_detail else _ROLE_WORDS]) for role in more[:2]]
    return any((change := correction(*pair)) is None or change.words > 0 for pair in zip(*roles, strict=False))


def _may_be_quoted(old: str, outline: Outline, edit: Edit) -> bool:
    """Whether a role in the edit may be a passage's own words: it is among passages, or the prompt already has one."""
    is_suspect = _ROLE.search(old, 0, min(edit.old.start, NEAR)) or outline.is_among_passages(edit.new)
    return bool(is_suspect) and _is_data(old, outline, edit, same_tools=True)


def _is_data(old: str, outline: Outline, edit: Edit, *, same_tools: bool) -> bool:
    """Whether the edit seems to replace passages or state, as opposed to instructions."""
    lead_in, before, after = _openings(old, outline.text, edit)
    section = (outline.section(edit.new) or Span(0, 0)).of(outline.text)
    opens_instructions = ". " not in lead_in and _OPENS_INSTRUCTIONS.match(before) and _OPENS_INSTRUCTIONS.match(after)
    if opens_instructions and (not section or section.startswith("#")):
        return False
    if title := (label[0] if (label := _LABEL.match(lead_in)) else section):
        return not _TITLE_OF_INSTRUCTIONS.search(title[-40:])
    start, end = edit.new
    around = outline.text[max(start - _BESIDE, 0) : start] + lead_in + outline.text[end : end + _BESIDE]
    if _gives_commands(lead_in, before, after) and not _REFERS_TO_DATA.search(around):
        return False
    precedes_instructions = max(edit.old.end, end) > _SHORTEST_PASSAGES and _may_instruct(outline.text[end:][:NEAR])
    return same_tools and (". " in lead_in or start > 0 or precedes_instructions)


def _may_instruct(text: str) -> bool:
    """It can't if it only gives details that any agent's prompt may end with, such as the customer's or the date."""
    if _OPENS_WITH_DETAIL.match(text):
        sentences = (sentence.rpartition(": ")[2] for sentence in sentences_of(text))
        return bool(_REFERS_TO_DATA.search(text) or _ASKS.search(text)) or any(map(_COMMAND.match, sentences))
    return bool(text)


def _openings(old: str, new: str, edit: Edit) -> tuple[str, str, str]:
    """The words with which both sides start, and each side's first lines. A clock before them doesn't count."""
    before, after = (
        text[start : min(end, start + NEAR)].split("\n") for text, (start, end) in ((old, edit.old), (new, edit.new))
    )
    at = next((at for at, pair in enumerate(zip(before[:3], after, strict=False)) if not correction(*pair)), 0)
    return before[at][: common_length(before[at], 0, after[at], 0)], "\n".join(before[at:]), "\n".join(after[at:])


def _gives_commands(lead_in: str, *sides: str) -> bool:
    """Whether, on each side, at least half of the sentences that differ tell Claude what to do."""
    shared = len(lead_in) - len(lead_in.rpartition(". ")[2])
    verdicts = [[bool(_COMMAND.match(sentence)) for sentence in sentences_of(side[shared:])] for side in sides]
    return all(side and 2 * sum(side) >= len(side) for side in verdicts)


def _ends(text: str, length: int, span: Span | None = None) -> str:
    """Of a long text only the start and the end, which is where instructions are."""
    start, end = span or (0, len(text))
    return (
        text[start:end] if end - start <= 2 * length else f"{text[start : start + length]}\n{text[end - length : end]}"
    )
