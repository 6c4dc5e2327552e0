"""Reads what the API says that it dropped. Thinking with a changed prefix is given up; any other is still sent."""

import re
from collections import Counter
from typing import NamedTuple

from ..api.blocks import has_url, is_thinking
from ..api.content import Json
from ..api.errors import MISMATCH_ALLOWED, PREFIX_MISMATCH
from ..history.history import Reply
from ..history.thinking import Thinking, is_adopted
from ..plan.plan import Plan
from ..records.record import Position
from ..report import ADVICE, Cause, Loss
from .messages import WireIndex
from .request import Request

_PATH = re.compile(r"messages\.(\d+)\.content\.(\d+)")


class Drops(NamedTuple):
    thinking: Thinking  # without the blocks that are invalid for good
    losses: list[Loss]  # of blocks that stay on the wire
    unread: int  # how many of those there are, reported earlier or not
    reported_until: int
    unnamed: bool  # the endpoint drops blocks without saying which


def mismatch_cause(plan: Plan, suspects: list[Reply]) -> Cause:
    """Why the API rejects thinking that the records didn't rule out."""
    history = plan.history
    if any(map(is_adopted, suspects)):
        return Cause.SECRET_OR_SCOPE_CHANGED if history.unreadable_at >= 0 else Cause.API_MISMATCH
    remote = plan.desired.params.get("mcp_servers") or any(has_url(turn.blocks) for turn in history.turns)
    return Cause.REMOTE_CONTENT_CHANGED if remote else Cause.API_MISMATCH


def read_drops(plan: Plan, request: Request, response: Json) -> Drops:
    history, thinking, mismatched = plan.history, plan.thinking, plan.concessions.mismatched
    entries = response.get("input_transformations")
    dropping = request.binding == "drop_block" and plan.concessions.drop_block
    unnamed = dropping and (entries is None or (mismatched and not entries))
    if unnamed and mismatched:  # this is the most that can have gone
        loss = Loss(mismatch_cause(plan, thinking.read), thinking.blocks_read)
        return Drops(thinking, [loss], loss.blocks, 0, unnamed)

    reported = history.latest.record.reported_until + history.latest.shift if history.latest else 0
    invalid: dict[Position, int] = {}
    was_read, unread, until = False, 0, 0
    others: Counter[str] = Counter()
    first: dict[str, Position] = {}
    for entry in entries or ():
        path = _PATH.fullmatch(str(entry.get("path")))
        if not path or not str(entry.get("type")).startswith("thinking_"):
            continue
        message = WireIndex(int(path[1]))
        if (position := request.origins.get(message)) is None or position not in thinking.sent:
            continue
        reason, allowed = str(entry.get("reason")), entry["type"] == MISMATCH_ALLOWED
        if reason == PREFIX_MISMATCH and plan.desired.options.on_mismatch != "monitor":
            was_read |= allowed
            before = sum(map(is_thinking, request.blocks_before(message, int(path[2]))))
            invalid.setdefault(position, history.turn(position).runs_within(before))
            continue
        unread, until = unread + 1, max(until, position + 1)
        if position >= reported:
            cause = Cause.API_MISMATCH if reason == PREFIX_MISMATCH else reason
            cause = Cause.STALE_THINKING_READ if allowed else Cause(cause) if cause in ADVICE else Cause.DROPPED_BY_API
            others[cause] += 1
            first.setdefault(cause, position)
    if invalid:
        start = next(iter(invalid))
        cause = Cause.STALE_THINKING_READ if was_read else mismatch_cause(plan, [thinking.sent[start]])
        thinking = thinking.without(invalid, cause, start)
    losses = [Loss(cause, count, history.number(first[cause])) for cause, count in others.items()]
    return Drops(thinking, losses, unread, until, unnamed)
