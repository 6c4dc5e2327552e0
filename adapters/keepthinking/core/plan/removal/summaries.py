"""A summary may quote anything that was in view when it was written. So it goes when any of that does."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf

from ...api.capabilities import Capabilities
from ...history.history import NOWHERE
from ...prompt.edits import edits, removals
from ...prompt.text import Text
from ...prompt.values import MOST_WORDS
from ...records.record import TEXTS, Kind, Seen
from ..concessions import Concessions
from ..desired import Desired
from ..plan import Plan


def hold_removed_text(concessions: Concessions, desired: Desired, caps: Capabilities) -> bool:
    history, restarted = concessions.thinking.history, bool(concessions.restarted)
    record = history.threshold_summaries.get(history.threshold_summary_at)
    if record and _is_outdated(record.threshold_saw, desired.texts, desired, restarted=restarted):
        # If what it stands for doesn't fit the window, no request could be sent again without it.
        return desired.base_tokens + sum(turn.size.tokens for turn in history.turns) < desired.window
    if (summary := history.retirable_summary) is None:
        return False
    about_to_be_pruned = desired.prunes and not history.questions_since(history.summary_made_at)
    if summary.saw and not about_to_be_pruned and not desired.app_message_ids.issuperset(summary.saw.turn_scoped):
        return True
    if history.updates and caps.prefix_check and not restarted:  # the updates show that no text has left
        return bool(summary.saw and not desired.app_message_ids.issuperset(summary.saw.app_messages))
    # Text that becomes a changing part can later leave unnoticed, so it counts as gone already.
    lasting = {kind: Text.of(desired.texts[kind], concessions.review.changing.get(kind, ())).lasting for kind in TEXTS}
    return _is_outdated(summary.saw, lasting, desired, restarted=restarted)


def is_too_old_to_take(saw: Seen, plan: Plan) -> bool:
    """For a summary that was written in the background."""
    desired, lasting = plan.desired, {kind: text.lasting for kind, text in plan.delivered.texts.items()}
    lapsed = not desired.prunes and not desired.app_message_ids.issuperset(saw.turn_scoped)
    outdated = plan.concessions.rewound or lapsed or _is_outdated(saw, lasting, desired, restarted=not plan.past)
    return outdated and desired.options.on_prompt_change != "append"


def _is_outdated(saw: Seen | None, texts: Mapping[Kind, str], desired: Desired, *, restarted: bool) -> bool:
    """Corrections add up over time, so their limit holds only at a restart. Format 1 doesn't say what was in view."""
    if saw is None:
        return restarted
    prompt = edits(saw.prompt, texts[Kind.PROMPT], True, MOST_WORDS if restarted else inf)
    memory = desired.compare(Kind.MEMORY, saw.memory, texts[Kind.MEMORY])
    return bool(removals([*prompt, *memory])) or not desired.app_message_ids.issuperset(saw.app_messages)


def retired(concessions: Concessions) -> Concessions:
    history = concessions.thinking.history
    content = {position: None for position, record in history.threshold_summaries.items() if record is None}
    history = replace(history, summary=history.pruned_summary, summary_made_at=NOWHERE, threshold_summaries=content)
    history = replace(history, summaries_were_retired=True)
    return replace(concessions, thinking=concessions.thinking.moved_to(history), summary=None, retired=True)
