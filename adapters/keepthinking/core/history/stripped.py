"""Knows a reply again when a front end has kept only its text and calls."""

from collections.abc import Sequence
from hashlib import sha256

from ..api.content import text_of
from ..records.digests import short
from .turn import Turn


def is_stripped(turn: Turn) -> bool:
    """Or written by the application, which looks the same."""
    return turn.role == "assistant" and turn.stored is None and not turn.thinking_ids and not turn.is_whole


def reply_keys(turns: Sequence[Turn], *, by_text: bool = False) -> dict[int, str]:
    """By index, a name for each reply that follows from what a front end keeps of it and of all before it.

    With `by_text`, files and tool results don't count.
    """
    keys, so_far = {}, sha256()
    for index, turn in enumerate(turns):
        if turn.role == "assistant":
            so_far.update(turn.shown_digest)
            keys[index] = short(so_far.digest(), 32)
        elif turn.role == "user":
            so_far.update(text_of(turn.blocks).encode(errors="replace") if by_text else turn.digest)
    return keys
