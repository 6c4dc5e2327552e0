"""Fits our markers in beside the application's, so that the request stays legal."""

from typing import NamedTuple

from ...api.content import Json, without
from ...plan.plan import Plan
from . import markers
from .markers import END, LONG, MESSAGES, Spot

_SLOTS = 4
_TOP = Spot(END)
_Marked = list[tuple[Spot, int]]


class Fitted(NamedTuple):
    params: Json
    end_lifetime: int  # 0 if the end isn't marked
    is_repaired: bool  # the application's own markers would have been refused


def fitted(plan: Plan, params: Json, wanted: dict[Spot, int], option: bool | str | None) -> Fitted:
    """The request with as many of the `wanted` markers as fit, the first ones first."""
    in_messages = plan.history.has_markers
    given = markers.markers_in(params, in_messages=in_messages)
    # A framework's default markers stay until they get in the way.
    crowded = len({*wanted, *dict(given)}) > _SLOTS
    needs_an_hour = LONG in [*wanted.values(), *dict(given).values()]
    if option is not None and (option is not True or crowded or needs_an_hour):
        params = markers.without_framework_default(params)
        given = markers.markers_in(params, in_messages=in_messages)

    last = markers.last_spot(params["messages"], len(params["messages"]))
    ends = {_TOP, last}  # the top-level marker is one on the last block, so the two must agree
    at_end = {lifetime for spot, lifetime in dict(given).items() if spot in ends}
    is_repaired = len(given) > _SLOTS or _in_order(given) != given or len(at_end) > 1
    theirs = [(at, max(at_end) if at in ends else ttl) for at, ttl in _most_useful(given)] if is_repaired else given

    taken = dict(theirs)
    covered = ends if ends & taken.keys() else {last} if _TOP in wanted else set()
    # Where the application marks the end itself, it has chosen how long the conversation stays cached.
    longest = next((lifetime for spot, lifetime in theirs if spot in ends), LONG)
    free = [(at, min(lifetime, longest) if at.section == MESSAGES else lifetime) for at, lifetime in wanted.items()]
    ours = [item for item in free if item[0] not in taken.keys() | covered][: _SLOTS - len(theirs)]

    to_mark = dict(_in_order(sorted([*theirs, *ours])))
    end_lifetime = next((lifetime for spot, lifetime in to_mark.items() if spot in ends), 0)
    if _TOP in to_mark and not plan.caps.automatic_caching:
        params = without(params, "cache_control")
        del to_mark[_TOP]
        to_mark |= {last: end_lifetime} if last else {}
    if is_repaired:
        params = markers.without_any(params)
    else:
        to_mark = {spot: lifetime for spot, lifetime in to_mark.items() if lifetime != taken.get(spot)}
    return Fitted(markers.with_markers(params, to_mark), end_lifetime, is_repaired)


def _in_order(marked: _Marked) -> _Marked:
    """A marker for an hour mustn't follow a shorter one. All before it is written for an hour, so those can say so."""
    last_long = max((index for index, (_, lifetime) in enumerate(marked) if lifetime == LONG), default=-1)
    return [(spot, LONG if index <= last_long else lifetime) for index, (spot, lifetime) in enumerate(marked)]


def _most_useful(marked: _Marked) -> _Marked:
    """An application that marks each new message soon has too many. The prompt's end and the newest places stay."""
    places = list(dict(marked).items())
    start = [item for item in places if item[0].section < MESSAGES][-1:]
    return start + [item for item in places if item not in start][len(start) - _SLOTS :]
