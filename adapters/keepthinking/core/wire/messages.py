"""Builds the `messages` array: the application's turns, and each appended message at its first legal place."""

from collections.abc import Mapping
from typing import NamedTuple, NewType

from ..api.content import Json, as_blocks
from ..api.pauses import parted
from ..history.history import SUMMARY_HEADING
from ..history.turn import Turn
from ..plan.delivered import is_system_message
from ..plan.placement import may_follow
from ..plan.plan import Plan
from ..records.record import Appended, Kind, Position
from . import repairs

WireIndex = NewType("WireIndex", int)
"""An index into the `messages` that are sent."""


class Wire(NamedTuple):
    messages: list[Json]
    origins: Mapping[WireIndex, Position]  # of the assistant messages
    unusual: Mapping[Position, Turn]


def write(plan: Plan, stop: Position) -> Wire:
    """The messages for the positions before `stop`."""
    history, given_up, appended = plan.history, plan.thinking.given_up, plan.appended()
    unusual = {at: turn for at, turn in history.unusual_on_wire(plan.first_update.base or {}).items() if at < stop}
    messages: list[Json] = []
    origins: dict[WireIndex, Position] = {}
    if history.summary:
        signed = {"role": "assistant", "content": [history.summary.block]}
        as_text = {"role": "user", "content": SUMMARY_HEADING + history.summary.text}
        messages.append(signed if plan.summarised.signed_id else as_text)
        appended.pop(history.start, None)

    marked = dict(plan.desired.marked_app_messages)
    pending: list[Appended] = []
    reply: Turn | None = None
    since_reply: list[Turn] = []
    sent_ids: list[str] | None = None  # of the reply's calls, if they had to be renamed
    used_ids = {id_ for _, turn in history.between(history.first, history.start) for id_ in turn.calls}
    for position, turn in history.between(history.start, stop):
        turn = unusual.get(position, turn)
        if position in appended:
            pending += appended[position]
        if turn.role == "user":
            since_reply.append(turn)
            if pending:  # the reply that a turn-scoped message was for isn't sent, so it would follow this turn
                pending = [item for item in pending if not item.is_turn_scoped]
            continue
        runs = 0 if position in history.set_aside else given_up.get(position)
        message = turn.message if runs is None else turn.keeping(runs)
        if message is None:
            continue
        _answer(messages, reply, sent_ids, since_reply)
        if pending and messages:
            pending = _append(messages, pending, marked)
        reply, since_reply, sent_ids = turn, [], None
        if turn.calls:
            known = len(used_ids)
            used_ids.update(turn.calls)
            if len(used_ids) < known + len(turn.calls):
                message, sent_ids = repairs.with_unique_ids(message, position)
        for part in parted(as_blocks(message["content"])) if turn.is_unusual else (message,):
            origins[WireIndex(len(messages))] = position
            messages.append(part)
    _answer(messages, reply, sent_ids, since_reply)
    if messages:
        _append(messages, pending + appended.get(stop, []), marked)
    if reply is not None and reply.stored is None and messages[-1]["role"] == "assistant":
        messages[-1] = repairs.as_prefill(messages[-1])
    return Wire(messages, origins, unusual)


def _answer(messages: list[Json], reply: Turn | None, sent_ids: list[str] | None, turns: list[Turn]) -> None:
    """Add the one user message that follows `reply`."""
    calls = reply.calls if reply else ()
    simple = reply is None or not (reply.toolsets or reply.open_server_calls or sent_ids)
    if simple and len(turns) == 1 and turns[0].results == calls and (not calls or turns[0].only_results):
        messages.append(turns[0].message or {})
        return
    blocks = [block for turn in turns for block in turn.blocks]
    if not (simple and len(blocks) == len(calls) and [turn.results for turn in turns] == [(id_,) for id_ in calls]):
        blocks = repairs.one_result_for_each_call(reply, sent_ids, blocks)
        if reply and reply.open_server_calls and len(blocks) > len(calls):
            messages[-1] = repairs.without_server_calls(messages[-1], reply.open_server_calls)
    if blocks:
        messages.append({"role": "user", "content": blocks})


def _append(messages: list[Json], pending: list[Appended], marked: dict[str, list[Json]]) -> list[Appended]:
    """Add those that may follow the last message, and return the others."""
    last, later, previous = messages[-1], [], None
    for item in pending:
        if not may_follow(last, item):
            later.append(item)
        elif item.content and not is_system_message(item):
            at = next(index for index in reversed(range(len(messages))) if messages[index]["role"] == "user")
            messages[at] = {"role": "user", "content": [*as_blocks(messages[at]["content"]), *as_blocks(item.content)]}
        elif is_system_message(item):
            takes_marker = item.kind == Kind.APP_MESSAGE and not item.is_turn_scoped
            content = marked.pop(item.target, item.content) if takes_marker else item.content
            # The stock classes join the application's messages, and thinking that they stored is bound to that.
            if previous and previous.kind == item.kind == Kind.APP_MESSAGE and previous.fields == item.fields:
                content = [*as_blocks(messages.pop()["content"]), *as_blocks(content)]
            messages.append({"role": "system", "content": content, **item.fields})
            previous = item
    return later
