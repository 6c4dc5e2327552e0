"""The messages that bring Claude's prompt, or its stored memory, up to date."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..api.blocks import estimate_tokens
from ..api.content import TURN_SCOPED, as_blocks
from ..history.history import History
from ..prompt import wording
from ..prompt.edits import Action, Edit, edits
from ..prompt.text import Text
from ..records.digests import name_of
from ..records.record import FROM_BASE, Appended, Kind
from .delivered import Delivered

_SUBJECTS = {Kind.PROMPT: wording.PROMPT, Kind.MEMORY: wording.MEMORY}
_SETTLED_AFTER_QUESTIONS = 3
_WORTH_CACHING = 1_000  # tokens
_CACHE_WRITE = 1.25


class Comparison(NamedTuple):
    old: str
    new: str
    edits: Sequence[Edit]


def compare(kind: Kind, old: str, new: str, earlier: Mapping[Kind, Comparison] | None = None) -> Comparison:
    """`earlier` are results that may save the work."""
    if earlier and kind in earlier and earlier[kind][:2] == (old, new):
        return earlier[kind]
    return Comparison(old, new, edits(old, new, has_values=kind == Kind.PROMPT) if old != new else ())


def lasting_message(
    kind: Kind, delivered: Delivered, target: Text, history: History, earlier: Mapping[Kind, Comparison]
) -> tuple[Appended | None, bool]:
    """The message for the text that stays on the wire, and whether it changes nothing but the time of day."""
    from_base = kind in delivered.swallowed
    old = delivered.base_texts[kind] if from_base else delivered.texts[kind].lasting
    found = compare(kind, old, target.lasting, earlier).edits
    if not found and not from_base:
        return None, False
    said, splices = wording.changes(_SUBJECTS[kind], target.lasting, found)
    only_time = all(edit.correction.only_time if edit.correction else edit.action == Action.TIDY for edit in found)
    message = Appended(history.end, kind, said, FROM_BASE if from_base else "", {}, splices)
    return message, only_time and not from_base


def changing_message(kind: Kind, delivered: Delivered, target: Text, history: History) -> Appended | None:
    """The message for the changing parts. Without content, it only notes where they are, or that there are none."""
    if target.parts == delivered.texts[kind].parts and not any(text.strip() for _, text in target.parts):
        return None
    said, splices = wording.changing_parts(_SUBJECTS[kind], target)
    return Appended(history.end, kind, said, name_of(said, 8), TURN_SCOPED, splices)


def has_settled(message: Appended, delivered: Delivered, history: History) -> bool:
    """Whether to stop repeating a turn-scoped message, which is never cached, and send it once for good.

    If it changes after all, that costs the thinking since. So each such loss doubles the wait.
    """
    if (repeat := delivered.repeats.get(message.target)) is None:
        return False
    patience = 2 ** max(delivered.removals.get(message.kind, 0) - 1, 0)
    tokens = estimate_tokens(as_blocks(message.content))
    context = history.latest_in_place.context_tokens if history.latest_in_place else 0
    if (repeat.times - 1) * tokens > patience * _CACHE_WRITE * max(context, _WORTH_CACHING):  # a fresh start's cost
        return True
    worthwhile = repeat.times * tokens >= _WORTH_CACHING
    return worthwhile and history.questions_since(repeat.first) >= patience * _SETTLED_AFTER_QUESTIONS
