"""Fits our markers in beside the application's, so that the request stays legal."""

from itertools import pairwise

from ...api.content import Json, without
from ...plan.plan import Plan
from . import markers
from .markers import END, LONG, MESSAGES, SHORT, Spot

_SLOTS = 4
_TOP = Spot(END)


def fitted(plan: Plan, params: Json, wanted: dict[Spot, int], option: bool | str | None) -> tuple[Json, int]:
    """The request with as many of the `wanted` markers as fit, the first ones first, and the lifetime of its end."""
    given = markers.markers_in(params, in_messages=plan.history.has_markers)
    # A framework's default markers stay until they get in the way.
    crowded = len({*wanted, *dict(given)}) > _SLOTS
    needs_an_hour = LONG in [*wanted.values(), *dict(given).values()]
    if option is not None and (option is not True or crowded or needs_an_hour):
        params = markers.without_framework_default(params)
        given = markers.markers_in(params, in_messages=plan.history.has_markers)

    last, taken = markers.last_spot(params["messages"], len(params["messages"])), {spot for spot, _ in given}
    ends = {_TOP, last}  # the top-level marker is one on the last block
    covered = ends if ends & taken else {last} if _TOP in wanted else set()
    free = [spot for spot in wanted if spot not in taken | covered]
    ours = {spot: wanted[spot] for spot in free[: max(_SLOTS - len(given), 0)]}
    for spot in sorted(ours, reverse=True):  # an entry for an hour mustn't follow a shorter one
        if any(earlier < spot and lifetime == SHORT for earlier, lifetime in given):
            ours[spot] = SHORT
        elif any(later > spot and lifetime == LONG for later, lifetime in [*given, *ours.items()]):
            ours[spot] = LONG

    end = next((lifetime for spot, lifetime in [*given, *ours.items()] if spot in ends), 0)
    if not plan.caps.automatic_caching and (ours.pop(_TOP, 0) or _TOP in taken):
        params = without(params, "cache_control")
        ours |= {last: end} if last and last not in taken else {}
    return markers.with_markers(params, ours), end


def within_limits(params: Json, *, in_messages: bool) -> Json:
    """An application that marks each new message soon has too many markers, or a long one after a short one.

    The end of the prompt and the newest places stay marked. All before an entry for an hour is written for an hour
    anyway, so the markers there can say so.
    """
    given = markers.markers_in(params, in_messages=in_messages)
    if len(given) <= _SLOTS and all(earlier >= later for (_, earlier), (_, later) in pairwise(given)):
        return params
    lifetimes = dict(given)
    start = [spot for spot in lifetimes if spot.section < MESSAGES][-1:]
    kept = start + [spot for spot in lifetimes if spot not in start][len(start) - _SLOTS :]
    listed = {key: markers.all_unmarked(params[key]) for key in ("tools", "system", "messages") if key in params}
    bare = without(params, "cache_control") | listed
    return markers.with_markers(bare, {at: max(lifetimes[other] for other in kept if other >= at) for at in kept})
