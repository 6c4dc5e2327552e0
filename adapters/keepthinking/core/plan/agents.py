"""Which of the agents that share a history a call is for. Each is known by the prompt and tools that it had last."""

from functools import partial

from ..api.capabilities import Capabilities
from ..history.history import History
from ..history.read import Histories
from ..prompt.handoff import is_handoff, likeness
from ..prompt.text import Text
from ..records.record import Kind
from .delivered import Caches, recall
from .desired import Desired

_MOST_AGENTS = 16  # to look through, the most recent first


def choose(histories: Histories, desired: Desired, caps: Capabilities, caches: Caches) -> History:
    if desired.options.on_prompt_change != "auto":
        return histories.latest
    new, has = desired.texts[Kind.PROMPT], desired.toolbox.offered
    agents = []
    for history in map(histories.of, histories.with_a_base[:_MOST_AGENTS]):
        delivered = recall(history, desired, caps, caches)
        if _is_the_same(delivered.texts[Kind.PROMPT], new, desired.options.passages.strip()):
            return history
        agents.append((history, delivered.texts[Kind.PROMPT], delivered.toolbox.offered))
    judge = partial(is_handoff, new=new, compare=desired.comparer)
    possible = [
        (history, old, had == has)
        for history, old, had in agents
        if not judge(old, same_tools=had == has, swapped_tools=bool(had.keys() - has and has.keys() - had))
    ]
    if len(possible) > 1:  # the one with the most alike instructions
        possible.sort(key=lambda item: (likeness(item[1].lasting, item[1].matched(new).lasting), item[2]), reverse=True)
    return possible[0][0] if possible else histories.of(histories.without_a_base)


def _is_the_same(old: Text, new: str, passages: str) -> bool:
    """But for known passages, which may say anything, even who Claude is."""
    if old.whole == new or not passages:
        return old.whole == new
    now = old.matched(new)
    return now.lasting == old.lasting and any(passages in part for _, part in now.parts)
