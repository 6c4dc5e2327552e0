"""Why a thinking block failed or was left out: where its origin and the present request part."""

from dataclasses import replace

from ...core.blocks import is_summary
from ..findings import Change
from ..tracking import summaries
from ..tracking.cursor import Trail
from ..tracking.origins import Origin
from ..tracking.store import START
from . import changes


def differences(trail: Trail, origin: Origin, index: int) -> list[Change]:
    store = trail.store
    found = changes.in_setup(store, origin.setup, trail.setup)
    if not found and _compacted_apart(trail, origin) and trail.compaction.setup:
        apart = changes.in_setup(store, origin.setup, trail.compaction.setup)
        found = [replace(c, what=f"{c.what} in compaction request {trail.compaction.request}") for c in apart]
    return found + edits(trail, origin, index)


def edits(trail: Trail, origin: Origin, index: int) -> list[Change]:
    old, old_lead, new, new_lead = _since_parting(trail, origin, index)
    if trail.summary is None and origin.summary:
        return [summaries.MISSING]
    if lost := _lost_summary(trail, origin, index):
        return [lost]
    if old or new:
        return [changes.in_history(trail.store, old, new, index)]
    if old_lead != new_lead:
        return [changes.in_turn(trail.store, old_lead, new_lead, index)]
    return [cut] if (cut := _bad_cut(trail, origin)) else []


def why_left_out(trail: Trail, origin: Origin, index: int) -> list[Change]:
    """A client that has given up its thinking may rebuild its instructions, so an edit elsewhere comes first."""
    if lost := _lost_summary(trail, origin, index):
        return [lost]
    store = trail.store
    old, _, new, _ = _since_parting(trail, origin, index)
    old = [key for key in old if (store.read(key) or {}).get("role") != "system"]
    new = [step for step in new if trail.request.messages[step.at].role != "system"]
    if old != [step.key for step in new]:
        return [changes.in_history(store, old, new, index)]
    plain = Change("thinking_left_out", f"messages.{index}", "this reply went back without its thinking")
    return [plain, *changes.in_setup(store, origin.setup, trail.setup)]


def survives(trail: Trail, origin: Origin) -> bool:
    return origin.summary == trail.summary or not (_compacted_apart(trail, origin) or _bad_cut(trail, origin))


def _bad_cut(trail: Trail, origin: Origin) -> Change | None:
    if origin.summary == trail.summary:
        return None
    if trail.summary is None:
        return summaries.MISSING
    spares = trail.compaction.spares
    if spares is not None and origin.summary not in spares:
        return Change("kept_message_merged", "messages.0", "an earlier compaction was cut between merged messages")
    return trail.merged


def _compacted_apart(trail: Trail, origin: Origin) -> bool:
    """Kept thinking survives only a compaction that ran under the `system` and `tools` that it is bound to."""
    return origin.summary != trail.summary and trail.compaction.setup not in (None, origin.setup)


def _lost_summary(trail: Trail, origin: Origin, index: int) -> Change | None:
    """Without its compaction block, a history would seem to have lost or gained what the block summarised."""
    old, old_lead, new, _ = _since_parting(trail, origin, index)
    if trail.summary is None and _starts_at_a_cut(trail, origin, len(new) + len(old_lead)):
        return summaries.MISSING
    opening = trail.store.read((old or old_lead)[0]) if old or old_lead else None
    if not opening or not any(map(is_summary, opening["content"])):
        return None
    # The thinking was made behind a threshold block, which belongs as many messages before it as it did then.
    at = [*(step.at for step in new), index][max(len(new) - len(old), 0)]
    if len(new) <= len(old) and trail.request.messages[at].restarts:
        return None
    return replace(summaries.MISSING, place=f"messages.{at}")


def _starts_at_a_cut(trail: Trail, origin: Origin, steps: int) -> bool:
    """This request has only the last `steps` of the block's history, and the rest had been sent for compaction."""
    place = origin.place
    for _ in range(steps):
        place = (trail.store.get("place", place) or [START])[0]
    return place not in trail.path and trail.store.get("compaction", place) is not None


def _since_parting(
    trail: Trail, origin: Origin, index: int
) -> tuple[list[bytes], list[bytes], list[changes.Step], list[bytes]]:
    """From where the two histories part: the block's messages and its turn's earlier blocks, then and now."""
    shared, old = trail.store.back(origin.place, trail.path)
    new, cut = trail.steps[trail.path.get(shared, 0) :], max(len(old) - origin.lead, 0)
    return old[:cut], old[cut:], [s for s in new if s.at != index], [s.key for s in new if s.at == index]
