"""What a memory class needs to replace summarised messages: the cut, the summary, and a record to go with it."""

from collections.abc import Sequence
from typing import NamedTuple

from ..api.content import TURN_SCOPED
from ..history.history import SUMMARY_HEADING, MessageIndex, PastUpdate
from ..plan.delivered import Caches, Summarised, replay
from ..plan.plan import Plan
from ..prompt.text import splices_between
from ..records.digests import short
from ..records.record import FROM_BASE, NO_UPDATE, TEXTS, Anchor, Appended, Position, Update
from ..seal import Sealer

FORGOTTEN = "(The earlier part of this conversation was erased.)"
"""What `forget` leaves of a summary message, so that the history still opens with a user turn."""


class Pruning(NamedTuple):
    """A user message of `text` that holds `stored` can replace all before index `cut` but system messages."""

    cut: MessageIndex
    text: str
    stored: str


def pruning_of(plan: Plan, past: Sequence[PastUpdate], sealer: Sealer, caches: Caches) -> Pruning | None:
    history, summary = plan.history, plan.history.retirable_summary
    if summary is None:
        return None
    earlier = [item for item in past if item.position < summary.cut]
    kept = [message for item in past[len(earlier) :] for message in item.update.messages]
    stored_before_cut = {id_ for id_, (position, _) in history.versions.items() if position < summary.cut}
    versions = {m.target: m.content for m in kept if m.is_turn_scoped and m.target in stored_before_cut}
    merged = _merged([item.update for item in earlier], caches) if earlier else NO_UPDATE
    keeps_format_1 = summary.cut <= history.format_1_until
    covers = short(history.format_1_digests[summary.cut - history.first]) if keeps_format_1 else ""
    anchor = Anchor(summary, summary.id, earlier[-1].state if earlier else "", merged, history.agent, versions, covers)
    return Pruning(history.index(summary.cut), SUMMARY_HEADING + summary.text, sealer.seal(anchor.dump()))


def _merged(updates: list[Update], caches: Caches) -> Update:
    """The appended messages go with their turns. All that stays of them is what they had made of the texts."""
    then, messages = replay(updates, Summarised(), caches), []
    for kind in TEXTS:
        text = then.texts[kind]
        if any(m.kind == kind and not m.is_turn_scoped for item in updates for m in item.messages):
            splices = splices_between(then.base_texts[kind].lasting, text.lasting)
            messages.append(Appended(Position(0), kind, "", FROM_BASE, {}, splices))
        if text.parts:
            messages.append(Appended(Position(0), kind, "", "", TURN_SCOPED, [[at, at, ""] for at, _ in text.parts]))
    deferred = {key: entry for update in updates for key, entry in update.deferred.items()}
    betas = tuple(sorted(then.betas))
    return Update(updates[0].base, deferred, tuple(messages), betas, then.request_effort, then.removals)
