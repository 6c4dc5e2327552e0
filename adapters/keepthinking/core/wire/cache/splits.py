"""Where to split a prompt into blocks, so that the start which it shares with others can be cached by itself."""

from collections.abc import Sequence

from ...history.thinking import is_bound
from ...plan.plan import Plan
from ...prompt.diff import common_length, line_start
from ...records.record import Visit
from .traffic import Prompt, Traffic
from .visits import Previous

_PROMPTS_FOR_SAME_TOOLS = 32  # until its start is shared, each needs room for two users' copies
_SHORTEST_SHARED = 400  # characters


def inherited(plan: Plan, previous: Previous | None, traffic: Traffic) -> Sequence[int] | None:
    """Where the prompt has to be split, if thinking or a cache entry was made under some split."""
    bound = next(filter(is_bound, reversed(plan.thinking.read)), None)
    if bound and plan.caps.prefix_check:
        if bound.record:
            return Visit(*bound.record.visit).splits if bound.record.visit else ()
        return traffic.fact(bound.turn.thinking_ids[-1]) or ()
    return previous.visit.splits if previous and previous.visit and previous.is_cached else None


def learnt(prompt: str, scope: str, known: list[Prompt]) -> tuple[list[int], list[Prompt]]:
    """The lengths of the shortest and longest starts that this prompt shares, and the prompts to remember from now."""
    length, nearest = _nearest(prompt, scope, known)
    owner = scope if nearest.scope == scope else None
    if length == len(prompt):
        new = [nearest]
    elif (length := line_start(prompt, length)) < _SHORTEST_SHARED:
        new = [Prompt(prompt, False, scope)]
    else:  # a prompt that mostly goes its own way may be another agent's, with a shared start of its own
        new = [Prompt(prompt[:length], True, owner), *[Prompt(prompt, False, scope)] * (2 * length < len(prompt))]
        known = [item for item in known if item is not nearest or 2 * length < len(item.text)]
    remembered = list(dict.fromkeys([*new, *known]))
    starts = [p for p in remembered if p.is_shared and p.scope in (None, scope) and prompt.startswith(p.text)]
    lengths: list[int] = []
    for length in sorted(len(item.text) for item in starts if len(item.text) < len(prompt)):
        # A start that grew by a line would confirm a guess at that line of another user's prompt.
        lengths += [length] if length - max(lengths, default=0) >= _SHORTEST_SHARED else []
    return sorted({*lengths[:1], *lengths[-1:]}), list(dict.fromkeys([*starts, *remembered]))[:_PROMPTS_FOR_SAME_TOOLS]


def _nearest(prompt: str, scope: str, known: list[Prompt]) -> tuple[int, Prompt]:
    """The known prompt that has the longest start in common with this one, and that start's length.

    A split shows in the cache figures. So it never rests on one other user's prompt, or it would confirm a guess at it.
    """
    common = sorted(((common_length(item.text, 0, prompt, 0), item) for item in known), key=lambda pair: -pair[0])
    others = [item.scope for _, item in common if item.scope not in (None, scope)]
    return next(((length, item) for length, item in common if item.scope not in others[:1]), (0, Prompt("", False)))
