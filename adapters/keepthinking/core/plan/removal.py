"""Finds what the application has taken away, and gives up all on the wire that holds it or was made with it in view.

Text that an update brought in goes with that update and the later ones. Text of the base takes a fresh start. Either
way its place becomes a changing part, so that the next change there costs nothing.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..api.capabilities import Capabilities
from ..history.history import History
from ..prompt.diff import Span
from ..prompt.edits import Action, edits, removals
from ..prompt.outline import Outline, merged
from ..records.record import TEXTS, Kind, Seen
from ..report import Cause
from .concessions import Concessions, Review
from .delivered import Caches, Delivered, recall
from .desired import Desired, has_app_text
from .placement import ending
from .texts import compare


def review(desired: Desired, caps: Capabilities, concessions: Concessions, caches: Caches) -> Concessions:
    history, mode = concessions.thinking.history, desired.options.on_prompt_change
    passages = {Kind.PROMPT: _passages(desired), Kind.MEMORY: []}
    concessions = replace(concessions, review=Review(passages))
    tracked = bool(history.updates) and (caps.prefix_check or mode == "restart")
    if mode != "append" and _summary_is_outdated(history, desired, tracked=tracked):
        concessions = _retiring(concessions.restart(_cause(desired), unbound_too=caps.prefix_check))
    if not tracked:
        return concessions

    before = recall(history, desired, caps, caches)
    targets = {kind: before.texts[kind].matched(desired.texts[kind]) for kind in TEXTS}
    compared = {kind: compare(kind, before.texts[kind].lasting, targets[kind].lasting) for kind in TEXTS}
    gone = {kind: removals(compared[kind].edits) for kind in TEXTS}
    kinds = [kind for kind in TEXTS if gone[kind]] + [Kind.APP_MESSAGE] * _lost_a_message(before, desired)
    if mode == "restart":
        if kinds or _restart_is_due(before, desired):
            return _without_summaries(concessions.restart(Cause.RESTART, unbound_too=caps.prefix_check), desired)
        return concessions
    counts = {**before.removals, **{str(kind): before.removals.get(kind, 0) + 1 for kind in kinds}}
    places = {kind: [targets[kind].in_whole(edit.new) for edit in gone[kind]] for kind in TEXTS}
    parts = {kind: [*targets[kind].spans, *passages[kind]] for kind in TEXTS}

    def conclude(concessions: Concessions, spans: Mapping[Kind, list[Span]]) -> Concessions:
        found = Review({kind: merged(spans[kind], gap=0) for kind in TEXTS}, counts, compared, before)
        return replace(concessions, review=found)

    if not kinds and not _still_in_view(history, before, desired):
        uncovered = any(
            not any(span.touches(part) for part in targets[Kind.PROMPT].spans) for span in passages[Kind.PROMPT]
        )
        return conclude(
            concessions, _inserted(before, desired, parts) if uncovered else {k: targets[k].spans for k in TEXTS}
        )
    if mode == "auto":
        protects = concessions.thinking.needs_protection and not concessions.restarted and kinds
        if protects and (kept := _clean_updates(history, desired, caps, caches)):
            earlier = recall(replace(history, updates=history.updates[:kept]), desired, caps, caches)
            spans = {kind: [*parts[kind], *places[kind]] for kind in TEXTS}
            return conclude(concessions.rewind(kept, Cause.TEXT_REMOVED), _inserted(earlier, desired, spans))
        concessions = _without_summaries(concessions.restart(Cause.TEXT_REMOVED, unbound_too=True), desired)
    widened = {}
    for kind in TEXTS:
        outline, old = Outline(desired.texts[kind]), compared[kind].old
        grown = [outline.widened(span, edit.old.of(old)) for span, edit in zip(places[kind], gone[kind], strict=True)]
        widened[kind] = merged([*parts[kind], *grown])
    return conclude(concessions, widened)


def _cause(desired: Desired) -> Cause:
    return Cause.RESTART if desired.options.on_prompt_change == "restart" else Cause.TEXT_REMOVED


def _passages(desired: Desired) -> list[Span]:
    text, passages = desired.texts[Kind.PROMPT], desired.options.passages.strip()
    at = text.find(passages) if passages and desired.options.on_prompt_change != "restart" else -1
    if at < 0:
        return []
    outline = Outline(text)
    return [outline.widened(outline.anchored(Span(at, at + len(passages))))]


def _lost_a_message(delivered: Delivered, desired: Desired) -> bool:
    return any(item.target not in desired.app_message_ids for item in delivered.app_messages if has_app_text(item))


def _restart_is_due(delivered: Delivered, desired: Desired) -> bool:
    """Under `restart`, any change of prompt is one, and so is a definition that is no longer wanted."""
    wire, wanted = delivered.toolbox, {**desired.toolbox.declared, **desired.toolbox.offered}
    withdrawn = any(key not in wanted for key in (*wire.declared, *wire.offered))
    reworded = any(desired.toolbox.offered.get(key, tool) != tool for key, tool in wire.offered.items())
    return delivered.texts[Kind.PROMPT].whole != desired.texts[Kind.PROMPT] or withdrawn or reworded


def _still_in_view(history: History, delivered: Delivered, desired: Desired) -> bool:
    """A changing part is cleared by a user message only, so within a paused turn its removed text is still read."""
    changing = [kind for kind in TEXTS if delivered.texts[kind].parts]
    if not changing or ending(history) == "open":
        return False
    return any(removals(compare(kind, delivered.texts[kind].whole, desired.texts[kind]).edits) for kind in changing)


def _clean_updates(history: History, desired: Desired, caps: Capabilities, caches: Caches) -> int:
    """How many of the updates, from the base on, hold nothing that has been taken away."""

    def holds_removed(count: int) -> bool:
        then = recall(replace(history, updates=history.updates[:count]), desired, caps, caches)
        found = (removals(compare(kind, then.texts[kind].lasting, desired.texts[kind]).edits) for kind in TEXTS)
        return then.has_leftovers or _lost_a_message(then, desired) or any(found)

    if holds_removed(1):
        return 0
    count = bisect_left(range(1, len(history.updates)), True, key=holds_removed)
    if not count or (
        (history.summary or history.threshold_summaries) and history.updates[count].position <= history.read_from
    ):
        return 0
    return count


def _inserted(delivered: Delivered, desired: Desired, spans: Mapping[Kind, Sequence[Span]]) -> dict[Kind, list[Span]]:
    """As changing parts, what the lasting text lacks at these places."""
    parts = {}
    for kind in TEXTS:
        text, outline = desired.texts[kind], Outline(desired.texts[kind])
        found = compare(kind, delivered.texts[kind].lasting, text).edits if spans[kind] else ()
        added = [edit.new for edit in found if edit.action == Action.ADD and outline.is_whole_lines(edit.new)]
        parts[kind] = [
            part
            for span in spans[kind]
            for part in [new for new in added if new.touches(span)] or [Span(span.start, span.start)]
        ]
    return parts


def is_outdated(saw: Seen, desired: Desired, *, over_time: bool = True) -> bool:
    """Whether a summary was written with text in view that has since been taken away."""
    prompt = edits(saw.prompt, desired.texts[Kind.PROMPT], over_time=over_time)
    memory = edits(saw.memory, desired.texts[Kind.MEMORY], has_values=False)
    return bool(removals([*prompt, *memory])) or not desired.app_message_ids.issuperset(saw.app_messages)


def _summary_is_outdated(history: History, desired: Desired, *, tracked: bool) -> bool:
    """For text that the updates don't account for."""
    record = history.threshold_summaries.get(history.threshold_summary_at)
    if record and record.threshold_saw and is_outdated(record.threshold_saw, desired):
        return sum(turn.size.tokens for turn in history.turns) < desired.window  # or no request could be sent again
    summary = history.summary
    if summary is None or summary.saw is None or summary is history.pruned_summary:
        return False
    about_to_be_pruned = desired.prunes and not history.questions_since(history.summary_made_at)
    lapsed = not desired.app_message_ids.issuperset(summary.saw.turn_scoped) and not about_to_be_pruned
    return lapsed or (not tracked and is_outdated(summary.saw, desired))


def _without_summaries(concessions: Concessions, desired: Desired) -> Concessions:
    """Retires those that may hold the removed text."""
    history = concessions.thinking.history
    seen = [record.threshold_saw for record in history.threshold_summaries.values() if record]
    seen += [history.summary.saw] if history.summary and history.summary is not history.pruned_summary else []
    outdated = any(saw is None or is_outdated(saw, desired, over_time=False) for saw in seen)
    return _retiring(concessions) if outdated else concessions


def _retiring(concessions: Concessions) -> Concessions:
    history = concessions.thinking.history.without_retirable_summaries()
    return replace(concessions, thinking=concessions.thinking.moved_to(history), summary=None, retired=True)
