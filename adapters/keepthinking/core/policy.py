"""The compaction policy that users write."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Final, Literal

Size = int | tuple[Literal["tokens", "messages", "fraction"], float]
Trigger = Size | Mapping[str, float] | Sequence[Size | Mapping[str, float]]

NEARLY_FULL: Final = ("fraction", 0.8)
_DEFAULT_TRIGGER = [("tokens", 150_000), NEARLY_FULL]
LONGEST_INSTRUCTIONS = 16_384


@dataclass(frozen=True)
class Compaction:
    """When to summarise the start of a conversation, and how much of its end to keep as it is.

    A size is a number of tokens, `("tokens", n)`, `("messages", n)` or `("fraction", share of the window)`.

    Args:
        trigger: A size; a dict of sizes that must all be reached; or a list of these, of which any one is enough.
            It counts what is sent since the last summary. Default: 150,000 tokens or 80% of the window.
        keep: How much to keep with its thinking. Default: the latest quarter of the messages' tokens.
        instructions: Replaces the API's prompt for the summary.
        background: Write the summary while the conversation goes on.
    """

    trigger: Trigger | None = None
    keep: Size | None = None
    instructions: str | None = None
    background: bool = False

    def __post_init__(self) -> None:
        _ = self.clauses, self.kept
        if self.instructions is not None and (
            not isinstance(self.instructions, str) or len(self.instructions) > LONGEST_INSTRUCTIONS
        ):
            raise ValueError(f"instructions must be a string of at most {LONGEST_INSTRUCTIONS:,} characters.")

    @cached_property
    def clauses(self) -> list[dict[str, float]]:
        trigger: Any = _DEFAULT_TRIGGER if self.trigger is None else self.trigger
        several = isinstance(trigger, list | tuple) and not (trigger and isinstance(trigger[0], str))
        clauses = [
            dict(_size(size, "trigger") for size in (item.items() if isinstance(item, Mapping) else [item]))
            for item in (trigger if several else [trigger])
        ]
        if not clauses or not all(clauses):
            raise ValueError("trigger is empty. Give a size such as ('tokens', 100_000), or None for the default.")
        return clauses

    @cached_property
    def kept(self) -> tuple[str, float] | None:
        return None if self.keep is None else _size(self.keep, "keep")

    def reached(self, tokens: float, messages: int, window: int) -> bool:
        now = {"tokens": tokens, "messages": messages, "fraction": tokens / window}
        return any(all(now[unit] >= amount for unit, amount in clause.items()) for clause in self.clauses)


POLICY_ARGUMENTS = tuple(item.name for item in fields(Compaction))


def as_policy(given: Any) -> Any:
    """A dict of the arguments of `Compaction` becomes one. Anything else is left for `Options` to judge."""
    return Compaction(**given) if isinstance(given, dict) and given.keys() <= {*POLICY_ARGUMENTS} else given


@dataclass(frozen=True)
class Summariser:
    """Another model that turns a prompt into a summary, for use where on-demand compaction is unavailable."""

    run: Callable[[str], str]
    arun: Callable[[str], Awaitable[str]]


@dataclass(frozen=True)
class MemoryPolicy(Compaction):
    """The policy of a memory class or middleware. With `prune`, each reply hands over the cut and the summary."""

    prune: bool = False
    summariser: Summariser | None = field(default=None, repr=False, compare=False)


def _size(size: Any, name: str) -> tuple[str, float]:
    pair = ("tokens", size) if isinstance(size, int) else size
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and pair[0] in ("tokens", "messages", "fraction")):
        raise ValueError(f"{name} must be ('tokens', n), ('messages', n) or ('fraction', share), not {size!r}.")
    unit, amount = pair
    number = isinstance(amount, int | float) and not isinstance(amount, bool)
    if not number or not (amount > 0 or (amount == 0 and name == "keep")) or (unit == "fraction" and amount > 1):
        limits = "a share between 0 and 1" if unit == "fraction" else "a positive number"
        raise ValueError(f"{name} in {unit} must be {limits}, not {amount!r}.")
    return unit, amount
