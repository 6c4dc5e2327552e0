"""Why a thinking block failed or was left out: how the present request differs from its origin."""

from dataclasses import replace
from itertools import chain, islice

from ...core.api.blocks import is_summary
from ..findings import Change
from ..tracking.cursor import Cursor
from ..tracking.origins import Origin
from ..tracking.store import START, Step
from . import changes

_SUMMARY_MISSING = Change("summary_missing", "messages.0", "the compaction block that belongs here wasn't sent")


def differences(cursor: Cursor, origin: Origin, index: int) -> list[Change]:
    store = cursor.store
    found = changes.in_setup(store, origin.setup, cursor.setup)
    if not found and _compacted_under_other_setup(cursor, origin) and cursor.compaction.setup:
        apart = changes.in_setup(store, origin.setup, cursor.compaction.setup)
        found = [replace(c, what=f"{c.what} in compaction request {cursor.compaction.request}") for c in apart]
    return found + edits(cursor, origin, index)


def edits(cursor: Cursor, origin: Origin, index: int) -> list[Change]:
    old, old_in_turn, new, new_in_turn = _since_divergence(cursor, origin, index)
    if cursor.summary is None and origin.summary:
        return [_SUMMARY_MISSING]
    if lost := _lost_summary(cursor, origin, index):
        return [lost]
    if old or new:
        return [changes.in_history(cursor.store, old, new, index)]
    if old_in_turn != new_in_turn:
        return [changes.in_turn(cursor.store, old_in_turn, new_in_turn, index)]
    return [cut] if (cut := _bad_cut(cursor, origin)) else []


def why_left_out(cursor: Cursor, origin: Origin, index: int) -> list[Change]:
    """System messages are ignored at first: a client that leaves out its thinking is free to rewrite them."""
    if lost := _lost_summary(cursor, origin, index):
        return [lost]
    store = cursor.store
    old, _, new, _ = _since_divergence(cursor, origin, index)
    old = [key for key in old if (store.read(key) or {}).get("role") != "system"]
    new = [step for step in new if cursor.request.messages[step.message_index].role != "system"]
    if old != [step.key for step in new]:
        return [changes.in_history(store, old, new, index)]
    plain = Change("thinking_left_out", f"messages.{index}", "this reply went back without its thinking")
    return [plain, *changes.in_setup(store, origin.setup, cursor.setup)]


def survives(cursor: Cursor, origin: Origin) -> bool:
    """Whether the block is still valid after any on-demand compaction since it was made."""
    return not (_compacted_under_other_setup(cursor, origin) or _bad_cut(cursor, origin))


def _bad_cut(cursor: Cursor, origin: Origin) -> Change | None:
    if origin.summary == cursor.summary:
        return None
    if cursor.summary is None:
        return _SUMMARY_MISSING
    still_valid = cursor.compaction.still_valid
    if still_valid is not None and origin.summary not in still_valid:
        return Change("kept_message_merged", "messages.0", "an earlier compaction was cut between merged messages")
    return cursor.merged


def _compacted_under_other_setup(cursor: Cursor, origin: Origin) -> bool:
    """Kept thinking survives only a compaction that ran under the `system` and `tools` that it is bound to."""
    return origin.summary != cursor.summary and cursor.compaction.setup not in (None, origin.setup)


def _lost_summary(cursor: Cursor, origin: Origin, index: int) -> Change | None:
    """Without its compaction block, a history would seem to have lost or gained what the block summarised."""
    old, old_in_turn, new, _ = _since_divergence(cursor, origin, index)
    if cursor.summary is None and _starts_at_a_cut(cursor, origin, len(new) + len(old_in_turn)):
        return _SUMMARY_MISSING
    opening = cursor.store.read((old or old_in_turn)[0]) if old or old_in_turn else None
    if not opening or not any(map(is_summary, opening["content"])):
        return None
    # The thinking followed a threshold compaction block, which should be as many messages before it as it was then.
    at = [*(step.message_index for step in new), index][max(len(new) - len(old), 0)]
    if len(new) <= len(old) and cursor.request.messages[at].has_threshold_summary:
        return None
    return replace(_SUMMARY_MISSING, place=f"messages.{at}")


def _starts_at_a_cut(cursor: Cursor, origin: Origin, steps: int) -> bool:
    """This request has only the last `steps` of the block's history, and the rest had been sent for compaction."""
    histories = chain([origin.history], (earlier for earlier, _ in cursor.store.steps_back(origin.history)))
    history = next(islice(histories, steps, None), START)
    return history not in cursor.passed and cursor.store.get("compaction", history) is not None


def _since_divergence(
    cursor: Cursor, origin: Origin, index: int
) -> tuple[list[bytes], list[bytes], list[Step], list[bytes]]:
    """From where the two histories differ: the messages, and the earlier blocks of turn `index`; then and now."""
    shared, old = origin.history, []
    while shared not in cursor.passed and (step := cursor.store.get("step", shared)):
        shared, key = step
        old.append(key)
    old.reverse()
    new, cut = cursor.steps[cursor.passed.get(shared, 0) :], max(len(old) - origin.preceding, 0)
    in_turn = [step.key for step in new if step.message_index == index]
    return old[:cut], old[cut:], [step for step in new if step.message_index != index], in_turn
