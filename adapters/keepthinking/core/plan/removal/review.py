"""Finds what the application has taken away, and gives up all on the wire that holds it or was made with it in view.

Text that an update brought in goes with that update and the later ones. Text of the base takes a fresh start. Either
way its place becomes a changing part, so that the next change there costs nothing.
"""

from dataclasses import replace

from ...api.capabilities import Capabilities
from ...history.history import History
from ...prompt.edits import removals
from ...prompt.text import Text
from ...records.record import TEXTS, Kind
from ...report import Cause
from ..concessions import Concessions, Review
from ..delivered import Caches, Delivered, Summarised, recall, replay
from ..desired import Desired
from ..placement import ending
from . import summaries
from .change import Change


def review(desired: Desired, caps: Capabilities, concessions: Concessions, caches: Caches) -> Concessions:
    history, mode = concessions.thinking.history, desired.options.on_prompt_change
    cause = Cause.RESTART if mode == "restart" else Cause.TEXT_REMOVED
    before = recall(history, desired, caps, caches) if history.updates else None
    if before and mode == "restart":
        if _differs(before, desired):
            concessions = concessions.restart(cause, unbound_too=caps.prefix_check)
    elif before and caps.prefix_check:  # any other model gets a plain request
        concessions = _without_removed_text(before, desired, concessions, caches)
    elif mode != "restart":
        passages = Change(Kind.PROMPT, Text(desired.texts[Kind.PROMPT]), desired).parts_widened()
        concessions = replace(concessions, review=Review({Kind.PROMPT: passages}))
    if mode != "append" and summaries.hold_removed_text(concessions, desired, caps):
        return summaries.retired(concessions.restart(cause, unbound_too=caps.prefix_check))
    return concessions


def _differs(delivered: Delivered, desired: Desired) -> bool:
    """In the prompt at all, or by any memory, system message or tool definition that is no longer wanted."""
    wire, wanted = delivered.toolbox, {**desired.toolbox.declared, **desired.toolbox.offered}
    memory = delivered.texts[Kind.MEMORY].whole
    return (
        delivered.texts[Kind.PROMPT].whole != desired.texts[Kind.PROMPT]
        or bool(removals(desired.compare(Kind.MEMORY, memory, desired.texts[Kind.MEMORY])))
        or not delivered.readable <= desired.app_message_ids
        or any(key not in wanted for key in (*wire.declared, *wire.by_value))
        or any(desired.toolbox.offered.get(key, tool) != tool for key, tool in wire.offered.items())
    )


def _without_removed_text(before: Delivered, desired: Desired, concessions: Concessions, caches: Caches) -> Concessions:
    history, counts = concessions.thinking.history, dict(before.removals)
    changes = {kind: Change(kind, before.texts[kind], desired) for kind in TEXTS}
    kinds = [kind for kind in TEXTS if changes[kind].removals]
    parts = {kind: change.parts_widened() if kinds else change.parts_as_before() for kind, change in changes.items()}
    if desired.options.on_prompt_change == "auto":
        kinds += [] if before.readable <= desired.app_message_ids else [Kind.APP_MESSAGE]
        counts |= {str(kind): counts.get(kind, 0) + 1 for kind in kinds}
        # Only a user message clears a changing part, or lets us send again what a rewind takes back.
        paused = ending(history) != "open"
        if kinds and not paused and (clean := _clean_start(history, changes, desired, before.summarised, caches)):
            kept, earlier = clean
            concessions = concessions.rewind(kept, Cause.TEXT_REMOVED)
            parts = {kind: change.parts_beside(earlier.texts[kind].lasting) for kind, change in changes.items()}
        elif kinds or (paused and any(change.takes_from_a_part for change in changes.values())):
            concessions = concessions.restart(Cause.TEXT_REMOVED, unbound_too=True)
    return replace(concessions, review=Review(parts, counts, before))


def _clean_start(
    history: History, changes: dict[Kind, Change], desired: Desired, summarised: Summarised, caches: Caches
) -> tuple[int, Delivered] | None:
    """How many updates, from the base on, hold nothing that is gone, and what they deliver. None if none can stay."""
    clean: Delivered | None = None
    for count, (position, _, update) in enumerate(history.updates):
        then = clean.after(update) if clean else replay([update], summarised, caches)
        new_texts = [kind for kind in TEXTS if not clean or then.texts[kind].lasting != clean.texts[kind].lasting]
        holds_text = any(changes[kind].takes_from(then.texts[kind].lasting) for kind in new_texts)
        may_quote = any(item.kind in TEXTS and isinstance(item.content, list) for item in update.messages)  # format 1
        if holds_text or may_quote or not then.readable <= desired.app_message_ids:
            found = {name for turn in history.unusual.values() for name in turn.found_tools}  # they must stay defined
            can_stay = clean and position > history.read_from and found <= clean.toolbox.declared.keys()
            return (count, clean) if clean and can_stay else None
        clean = then
    return None
