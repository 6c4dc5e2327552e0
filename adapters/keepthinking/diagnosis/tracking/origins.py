"""What each thinking block is bound to, noted when it is first seen."""

from dataclasses import dataclass

from ..reading.request import Message
from .producers import Producer
from .store import START, Store


@dataclass(eq=False)
class Origin:
    request: int  # the number of its producer
    binds_thinking: bool
    setup: bytes
    summary: bytes | None  # the on-demand compaction block that its producer opened with
    history: bytes
    preceding: int  # how many of the history's last steps are blocks of its own turn
    predecessor: bytes | None  # the valid thinking block before it
    text: bytes
    joins_previous: bool
    turn: tuple[bytes, ...]  # the signatures of all the thinking in its turn
    guessed: bool  # the producer may be another conversation's
    replayed: bool = False
    reported: bool = False  # it is in a finding already


def find(store: Store, signature: bytes) -> Origin | None:
    origin: Origin | None = store.get("block", signature)
    return origin


def runs(store: Store, turn: tuple[bytes, ...]) -> list[dict[bytes, Origin]]:
    """A turn's blocks by signature, in runs of adjacent ones. A run goes back whole or not at all."""
    found: list[dict[bytes, Origin]] = []
    for signature in turn:
        if origin := find(store, signature):
            if not (found and origin.joins_previous):
                found.append({})
            found[-1][signature] = origin
    return found


def record(store: Store, message: Message, producer: Producer, *, guessed: bool = False) -> None:
    """Note the origin of each new block in a turn, and how to recognise the turn if it comes back without them."""
    end = producer.end
    history, predecessor = (START, None) if message.has_threshold_summary else (end.history, end.last_valid)
    turn = tuple(block.signature for block in message.thinking)
    preceding = 0
    for block in message.thinking:
        preceding += len(block.preceding)
        for content in block.preceding:
            history = store.after(history, content)
        if find(store, block.signature) is None:
            of_block = (history, preceding, predecessor, block.text, block.joins_previous, turn, guessed)
            origin = Origin(producer.number, producer.binds_thinking, end.setup, end.summary, *of_block)
            store.put(origin, "block", block.signature)
        predecessor = block.signature
    if message.has_call_id:
        store.put(turn, "turn", message.content.key)
    store.put(turn, "turn", end.history, message.content.key, end.last_sent)
