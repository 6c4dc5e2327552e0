"""What a memory class needs to replace summarised messages: the cut, the summary, and a record to go with it."""

from collections.abc import Sequence
from typing import NamedTuple

from ..history.history import SUMMARY_HEADING, History, MessageIndex, PastUpdate
from ..records.record import NO_UPDATE, Anchor, Appended, Kind, Position, Update
from ..seal import Sealer

FORGOTTEN = "(The earlier part of this conversation was erased.)"
"""What `forget` leaves of a summary message, so that the history still opens with a user turn."""


class Pruning(NamedTuple):
    """A user message of `text` that holds `stored` can replace all before index `cut` but system messages."""

    cut: MessageIndex
    text: str
    stored: str


def pruning_of(history: History, past: Sequence[PastUpdate], sealer: Sealer) -> Pruning | None:
    summary = history.summary
    if summary is None or summary.cut == history.first:
        return None
    earlier = [item for item in past if item.position < summary.cut]
    merged = _merged([item.update for item in earlier]) if earlier else NO_UPDATE
    anchor = Anchor(summary, summary.id, earlier[-1].state if earlier else "", merged)
    return Pruning(history.index(summary.cut), SUMMARY_HEADING + summary.text, sealer.seal(anchor.dump()))


def _merged(updates: list[Update]) -> Update:
    # The appended messages go with their turns. All that matters is which texts they edited, to restate those.
    edited = {message.kind for update in updates for message in update.messages} & {Kind.PROMPT, Kind.MEMORY}
    return Update(
        updates[0].base,
        {key: entry for update in updates for key, entry in update.deferred.items()},
        tuple(Appended(Position(0), kind, "") for kind in sorted(edited)),
        tuple(sorted({beta for update in updates for beta in update.betas})),
    )
