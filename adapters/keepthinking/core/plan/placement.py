"""Which appended messages the API takes at the end of a history."""

from typing import Literal

from ..api.blocks import is_from_code
from ..api.content import Json, as_blocks
from ..history.history import History
from ..history.turn import Turn
from ..records.record import Appended, Kind

Ending = Literal["open", "paused", "closed"]


def _last(history: History, role: str | None = None) -> Turn | None:
    return next((turn for turn in reversed(history.turns) if turn.message and role in (None, turn.role)), None)


def ending(history: History) -> Ending:
    """`open` after a user turn, `paused` in a reply that is to go on, and `closed` after any other reply."""
    last = _last(history)
    if last is None:
        return "closed"
    if last.role == "user" or last.calls:  # unanswered calls get error results
        return "open"
    return "paused" if is_paused(last) else "closed"


def is_paused(reply: Turn) -> bool:
    return (
        bool(reply.open_server_calls) or reply.blocks[-1].get("type") == "compaction" or _ends_in_result(reply.blocks)
    )


def _ends_in_result(content: str | list[Json]) -> bool:
    return not isinstance(content, str) and str(content[-1].get("type")).endswith("_tool_result")


def may_follow(previous: Json, message: Appended) -> bool:
    """After a user turn anything may; after a server tool's result, only a system message of text."""
    if previous["role"] == "user":
        return True
    only_text = message.kind != Kind.MEMORY and all(block["type"] == "text" for block in as_blocks(message.content))
    return only_text and _ends_in_result(previous["content"])


def sendable(history: History, messages: list[Appended]) -> list[Appended]:
    """Those that can be sent now. The others have to wait."""
    last, asked = _last(history), _last(history, "assistant")
    if ending(history) != "open":
        lasting = [message for message in messages if not message.is_turn_scoped and message.kind != Kind.EFFORT]
        return [message for message in lasting if last and last.message and may_follow(last.message, message)]
    # While a server tool waits for a client's result, the user turn may hold nothing but results.
    if last and asked and asked.calls and (last is asked or last.only_results):
        server_waits = asked.open_server_calls or any(map(is_from_code, asked.blocks))
        if server_waits:
            return [message for message in messages if message.kind != Kind.MEMORY or message.is_turn_scoped]
    return messages
