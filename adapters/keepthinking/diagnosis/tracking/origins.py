"""What each thinking block is bound to, noted when it is first seen."""

from dataclasses import dataclass

from ..reading.request import Message
from .producers import Producer
from .store import START, Store


@dataclass(eq=False)
class Origin:
    """What a thinking block is bound to."""

    request: int
    bound: bool
    setup: bytes
    place: bytes
    lead: int  # how many steps on the way to `place` are blocks of its own turn
    summary: bytes | None
    follows: bytes | None
    text: bytes
    joined: bool
    turn: tuple[bytes, ...]  # the signatures of its turn
    guessed: bool = False
    replayed: bool = False
    reported: bool = False


def find(store: Store, signature: bytes) -> Origin | None:
    origin: Origin | None = store.get("block", signature)
    return origin


def runs(store: Store, turn: tuple[bytes, ...]) -> list[dict[bytes, Origin]]:
    """A turn's blocks by signature, grouped into those that touch. A run goes back whole or not at all."""
    found: list[dict[bytes, Origin]] = []
    for signature in turn:
        if origin := find(store, signature):
            if not (found and origin.joined):
                found.append({})
            found[-1][signature] = origin
    return found


def bind(store: Store, message: Message, producer: Producer, *, guessed: bool = False) -> None:
    end = producer.end
    place, follows = (START, None) if message.restarts else (end.place, end.valid)
    turn = tuple(thought.signature for thought in message.thoughts)
    lead = 0
    for thought in message.thoughts:
        lead += len(thought.lead)
        for content in thought.lead:
            place = store.after(place, content)
        if find(store, thought.signature) is None:
            facts = (end.setup, place, lead, end.summary, follows, thought.text, thought.joined, turn, guessed)
            store.put(Origin(producer.number, producer.checked, *facts), "block", thought.signature)
        follows = thought.signature
    if message.unique:
        store.put(turn, "turn", message.content.key)
    store.put(turn, "turn", end.place, message.content.key, end.sent)
