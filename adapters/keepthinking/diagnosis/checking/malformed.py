"""Histories that frameworks build and the API refuses before it looks at their thinking."""

import json
from collections.abc import Hashable, Iterator
from itertools import groupby, zip_longest

from ...core.api.blocks import after_fallback, is_summary, is_thinking
from ...core.api.content import Json, unmarked
from ..explaining.diffs import field_diff
from ..findings import Change
from ..reading.request import Content, Message, Request
from ..tracking.store import Store
from ..words import clip


def new_faults(store: Store, request: Request) -> tuple[Change, ...]:
    """Those that no earlier request had."""
    return tuple(change for name, change in _faults(store, request) if store.is_new("fault", name))


def _faults(store: Store, request: Request) -> Iterator[tuple[Hashable, Change]]:
    """Each fault, and a name by which it is known when a later request repeats it."""
    active = request.messages[request.start :]
    for message in active:
        for change in _in_message(store, message, last=message is active[-1]):
            # All empty messages are alike, so the one before it says which conversation this is.
            before = request.messages[max(message.index - 1, 0)].content.key if not message.blocks else None
            signatures = tuple(block.signature for block in message.thinking)
            yield (change.cause, message.content.key, message.summary, signatures, before), change
    # The API reads neighbours of one role as one turn.
    conversation = (message for message in active if message.role != "system")
    turns = [list(turn) for _, turn in groupby(conversation, key=lambda message: message.role)]
    for turn, following in zip_longest(turns, turns[1:]):
        answered = {str(block.get("tool_use_id")) for block in _blocks(following or [])}
        for message in turn:
            for block in message.blocks:
                if block.get("type") == "tool_use" and (call := str(block.get("id"))) not in answered:
                    what = f"the call to {clip(str(block.get('name')))} has no result in the next message"
                    yield call, Change("tool_call_unanswered", f"messages.{message.index}", what)
    if turns and turns[-1][-1] is active[-1] and _is_prefill(request, turns[-1]):
        what = "the request ends with an assistant message, which this model doesn't take"
        name = tuple(message.content.key for message in active[-3:])
        yield name, Change("ends_with_reply", f"messages.{active[-1].index}", what)


def _in_message(store: Store, message: Message, *, last: bool) -> Iterator[Change]:
    place = f"messages.{message.index}"
    if message.role not in ("user", "assistant", "system"):
        yield Change("unknown_role", place, f"the API has no role {clip(ascii(message.role))}")
    # A system message may hold only a setting, and a final assistant message may be empty.
    if not message.blocks and message.role != "system" and not (last and message.role == "assistant"):
        yield Change("empty_message", place, f"this {clip(message.role)} message has no content")
    if message.summary and (altered := _summary_edit(store, message)):
        yield altered
    for j, block in enumerate(message.blocks):
        kind = block.get("type")
        if kind == "text" and not block["text"]:
            yield Change("empty_text", f"{place}.content.{j}", "this text block is empty")
        elif kind == "thinking" and not block.get("signature"):
            yield Change("invalid_signature", f"{place}.content.{j}", "this thinking block has no signature")
        elif kind == "fallback" and (faults := _in_fallback(message.blocks[: j + 1])):
            yield Change("fallback_invalid", f"{place}.content.{j}", f"this fallback block {' and '.join(faults)}")


def note_summary(store: Store, reply: Message) -> None:
    store.put(store.keep(_summary_block(reply)), "returned", reply.summary)


def _summary_edit(store: Store, message: Message) -> Change | None:
    """A signed block goes back with the fields that it came with and no others. Only a logged response shows them."""
    returned, sent = store.read(store.get("returned", message.summary)), _summary_block(message)
    if returned is None or Content.of(returned) == sent:
        return None
    what = "the compaction block isn't as the API returned it"
    return Change("summary_edited", f"messages.{message.index}", what, field_diff(returned, json.loads(sent.text)))


def _summary_block(message: Message) -> Content:
    return Content.of([unmarked(block) for block in message.blocks if is_summary(block)][-1])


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
    kinds = {str(block.get("type")) for block in _blocks(turn) if not is_thinking(block)}
    return turn[0].role == "assistant" and kinds == {"text"} and request.refuses_prefill and not request.compacts
