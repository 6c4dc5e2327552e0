"""Histories that frameworks build and the API refuses before it looks at their thinking."""

from collections.abc import Hashable, Iterator
from itertools import groupby, zip_longest

from ...core.blocks import after_fallback
from ...core.canonical import Json
from ..findings import Change
from ..reading.request import Message, Request
from ..tracking import summaries
from ..tracking.store import Store
from ..words import clip


def faults(store: Store, request: Request) -> Iterator[tuple[Hashable, Change]]:
    """Each fault, and a name by which it is known when a later request repeats it."""
    live = request.messages[request.first :]
    for message in live:
        for change in _in_message(store, message, last=message is live[-1]):
            # Its neighbour tells an empty message from those of other conversations.
            before = request.messages[max(message.index - 1, 0)].content.key if not message.blocks else None
            signatures = tuple(thought.signature for thought in message.thoughts)
            yield (change.cause, message.content.key, message.summary, signatures, before), change
    # The API reads neighbours of one role as one turn.
    spoken = (message for message in live if message.role != "system")
    turns = [list(turn) for _, turn in groupby(spoken, key=lambda message: message.role)]
    for turn, following in zip_longest(turns, turns[1:]):
        answered = {str(block.get("tool_use_id")) for block in _blocks(following or [])}
        for message in turn:
            for block in message.blocks:
                if block.get("type") == "tool_use" and (call := str(block.get("id"))) not in answered:
                    what = f"the call to {clip(str(block.get('name')))} has no result in the next message"
                    yield call, Change("tool_call_unanswered", f"messages.{message.index}", what)
    if turns and turns[-1][-1] is live[-1] and _is_prefill(request, turns[-1]):
        what = "the request ends with an assistant message, which this model doesn't take"
        name = tuple(message.content.key for message in live[-3:])
        yield name, Change("ends_with_reply", f"messages.{live[-1].index}", what)


def _in_message(store: Store, message: Message, *, last: bool) -> Iterator[Change]:
    place = f"messages.{message.index}"
    if message.role not in ("user", "assistant", "system"):
        yield Change("unknown_role", place, f"the API has no role {clip(ascii(message.role))}")
    # A system message may hold only a setting, and a final assistant message may be empty.
    if not message.blocks and message.role != "system" and not (last and message.role == "assistant"):
        yield Change("empty_message", place, f"this {clip(message.role)} message has no content")
    if message.summary and (altered := summaries.alteration(store, message)):
        yield altered
    for j, block in enumerate(message.blocks):
        kind = block.get("type")
        if kind == "text" and not block["text"]:
            yield Change("empty_text", f"{place}.content.{j}", "this text block is empty")
        elif kind == "thinking" and not block.get("signature"):
            yield Change("thinking_unsigned", f"{place}.content.{j}", "this thinking block has no signature")
        elif kind == "fallback" and (faults := _in_fallback(message.blocks[: j + 1])):
            yield Change("fallback_invalid", f"{place}.content.{j}", f"this fallback block {' and '.join(faults)}")


def _in_fallback(blocks: list[Json]) -> list[str]:
    """`blocks` is a turn up to and including its fallback block."""
    faults = []
    if "from" not in blocks[-1]:
        faults.append("has `from_` in place of `from`" if "from_" in blocks[-1] else "has no `from`")
    if len(after_fallback(blocks)) < len(blocks):
        faults.append("follows thinking or calls of the model that declined")
    return faults


def _blocks(turn: list[Message]) -> list[Json]:
    return [block for message in turn for block in message.blocks]


def _is_prefill(request: Request, turn: list[Message]) -> bool:
    """A turn with any other kind of block may be a paused one, which is resumed by sending it last."""
    kinds = {str(block.get("type")) for block in _blocks(turn)} - {"thinking", "redacted_thinking"}
    return turn[0].role == "assistant" and kinds == {"text"} and request.refuses_prefill and not request.compacts
