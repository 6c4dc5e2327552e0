"""What a reply carries so that the next call can rebuild the request that made it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, NewType

from ..api.blocks import is_signed, unsigned_summary
from ..api.content import Json, is_turn_scoped, without
from ..frozen import made
from ..prompt.text import Splice
from .digests import name_of
from .lost_fields import LostFields

Position = NewType("Position", int)
"""Counts the application's user, tool and assistant messages from 0. Pruning doesn't renumber them."""

BASE_ID_LENGTH = 6
"""A state's id begins with this many characters, which are the id of its base."""


class Kind(StrEnum):
    PROMPT = "prompt"
    MEMORY = "data"  # sent as user content
    APP_MESSAGE = "own"  # one of the application's own system messages
    WITHDRAWAL = "withdrawal"  # of such a message
    TOOLS = "tools"
    EFFORT = "effort"


TEXTS = (Kind.PROMPT, Kind.MEMORY)
FROM_BASE = "base"


class Appended(NamedTuple):
    """A message that we put on the wire just before the application's message at `position`."""

    position: Position
    kind: Kind
    content: str | list[Json] | None
    """Stored as None if an earlier turn-scoped message with this `target` has the same."""
    target: str = ""
    """The id of the content. For a withdrawal, which message goes. `FROM_BASE` if `splices` apply to the base."""
    fields: Json = {}  # noqa: RUF012 - of the message, beside `role` and `content`
    splices: Sequence[Splice] = ()
    """How a message about the prompt or the memory changes that text."""

    @property
    def is_turn_scoped(self) -> bool:
        return is_turn_scoped(self.fields)

    def dump(self) -> list[Any]:
        return list(self if self.splices else self[:5] if self.fields else self[:4] if self.target else self[:3])


@dataclass(frozen=True)
class Update:
    """What one call added to the wire beyond the application's turns."""

    base: Json | None = None
    """The frozen `system` and `tools`, and which system blocks are memory. An update that has one starts afresh."""
    deferred: dict[str, Json | None] = field(default_factory=dict)
    """Edits to deferred entries of `tools`, which the API doesn't check until something names them."""
    messages: tuple[Appended, ...] = ()
    betas: tuple[str, ...] = ()
    """Those that came with a dated tool. They are needed for as long as its definition is on the wire."""
    effort: str = ""
    """The request's own effort from now on."""
    removals: Mapping[str, int] = field(default_factory=dict)
    """How often text of each kind has been taken away so far."""

    def __bool__(self) -> bool:
        return bool(self.base is not None or self.deferred or self.messages or self.effort or self.removals)

    @cached_property
    def _base_name(self) -> str:
        return name_of(self.base, 24)

    @property
    def base_id(self) -> str:
        return self._base_name[:BASE_ID_LENGTH]

    def state_after(self, state: str) -> str:
        """A state is a base with some updates. Its id follows from their content."""
        if self.base is not None:
            return self.base_id + name_of(self.dump() | {"b": self._base_name})
        return state[:BASE_ID_LENGTH] + name_of([state, self.dump()])

    def dump(self) -> Json:
        messages = [message.dump() for message in self.messages]
        return _sparse(b=self.base, d=self.deferred, n=messages, v=self.betas, e=self.effort, r=self.removals)

    @classmethod
    def load(cls, data: Json) -> "Update":
        messages = tuple(Appended(position, Kind(kind), *rest) for position, kind, *rest in data.get("n", ()))
        betas = tuple(data.get("v", ()))
        return cls(data.get("b"), data.get("d", {}), messages, betas, data.get("e", ""), data.get("r", {}))


NO_UPDATE = Update()


class Seen(NamedTuple):
    """The application's text that was in view when a summary was written."""

    prompt: str = ""
    memory: str = ""
    app_messages: Sequence[str] = ()  # their ids
    turn_scoped: Sequence[str] = ()  # likewise


@dataclass(frozen=True)
class Summary:
    """Stands for the messages before `cut`, whose digest is `covers`. Unsigned if an ordinary call wrote it."""

    cut: Position
    covers: str
    block: Json
    base_id: str = ""  # of the `tools` that the block's tool changes lead on from
    saw: Seen | None = None  # unknown in format 1

    @property
    def text(self) -> str:
        return str(self.block["content"])

    @cached_property
    def id(self) -> str:
        return name_of(self.block, 6)

    @property
    def signed(self) -> bool:
        return is_signed(self.block)

    def unsigned(self) -> "Summary":
        return Summary(self.cut, self.covers, unsigned_summary(self.text), saw=self.saw)

    def dump(self) -> list[Any]:
        return [self.cut, self.covers, self.block, self.base_id, self.saw]

    @classmethod
    def load(cls, data: list[Any]) -> "Summary":
        cut, covers, block, base_id, *saw = data
        return cls(cut, covers, block, base_id, Seen(*saw[0]) if any(saw) else None)


CLOCK_WRAPS = 10**6  # seconds; a short number, and a wrong age can only cost money


class Visit(NamedTuple):
    """What a request left in the prompt cache."""

    time: int
    start: int  # a checksum of its tools and prompt
    lifetime: int  # of the entry at its end, in seconds; 0 if there is none
    cached_tokens: int = 0
    streak: int = 0  # how many questions in a row have extended the request before, or if negative haven't
    paused: int = 0  # the conversation has had a pause that only an entry for an hour outlasts
    cleared: int = 0  # a bit each for whether the API cleared old tool results, and old thinking
    splits: Sequence[int] = ()  # where `system` was split into blocks

    def age(self, now: float) -> float:
        """Another worker's clock may be a little ahead."""
        return max((now - self.time + 60) % CLOCK_WRAPS - 60, 0)

    def dump(self) -> list[Any]:
        return list(self[: max(3, *(index + 1 for index, value in enumerate(self) if value))])


class Flag(StrEnum):
    UNBOUND = "u"
    """The model that answered doesn't bind its thinking."""
    UNTRACKED = "m"
    """The request's base wasn't stored, so only the API can judge this turn's thinking."""
    KEEP_DROPPING = "d"
    """The endpoint dropped thinking without saying which, so the conversation stays on `drop_block`."""
    JOB_STARTED = "j"
    """This call started a summary in the background."""
    TOOL_STEP_CHANGE = "s"
    """The prompt changed straight after tool results."""
    REWOUND = "r"
    """The updates after `parent_state` held text that was taken away, and are no longer sent."""
    SUMMARIES_RETIRED = "x"
    """So did the summaries before this reply."""
    SECOND_USER_MESSAGE = "q"
    """The request ended with a user message after another, or after tool results."""


_QUIET = ("", Flag.UNBOUND)


def _stored_as(key: str, default: Any = "") -> Any:
    return field(default=default, metadata={"key": key})


@dataclass(frozen=True)
class Record:
    position: Position = _stored_as("n", 0)
    history_digest: str = _stored_as("h")
    """Of the application's messages before this reply."""
    recent_tags: str = _stored_as("e")
    """Two characters for each of the last few of those messages, to say which one was edited."""
    content_digest: str = _stored_as("o")
    """Of this reply without its thinking."""
    parent_state: str = _stored_as("p")
    """The id of the state before `update`. Empty if nothing was frozen."""
    update: Update = _stored_as("c", NO_UPDATE)
    summary: Summary | None = _stored_as("s", None)
    """The summary that was made for this call."""
    summary_id: str = _stored_as("u")
    """Of the summary that the request opened with."""
    thinking_ids: Sequence[str] = _stored_as("t", ())
    """One for each run of thinking in this reply."""
    previous_thinking_id: str = _stored_as("a")
    """Of the last run of thinking in the request."""
    given_up: list[list[int]] = _stored_as("g", ())
    """Thinking that stays out, as `[first position, last position, runs of each reply that are still sent]`."""
    lost_fields: LostFields = _stored_as("l", ())
    context_tokens: int = _stored_as("k", 0)
    """The size of the context with this reply, from the API's usage figures."""
    reported_until: int = _stored_as("r", 0)
    """Thinking before this position that the API drops on every call, such as another model's, has been reported."""
    backoff: list[int] = _stored_as("w", ())
    """How many compactions have failed in a row, and the position of the next try."""
    flags: str = _stored_as("f")
    model_tag: str = _stored_as("m")
    """Of the model that made unbound thinking, to notice a switch."""
    agent: int = _stored_as("i", 0)
    """Numbers the agents that share the history. Each has its own base, updates, summary and thinking."""
    threshold_saw: Seen | None = _stored_as("v", None)
    """If the API has put a summary of its own in this reply."""
    losing: Sequence[Any] = _stored_as("z", ())
    """How many calls in a row have lost all their thinking, and why this one did."""
    fixes: Sequence[Sequence[Any]] = _stored_as("x", ())
    """For the content and tools that the API has refused so far. See `repairs/refused.py`."""
    unstored: str = _stored_as("b")
    """The id of a fresh start that wasn't stored, because the next call would probably lose it too."""
    visit: Sequence[Any] = _stored_as("y", ())

    @cached_property
    def untracked(self) -> "Record":
        return replace(self, flags=self.flags + Flag.UNTRACKED)

    @cached_property
    def state(self) -> str:
        return self.update.state_after(self.parent_state) if self.update else self.parent_state

    @property
    def is_eventful(self) -> bool:
        return self.update is not NO_UPDATE or self.summary is not None or self.flags not in _QUIET

    def dump(self) -> Json:
        nested = {"update": self.update.dump(), "summary": self.summary and self.summary.dump()}
        values = {key: nested.get(name, getattr(self, name)) for key, name in _FIELDS.items()}
        usual = [values.pop(key) or 0 for key in _USUAL]
        # `j` is the state of a base, stored to spare each reader a hash of the whole prompt.
        return _sparse(_=usual, j=self.update.base and self.state, **values)

    @classmethod
    def load(cls, data: Json) -> "Record":
        values = {name: value for name, value in zip(_USUAL_NAMES, data.get("_", ()), strict=False) if value}
        values |= {_FIELDS[key]: value for key, value in data.items() if key not in ("_", "j")}
        if "update" in values:
            values["update"] = update = Update.load(values["update"])
            if update.base:
                values["state"] = data.get("j") or update.base_id + name_of(update.dump())  # as format 1 named it
        if "summary" in values:
            values["summary"] = Summary.load(values["summary"])
        if "threshold_saw" in values:
            values["threshold_saw"] = Seen(*values["threshold_saw"])
        return made(cls, values)


_FIELDS = {item.metadata["key"]: name for name, item in Record.__dataclass_fields__.items()}
_USUAL = "nheptaky"  # nearly every record has these fields, so they are stored as one list, without their keys
_USUAL_NAMES = [_FIELDS[key] for key in _USUAL]


@dataclass(frozen=True)
class Anchor:
    """The record of the message that replaces pruned ones: the state at the cut, and the summary without its text."""

    summary: Summary
    summary_id: str  # so that an edited summary counts as an ordinary message
    state: str
    update: Update
    agent: int = 0
    versions: Mapping[str, Any] = field(default_factory=dict)  # the contents that later records leave out
    covers_in_format_1: str = ""  # for the kept replies that have such records

    def dump(self) -> Json:
        textless = replace(self.summary, block=without(self.summary.block, "content"), saw=None)
        rest = [self.agent, self.versions, self.covers_in_format_1]
        return {"anchor": [textless.dump(), self.summary_id, self.state, self.update.dump(), *rest]}

    @classmethod
    def load(cls, data: Json) -> "Anchor":
        summary, summary_id, state, update, *rest = data["anchor"]
        return cls(Summary.load(summary), summary_id, state, Update.load(update), *rest)


def model_tag(model: str) -> str:
    return name_of(model, 3)


def _sparse(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value}
