"""Which of the agents that share a history a call is for. Each is known by the prompt and tools that it had last."""

from ..api.capabilities import Capabilities
from ..history.history import History
from ..history.read import Histories
from ..prompt.handoff import is_handoff, likeness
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
        if delivered.texts[Kind.PROMPT].whole == new:
            return history
        agents.append((history, delivered.texts[Kind.PROMPT], delivered.toolbox.offered))
    possible = [
        (history, old, had == has)
        for history, old, had in agents
        if not is_handoff(old, new, same_tools=had == has, swapped_tools=bool(had.keys() - has and has.keys() - had))
    ]
    if len(possible) > 1:  # the one with the most alike instructions
        possible.sort(key=lambda item: (likeness(item[1].lasting, item[1].matched(new).lasting), item[2]), reverse=True)
    return possible[0][0] if possible else histories.of(histories.without_a_base)
