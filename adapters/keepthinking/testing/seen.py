"""The fake's account of one request."""

from dataclasses import dataclass, field

from .api.blocks import Json


@dataclass(eq=False)
class Seen:
    """What arrived, what Claude read, and what went back. A refused request is filled in as far as it got."""

    kind: str
    body: Json = field(repr=False)
    size: int = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    betas: set[str] = field(repr=False)
    model: str
    status: int = 200
    error: str | None = None
    response: Json | None = field(default=None, repr=False)
    system: str = field(default="", repr=False)
    instructions: list[str] = field(default_factory=list, repr=False)
    tools: dict[str, Json] = field(default_factory=dict, repr=False)
    effort: str | None = field(default=None, repr=False)
    question: str = ""
    thinking_sent: int = 0
    thinking_kept: int = 0
    thinking_dropped: int = 0
    thinking_stale: int = 0
    thinking_made: int = 0
    mismatch: str | None = None
    usage: Json = field(default_factory=dict, repr=False)
    input_tokens: int = 0
    cost: float = 0.0
    passages: list[str] = field(default_factory=list, repr=False)

    @property
    def text(self) -> str:
        """Everything that Claude reads, after compaction and context editing."""
        return "\n".join(self.passages)
