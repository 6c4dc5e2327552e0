"""The application's own system messages: which stay on the wire, which last for one request, which are withdrawn."""

from collections.abc import Container, Sequence

from ..api.blocks import tool_changes
from ..api.content import TURN_SCOPED, as_blocks, text_of, without
from ..api.sizes import estimate_tokens
from ..history.history import History
from ..prompt.wording import WITHDRAWAL
from ..records.record import Appended, Kind
from .delivered import Delivered, place_of
from .desired import Desired

_RESTATED = 16_000  # tokens; without a limit, a system message stored on every turn would defeat compaction


def stated(history: History, desired: Desired) -> list[Appended]:
    """Those that Claude is to have verbatim. Of the ones that a summary covers, that is the newest that fit."""
    messages = desired.app_messages
    summarised = history.read_from if history.summary else history.threshold_summary_at
    if not messages or messages[0].position > summarised:
        return list(messages)
    room, older = min(_RESTATED, desired.window // 10), {}
    for message in reversed([message for message in messages if message.position <= summarised]):
        if message.target not in older:
            if (room := room - estimate_tokens(as_blocks(message.content))) < 0:
                break
            older[message.target] = message
    return [*reversed(older.values()), *(message for message in messages if message.position > summarised)]


def sorted_by_life(
    history: History, desired: Desired, earlier: Delivered | None, removals: Container[str]
) -> tuple[list[Appended], list[Appended]]:
    """The messages that are to stay on the wire, and those for this request alone.

    One that ends the request may not be stored, so it stays only once it has come back. After the application has
    taken one away, that goes for every new one until it has settled.
    """
    on_wire = {message.target for message in earlier.app_messages} if earlier else set()
    lasting, passing, doubtful, was_removed = [], [], False, Kind.APP_MESSAGE in removals
    for message in stated(history, desired):
        if not desired.can_clear:
            lasting.append(message._replace(fields=without(message.fields, "clear_at")))
        elif message.is_turn_scoped:
            passing.append(message._replace(position=history.end))
        elif _cannot_lapse(message, desired):
            lasting.append(message)
        else:
            known = message.target in on_wire
            unproven = earlier is not None and was_removed and not known and not earlier.has_settled(message, history)
            doubtful |= unproven or message.position == history.end  # and so are all after it, to keep their order
            if doubtful:
                passing.append(message._replace(position=history.end, fields=TURN_SCOPED))
            if not doubtful or (known and message.position < history.end):
                lasting.append(message)
    return lasting, passing


def _cannot_lapse(message: Appended, desired: Desired) -> bool:
    """A turn-scoped message can have nothing but text."""
    has_marker = message.target in desired.marked_app_messages
    return bool(message.fields or has_marker or tool_changes(as_blocks(message.content)))


def difference(
    history: History, delivered: Sequence[Appended], desired: Sequence[Appended], passing: Sequence[Appended]
) -> list[Appended]:
    """What to append so that the same messages hold, in the same order: a later one wins a conflict."""
    applying = {message.target for message in (*desired, *passing)}
    last_desired = {message.target: index for index, message in enumerate(desired)}
    matches: list[int] = []  # into `delivered`, for the first few that are desired
    if any(sent.target not in applying and text_of(sent.content) for sent in delivered):
        dropped = [Appended(history.end, Kind.WITHDRAWAL, WITHDRAWAL)]
    else:
        for index, sent in enumerate(delivered):
            if len(matches) < len(desired) and _serves(history, sent, desired[len(matches)]):
                matches.append(index)
            elif sent.target in last_desired:  # a repeat is out of its order, so what should follow it is sent again
                del matches[last_desired[sent.target] + 1 :]
        unmatched = sorted({*range(len(delivered))} - {*matches})
        dropped = [Appended(history.end, Kind.WITHDRAWAL, "", place_of(delivered[index])) for index in unmatched]
    return dropped + [message._replace(position=history.end) for message in desired[len(matches) :]]


def _serves(history: History, sent: Appended, desired: Appended) -> bool:
    """Without `clear_at`, a reminder that moves along is sent once for each question, not for each tool step."""
    since = history.between(min(max(sent.position, history.first), desired.position), desired.position)
    return sent.target == desired.target and not any(turn.is_question for _, turn in since)
