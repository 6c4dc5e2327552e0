"""Which of the agents that share a history a call is for. Each is known by the prompt and tools that it had last."""

from ..api.capabilities import Capabilities
from ..history.history import History
from ..history.read import Histories
from ..prompt.edits import removals
from ..prompt.handoff import is_handoff, likeness, names_another_role
from ..records.record import Kind
from .delivered import Caches, recall
from .desired import Desired
from .texts import compare

_MOST_AGENTS = 16  # to look through, the most recent first


def choose(histories: Histories, desired: Desired, caps: Capabilities, caches: Caches) -> History:
    if desired.options.on_prompt_change != "auto":
        return histories.latest
    new, agents = desired.texts[Kind.PROMPT], histories.with_a_base[:_MOST_AGENTS]
    ranked: list[tuple[bool, float, bool, int, History]] = []
    for history in map(histories.of, agents):
        delivered = recall(history, desired, caps, caches)
        old, same_tools = delivered.texts[Kind.PROMPT], delivered.toolbox.offered == desired.toolbox.offered
        if old.whole == new and (same_tools or len(agents) == 1):
            return history
        had, has = delivered.toolbox.offered.keys(), desired.toolbox.offered.keys()
        if had - has and has - had and names_another_role(old.whole, new):  # however alike the prompts are
            continue
        edits = compare(Kind.PROMPT, old.lasting, old.matched(new).lasting).edits
        reworded = any(edit.correction and edit.correction.words for edit in edits)
        continues = not removals(edits) and (same_tools or not reworded)
        only_grew = continues and not old.parts
        if only_grew or not is_handoff(old.whole, new, same_tools=same_tools, only_parts_changed=continues):
            alike = likeness(old.whole, new) if len(agents) > 1 else 1
            ranked.append((continues and alike > 0, alike, same_tools, -len(ranked), history))
    if ranked:
        return max(ranked)[-1]
    return histories.of(histories.unused_agent) if histories.latest.updates else histories.latest
