"""The application's own system messages: which to send, to send again, and to withdraw."""

from collections.abc import Sequence

from ..api.blocks import estimate_tokens
from ..api.content import as_blocks, text_of
from ..history.history import History
from ..records.record import Appended, Kind
from . import prompt

_RESTATED = 16_000  # tokens; without a limit, a system message stored on every turn would defeat compaction
ASKS_FOR_CALL = "!"
"""Starts the name of the message that stands in for a forced tool. It is ours, so withdrawing it is no new prompt."""


def to_state(desired: Sequence[Appended], summarised: int, window: int) -> list[Appended]:
    """Those that Claude is to have verbatim. Of the ones up to position `summarised`, that is the newest that fit."""
    if not desired or desired[0].position > summarised:
        return list(desired)
    room, older = min(_RESTATED, window // 10), {}
    for message in reversed([message for message in desired if message.position <= summarised]):
        if message.target not in older:
            if (room := room - estimate_tokens(as_blocks(message.content))) < 0:
                break
            older[message.target] = message
    return [*reversed(older.values()), *(message for message in desired if message.position > summarised)]


def difference(history: History, delivered: Sequence[Appended], desired: Sequence[Appended]) -> list[Appended]:
    """The messages after which the same messages hold, in the same order: a later one wins a conflict."""
    last_desired = {message.target: index for index, message in enumerate(desired)}
    matches: list[int] = []  # into `delivered`, for the first few that are desired
    for index, sent in enumerate(delivered):
        if len(matches) < len(desired) and _serves(history, sent, desired[len(matches)]):
            matches.append(index)
        elif sent.target in last_desired:  # a repeat can't be withdrawn, so what should follow it is sent again
            del matches[last_desired[sent.target] + 1 :]
    matched = set(matches)
    unmatched = [sent for index, sent in enumerate(delivered) if index not in matched]
    others = [text_of(message.content) for message in desired] if unmatched else []
    messages = []
    for sent in unmatched:
        text = "" if sent.target in last_desired else text_of(sent.content)
        messages.append(
            Appended(history.end, Kind.WITHDRAWAL, text and prompt.withdrawal(text, others), place_of(sent))
        )
    return messages + [message._replace(position=history.end) for message in desired[len(matches) :]]


def place_of(message: Appended) -> str:
    return f"{message.target}@{message.position}"


def any_withdrawn(delivered: Sequence[Appended], desired: Sequence[Appended]) -> bool:
    names = {message.target for message in desired}
    return any(message.target not in names and not message.target.startswith(ASKS_FOR_CALL) for message in delivered)


def _serves(history: History, sent: Appended, desired: Appended) -> bool:
    """A reminder that the application moves along is sent once for each question, not for each tool step."""
    since = (history.turn(position) for position in range(max(sent.position, history.first), desired.position))
    return sent.target == desired.target and not any(turn.role == "user" and not turn.results for turn in since)
