"""The messages that bring Claude's prompt, or its stored memory, up to date."""

from ..api.capabilities import Capabilities
from ..api.content import TURN_SCOPED
from ..history.history import History
from ..prompt import wording
from ..prompt.edits import Action
from ..prompt.text import Text
from ..records.digests import name_of
from ..records.record import FROM_BASE, TEXTS, Appended, Kind
from .concessions import Review
from .desired import Desired
from .placement import ending
from .plan import Plan

_SUBJECTS = {Kind.PROMPT: wording.PROMPT, Kind.MEMORY: wording.MEMORY}


def targets(
    history: History, desired: Desired, caps: Capabilities, review: Review, *, is_fresh: bool
) -> dict[Kind, Text]:
    """The desired prompt and memory, with their changing parts if those can be sent."""
    changing = {kind: spans for kind, spans in review.changing.items() if spans and desired.can_clear}
    may_be_ignored = changing and not caps.heeds_tool_step_messages and history.called_tools  # after each result
    if may_be_ignored or (is_fresh and ending(history) != "open"):
        changing.clear()
    if any(turn.memory == "user_only" for turn in history.prompt):
        changing.pop(Kind.MEMORY, None)
    return {kind: Text.of(desired.texts[kind], changing.get(kind, ())) for kind in TEXTS}


def difference(plan: Plan) -> tuple[list[Appended], bool]:
    """The messages for the prompt and the memory, and whether a change is being held back."""
    history, delivered = plan.history, plan.delivered
    wanted = targets(history, plan.desired, plan.caps, plan.concessions.review, is_fresh=not plan.past)
    messages, held_back = [], False
    for kind, text in wanted.items():
        passing = _for_changing_parts(plan, kind, text)
        if (text.parts or delivered.texts[kind].parts) and ending(history) != "open":  # the messages only go together
            held_back |= text != delivered.texts[kind] or bool(passing and not plan.is_in_view(passing))
            continue
        if passing and not plan.desired.options.passages and delivered.has_settled(passing, history):
            text = Text(text.whole)
            passing = _for_changing_parts(plan, kind, text)
        waits = _can_wait_for_the_user(plan, kind, text.lasting)
        messages += [None if waits else _for_lasting_text(plan, kind, text.lasting), passing]
        held_back |= waits
    return [message for message in messages if message], held_back


def _can_wait_for_the_user(plan: Plan, kind: Kind, new: str) -> bool:
    """The time of day isn't worth a message after each tool result to a model that may then ignore them all."""
    if plan.caps.heeds_tool_step_messages or kind in plan.delivered.swallowed or not plan.past:
        return False
    found = plan.desired.compare(kind, plan.delivered.texts[kind].lasting, new)
    said = [edit for edit in found if edit.action != Action.TIDY]
    return bool(said and plan.history.turns[-1].results) and all(e.correction and e.correction.only_time for e in said)


def _for_lasting_text(plan: Plan, kind: Kind, new: str) -> Appended | None:
    afresh = kind in plan.delivered.swallowed
    old = (plan.delivered.base_texts if afresh else plan.delivered.texts)[kind].lasting
    if old == new and not afresh:
        return None
    said, splices = wording.changes(_SUBJECTS[kind], old, new, plan.desired.compare(kind, old, new), afresh=afresh)
    return Appended(plan.history.end, kind, said, FROM_BASE if afresh else "", {}, splices)


def _for_changing_parts(plan: Plan, kind: Kind, text: Text) -> Appended | None:
    """Without content, the message only notes where the parts are, or that there are none."""
    if text.parts == plan.delivered.texts[kind].parts and not any(part.strip() for _, part in text.parts):
        return None
    said, splices = wording.changing_parts(_SUBJECTS[kind], text)
    return Appended(plan.history.end, kind, said, name_of(said, 8), TURN_SCOPED, splices)
