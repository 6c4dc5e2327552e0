"""Builds the `messages` array: the application's turns, and each appended message at its first legal place."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, NewType

from ..api.content import Json, as_blocks
from ..api.pauses import parted
from ..history.history import SUMMARY_HEADING, History
from ..history.turn import Turn
from ..plan.delivered import is_system_message
from ..plan.placement import may_follow
from ..plan.plan import Plan
from ..records.record import Appended, Kind, Position
from ..repairs import pairing

WireIndex = NewType("WireIndex", int)
"""An index into the `messages` that are sent."""


class Wire(NamedTuple):
    messages: list[Json]
    origins: Mapping[WireIndex, Position]  # of the assistant messages
    unusual: Mapping[Position, Turn]
    repairs: list[tuple[Position, str]]


def write(plan: Plan, stop: Position) -> Wire:
    """The messages for the positions before `stop`."""
    history, given_up, appended = plan.history, plan.thinking.given_up, plan.appended()
    unusual = {at: turn for at, turn in history.unusual_on_wire(plan.first_update.base or {}).items() if at < stop}
    messages: list[Json] = []
    origins: dict[WireIndex, Position] = {}
    if history.summary:
        signed = {"role": "assistant", "content": [history.summary.block]}
        as_text = {"role": "user", "content": SUMMARY_HEADING + history.summary.text}
        messages.append(signed if plan.delivered.summarised.signed_id else as_text)
        appended.pop(history.start, None)

    marked = dict(plan.desired.marked_app_messages)
    pending: list[Appended] = []
    toolbox = plan.delivered.toolbox
    answers = _Answers(history, messages, {*toolbox.declared, *toolbox.by_value} if toolbox.can_wait else ())
    since_reply: list[Turn] = []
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
        if (
            turn.ends_in_thinking
            and not turn.open_server_calls
            and history.format_1_until <= position < history.end - 1
        ):
            message = pairing.with_ending(message)
            answers.repairs.append((position, "unfinished_thinking"))
        if message is None:
            continue
        answers.add(since_reply, position)
        if pending and messages:
            pending = _append(messages, pending, marked)
        answers.reply, answers.position, answers.sent_ids, since_reply = turn, position, turn.calls, []
        if turn.calls:
            known = len(used_ids)
            used_ids.update(turn.calls)
            if len(used_ids) < known + len(turn.calls):
                message, answers.sent_ids = pairing.with_unique_ids(message, position)
        for part in parted(as_blocks(message["content"])) if turn.is_unusual else (message,):
            origins[WireIndex(len(messages))] = position
            messages.append(part)
    answers.add(since_reply, stop, last=True)
    if messages:
        _append(messages, pending + appended.get(stop, []), marked)
    if answers.reply is not None and answers.reply.stored is None and messages[-1]["role"] == "assistant":
        messages[-1] = pairing.as_prefill(messages[-1])
    return Wire(messages, origins, unusual, answers.repairs)


class _Answers:
    """Writes the one user message that follows each reply."""

    def __init__(self, history: History, messages: list[Json], async_tools: Collection[str]) -> None:
        self._history, self._messages, self._open = history, messages, pairing.Pairing(async_tools)
        self.reply: Turn | None = None
        self.position = history.start  # of the reply
        self.sent_ids: Sequence[str] = ()  # of its calls
        self.repairs: list[tuple[Position, str]] = []

    def add(self, turns: list[Turn], end: Position, *, last: bool = False) -> None:
        """`turns` are those between the reply and `end`."""
        reply, messages = self.reply, self._messages
        calls = reply.calls if reply else ()
        simple = reply is None or not (reply.needs_care or self.sent_ids is not calls or self._open.waiting)
        if simple and len(turns) == 1 and turns[0].results == calls and (not calls or turns[0].only_results):
            messages.append(turns[0].message or {})
            return
        blocks = [block for turn in turns for block in turn.blocks]
        if simple and len(blocks) == len(calls) and [turn.results for turn in turns] == [(id_,) for id_ in calls]:
            messages += [{"role": "user", "content": blocks}] if blocks else []
            return
        if reply:
            self._open.expect(reply.blocks, self.sent_ids)
        # The API reads adjacent replies as one. But one that we made here was made after the missing results.
        history = self._history
        made_here = last or (history.turn(end).stored is not None and end not in history.misplaced)
        if turns or made_here or end <= history.format_1_until:
            self._add_repaired(blocks, end)

    def _add_repaired(self, blocks: list[Json], end: Position) -> None:
        history, messages, reply = self._history, self._messages, self.reply
        as_format_1 = end <= history.format_1_until
        if reply and reply.declined_calls and (as_format_1 or reply.stored):  # we kept those from running
            blocks = [block for block in blocks if block.get("tool_use_id") not in reply.declined_calls]
        as_format_1 = as_format_1 and not (any(b.get("type") == "tool_result" for b in blocks) and history.cites)
        content, made_up, only_awaited, repairs = self._open.answer(blocks, end, as_format_1=as_format_1)
        if reply and reply.open_server_calls and not only_awaited:
            pad = reply.ends_in_thinking and end > history.format_1_until
            messages[-1] = pairing.without_server_calls(messages[-1], reply.open_server_calls, ends_in_thinking=pad)
            repairs.append("unfinished_server_call")
        if made_up:
            messages.append({"role": "assistant", "content": made_up})
        if content:
            messages.append({"role": "user", "content": content})
        self.repairs += [(self.position, name) for name in repairs]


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
