"""Knows a reply or a summary again when a front end has kept only its text and calls."""

from collections.abc import Sequence
from hashlib import sha256

from ..api.blocks import is_thinking
from ..api.content import text_of
from ..records.digests import short
from .history import SUMMARY_HEADING
from .turn import Turn


def lacks_record(turn: Turn) -> bool:
    """One that the application wrote looks the same."""
    return turn.stored is None and not turn.is_whole


def is_stripped(turn: Turn) -> bool:
    return lacks_record(turn) and not turn.thinking_ids


def is_left_of(given: Turn, whole: Turn) -> bool:
    """For turns with the same key. Spaces may differ only between texts, and thinking is all there or all gone."""
    rest = text_of(given.blocks)
    for block in whole.blocks:
        rest = rest.removeprefix(text_of([block])).lstrip()
    return not rest and [*filter(is_thinking, given.blocks)] in ([], [*filter(is_thinking, whole.blocks)])


def reply_keys(turns: Sequence[Turn], *, by_text: bool = False) -> dict[int, str]:
    """By index, a name for each reply, and any opening summary, from what a front end keeps of it and all before it.

    With `by_text`, files and tool results don't count.
    """
    keys, so_far = dict[int, str](), sha256()
    for index, turn in enumerate(turns):
        if turn.role == "assistant":
            so_far.update(turn.shown_digest)
        elif turn.role == "user":
            so_far.update(text_of(turn.blocks).encode(errors="replace") if by_text else turn.digest)
        if turn.role == "assistant" or (not keys and text_of(turn.blocks).startswith(SUMMARY_HEADING)):
            keys[index] = short(so_far.digest(), 32)
    return keys
