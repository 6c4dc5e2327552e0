"""One framework message in the API's terms."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

from ..api import blocks as rules
from ..api.content import Json, as_blocks, is_blank, is_json, shorthand, text_of
from ..api.sizes import Size, measure
from ..frozen import made
from ..records.digests import canonical, digest, message_digest, quick_digest, short
from ..repairs.content import Place, is_ordinary, repaired

Role = Literal["system", "user", "assistant", "skip"]
Memory = Literal["", "system", "user", "user_only"]
"""Marks stored memory, which others can edit, by where it first goes. Additions always go as user content.

A part that keeps changing goes in a turn-scoped system message, unless the application keeps it to the user's turn.
"""

Identity = tuple[bytes, Sequence[str], Sequence[int]]
"""The digest of all but the thinking, and the id and length of each run of thinking."""

BLANK = "(empty message)"


@dataclass(frozen=True, eq=False)
class Turn:
    """Turns are cached, so all that a call needs to know of a message is worked out once, by `Turn.of`."""

    role: Role
    blocks: list[Json]
    message: Json | None
    """As it goes on the wire. None for a reply that has nothing to send."""
    digest: bytes
    """Of all but the thinking. Empty for a system message, which is in no history's digest, and may be very long."""
    thinking_ids: Sequence[str]
    run_lengths: Sequence[int]
    """A run is thinking blocks that touch. They are sent or left out together."""
    calls: tuple[str, ...] = ()
    results: tuple[str | None, ...] = ()
    """The id of the call that each result ends, or None for a result that leaves its call running."""
    only_results: bool = False
    needs_care: bool = False
    """Giving each of its calls a result isn't enough to make what follows it valid."""
    ends_in_thinking: bool = False
    """Apart from open server calls."""
    repairs: tuple[str, ...] = ()
    """The rules that have changed its blocks."""
    unsendable: str = ""
    """Why one of its blocks has no form in the API."""
    declined_calls: Collection[str] = ()
    """Made by a model that then handed over to a server-side fallback."""
    open_server_calls: tuple[str, ...] = ()
    found_tools: tuple[str, ...] = ()
    has_summary: bool = False
    has_marker: bool = False
    is_json: bool = True
    is_unusual: bool = False
    """It has something that few turns have. A call looks closely at these turns only."""

    stored: str | None = None
    """The record and report that an earlier reply or a summary message carries."""
    fields: Json | None = None
    """Of the message, beside `role` and `content`."""
    may_lack_fields: bool = False
    """The framework's format can drop fields of a block, which the record puts back."""
    other_reading: list[Json] | None = None
    """Where the framework holds two copies of the content and they disagree, the second."""
    memory: Memory = ""
    unbound: bool = False
    """Its thinking is known to come from a model that doesn't bind it."""
    is_whole: bool = False
    """It is known not to be a reply that a front end has stripped."""
    is_forgotten: bool = False
    """It and all before it have been through `forget`."""

    @classmethod
    def of(cls, role: Role, content: str | list[Json], stored: str | None = None, **facts: Any) -> "Turn":
        """`facts` are those fields after `stored` that only the adapter knows."""
        given = as_blocks(content)
        blocks = rules.replayable(given) if role == "assistant" else given
        identity = _identify_if_json(role, blocks) if is_ordinary(blocks, role) else None
        if identity is None:
            place: Place = "reply" if role == "assistant" and stored and not is_format_1(stored) else role
            blocks, repairs = repaired(blocks, place)
            facts |= _rare_facts(blocks, given, repairs)
            content = shorthand(blocks) if repairs and isinstance(content, str) else content
        elif blocks and rules.is_thinking(blocks[-1]):
            facts["ends_in_thinking"] = True
        if role == "assistant" and stored is None and all(rules.is_thinking(b) or is_blank(b) for b in blocks):
            # The stream was cut before Claude said anything.
            blocks, identity, facts["ends_in_thinking"] = [], None, False
        message: Json | None = {"role": role, "content": content if isinstance(content, str) else blocks}
        if role == "assistant":
            facts["calls"] = tuple([block["id"] for block in blocks if block.get("type") == "tool_use"])
            message = None if not facts["calls"] and all(map(is_blank, blocks)) else message
        elif role == "user" and not blocks:
            message = {"role": role, "content": BLANK}
            facts |= {"repairs": ("blank_text",), "is_unusual": True}
        elif answers := [block for block in blocks if block.get("type") == "tool_result"]:
            facts["results"] = tuple([None if b.get("status") == "running" else b.get("tool_use_id") for b in answers])
            facts["only_results"] = len(answers) == len(blocks)
        facts["digest"], facts["thinking_ids"], facts["run_lengths"] = identity or identify(role, blocks)
        facts.update(role=role, blocks=blocks, message=message, stored=stored if isinstance(stored, str) else None)
        return made(cls, facts)

    @cached_property
    def format_1_identity(self) -> Identity:
        return _identify(self.role, self.blocks, digest)

    @cached_property
    def system_id(self) -> str:
        return short(self.format_1_identity[0], 11)

    @cached_property
    def tag(self) -> str:
        return short(self.digest, 2)

    @cached_property
    def shown_digest(self) -> bytes:
        """Of the text and calls. Front ends trim texts and join them in different ways, so spaces don't count."""
        calls = [[block["id"], block["name"], block["input"]] for block in self.blocks if block["type"] == "tool_use"]
        return digest(["".join(text_of(self.blocks).split()), calls])

    @cached_property
    def size(self) -> Size:
        return measure(self.blocks)

    @property
    def is_question(self) -> bool:
        """A user's own message, as opposed to tool results."""
        return self.role == "user" and not self.results

    @property
    def weight(self) -> int:
        """The bytes that a cached turn holds beyond its content: its own fields, and its record once that is opened."""
        return 1_500 + 13 * len(self.stored or "")

    def keeping(self, runs: int) -> Json | None:
        """The wire message with only the first `runs` runs of thinking, or None if nothing is left of it."""
        room = sum(self.run_lengths[:runs])
        content = [block for block in self.blocks if not rules.is_thinking(block) or (room := room - 1) >= 0]
        return None if all(map(is_blank, content)) else {"role": self.role, "content": content}

    def runs_within(self, room: int) -> int:
        """How many whole runs the first `room` thinking blocks make."""
        return sum((room := room - length) >= 0 for length in self.run_lengths)

    def with_blocks(self, blocks: list[Json]) -> "Turn":
        return Turn.of(self.role, blocks, self.stored, fields=self.fields, unbound=self.unbound)


def _rare_facts(blocks: list[Json], given: list[Json], repairs: tuple[str, ...]) -> Json:
    """The fields of `Turn` that keep their defaults for ordinary blocks."""
    kinds = {block.get("type") for block in blocks}
    calls = [block for block in blocks if block.get("type") == "tool_use"]
    found, open_calls = rules.found_tools(blocks), rules.open_server_calls(blocks)
    marked, plain = rules.has_marker(blocks), is_json(blocks)
    declined = {block["id"] for block in given if block.get("type") == "tool_use"} if "fallback" in kinds else set()
    ending = [block for block in blocks if block.get("id") not in open_calls]
    return {
        "needs_care": bool(open_calls or any(call.get("toolset_name") for call in calls)),
        "ends_in_thinking": bool(ending) and rules.is_thinking(ending[-1]),
        "repairs": repairs,
        "unsendable": next((block["why"] for block in given if block.get("type") == rules.UNSENDABLE), ""),
        "declined_calls": declined - {call["id"] for call in calls},
        "open_server_calls": open_calls,
        "found_tools": found,
        "has_summary": any(rules.is_summary(block) and block.get("content") for block in blocks),
        "has_marker": marked,
        "is_json": plain,
        "is_unusual": bool(kinds.intersection(rules.NOT_SAID) or found or marked or repairs or not plain),
    }


def is_format_1(stored: object) -> bool:
    return isinstance(stored, str) and stored.startswith("kt1.")


def identify(role: Role, blocks: list[Json]) -> Identity:
    return _identify_if_json(role, blocks) or _identify(role, blocks, message_digest)


def _identify_if_json(role: Role, blocks: list[Json]) -> Identity | None:
    if role == "system":
        return (b"", (), ()) if is_json(blocks) else None
    try:
        return _identify(role, blocks, quick_digest)
    except TypeError:
        return None


def _identify(role: Role, blocks: list[Json], digest_of: Callable[[Any], bytes]) -> Identity:
    """A run is bound to what precedes it in its turn, so its id covers that too."""
    if role == "user":  # which has no thinking
        return digest_of([role, canonical(blocks)]), (), ()
    said: list[Json] = []
    ids, lengths = [], []
    for thinks, group in groupby(blocks, rules.is_thinking):
        run = canonical([*group])
        if thinks:
            ids.append(short(digest_of([said, run]), 8))
            lengths.append(len(run))
        else:
            said += run
    return digest_of([role, said]), ids, lengths


EMPTY = Turn.of("skip", [])
"""Stands for a user's message that has no content."""
SKIPPED = Turn.of("skip", [])
"""Stands for a message that isn't sent, so that turns and messages keep the same indexes."""
