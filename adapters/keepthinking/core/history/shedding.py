"""Tool results that the API clears are still uploaded, so large ones, such as screenshots, outgrow a request.

Emptying them here costs the thinking after them. So it is done in batches, as rarely as the limit allows, and at places
that follow from the history alone.
"""

from collections.abc import Sequence

from ..api.content import Json
from .turn import Turn

_FULL = 0.9


def shed(turns: Sequence[Turn], edit: Json, body_limit: int) -> Sequence[Turn]:
    """`edit` is the one for `context_management`. Returns the same object if all the turns fit."""
    if sum(turn.size.bytes for turn in turns) <= _FULL * body_limit:
        return turns
    result, size, clearable, excluded = list(turns), 0, [], set()
    spared = edit.get("exclude_tools") or ()
    for index, turn in enumerate(turns):
        size += turn.size.bytes
        excluded |= {block.get("id") for block in turn.blocks if block.get("name") in spared}
        if turn.only_results and excluded.isdisjoint(turn.results):
            clearable.append(index)
        while size > _FULL * body_limit and len(clearable) > 1:
            count = max(len(clearable) - max(edit["keep"]["value"], 1), 1)
            for at in clearable[:count]:
                result[at] = turns[at].with_blocks([block | {"content": "[cleared]"} for block in turns[at].blocks])
                size -= turns[at].size.bytes
            del clearable[:count]
    return result
