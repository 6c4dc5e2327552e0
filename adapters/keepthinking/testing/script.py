"""What a test tells the fake to answer."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .api.blocks import Json
from .api.streams import assemble

Content: TypeAlias = str | Json | list[Any] | tuple[Any, ...]


def text(text: str, /, **fields: Any) -> Json:
    return {"type": "text", "text": text, **fields}


def thinking(text: str = "", /) -> Json:
    """A thinking block. The fake signs it where it is served."""
    return {"type": "thinking", "thinking": text, "signature": ""}


def redacted_thinking() -> Json:
    return {"type": "redacted_thinking", "data": ""}


def call(name: str, /, **input: Any) -> Json:
    """A tool call. It gets a new id each time it is served."""
    return {"type": "tool_use", "id": "", "name": name, "input": input}


@dataclass
class Reply:
    """One answer. `content` is a string, a block or a list of either; `fields` are further fields of the message."""

    content: Content
    stop_reason: str | None = None
    think: bool = True
    model: str | None = None
    fields: Json = field(default_factory=dict)
    # In a stream, give only half of the last call's arguments. With no `stop_reason`, the stream just ends there.
    cut_call: bool = False
    # Set by `recorded`: the message and the events to play as they are.
    recording: Json | None = field(default=None, repr=False)
    events: list[Json] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for block in self.blocks():
            if not isinstance(block, dict) or not isinstance(block.get("type"), str):
                raise TypeError(f"A reply holds strings and content blocks with a 'type', not {block!r}.")

    @classmethod
    def recorded(cls, exchange: Json) -> "Reply":
        """Play `{"response": <message>}` or `{"events": [<stream event>, ...]}` with fresh signatures."""
        if exchange.get("status", 200) != 200:
            raise ValueError("This exchange is an error. Script it as Fault(status=..., message=...).")
        events = exchange.get("events")
        message = assemble(events) if events else exchange["response"]
        return cls(message["content"], message["stop_reason"], think=False, recording=message, events=events)

    def blocks(self) -> list[Json]:
        items = self.content if isinstance(self.content, list | tuple) else [self.content]
        return [text(item) if isinstance(item, str) else item for item in items]


@dataclass(frozen=True)
class Fault:
    """A failure: an error `status`, a stream that is cut or ends in an error event, or only a `delay` in seconds."""

    status: int | None = None
    message: str | None = None
    delay: float = 0.0
    cut_after: int | None = None
    error_after: int | None = None
    code: str | None = None

    @property
    def breaks_stream(self) -> bool:
        return self.cut_after is not None or self.error_after is not None


Scriptable: TypeAlias = Content | Reply | Fault


def as_step(item: Scriptable) -> Reply | Fault:
    return item if isinstance(item, Reply | Fault) else Reply(item)
