"""What one attempt is to send."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..api.capabilities import Capabilities
from ..api.content import as_blocks, text_of
from ..api.sizes import estimate_tokens
from ..history.history import History, PastUpdate
from ..history.thinking import Thinking
from ..prompt.text import normal
from ..records.record import Appended, Position, Seen, Update
from .concessions import Concessions
from .delivered import Delivered
from .desired import Desired, has_app_text
from .placement import ending
from .system_messages import stated

_SUPERSEDED_TOKENS = 32_000
MOST_CLEARED_BYTES = 2_000_000


@dataclass(frozen=True)
class Plan:
    desired: Desired
    caps: Capabilities
    concessions: Concessions
    """Those that it was made from, with what its restart gives up."""
    past: Sequence[PastUpdate]
    """The updates of earlier calls that are on the wire. A fresh start has none."""
    update: Update
    delivered: Delivered
    """With `update`."""
    changes: Sequence[str] = ()
    """As in `Report`."""
    waiting: bool = False
    """Some changes have no legal place yet."""
    tool_step_change: bool = False

    @property
    def thinking(self) -> Thinking:
        return self.concessions.thinking

    @property
    def history(self) -> History:
        return self.thinking.history

    @property
    def first_update(self) -> Update:
        """The one that holds the base."""
        return self.past[0].update if self.past else self.update

    @property
    def desired_tokens(self) -> int:
        messages = stated(self.history, self.desired)
        return self.desired.base_tokens + sum(estimate_tokens(as_blocks(message.content)) for message in messages)

    @property
    def too_much_superseded(self) -> bool:
        superseded = self.delivered.tokens - self.desired_tokens
        return superseded > _SUPERSEDED_TOKENS or self.delivered.cleared_bytes > MOST_CLEARED_BYTES

    def is_in_view(self, message: Appended) -> bool:
        """Within a paused turn, Claude still reads the turn-scoped messages that it began with."""
        repeat, history = self.delivered.repeats.get(message.target), self.history
        return bool(repeat and ending(history) != "open" and repeat.last > max(history.last_user_turn, history.start))

    def seen(self, until: Position, *, with_parts: bool = False) -> Seen:
        """What a summary of the messages before `until` has in view, without turn-scoped messages."""
        prompt, memory = (text.whole if with_parts else text.lasting for text in self.delivered.texts.values())
        messages = [m for at, items in self.appended().items() if at <= until for m in items if not m.is_turn_scoped]
        if joined := self.desired.joined:  # for the next model, these may be messages again
            prompt = prompt.removesuffix(normal(text_of([b for item in joined for b in as_blocks(item.content)])))
        ids = {item.target for item in (*messages, *joined) if has_app_text(item)} & self.desired.app_message_ids
        covered = (self.history.retirable_summary and self.history.retirable_summary.saw) or Seen()
        return Seen(prompt, memory, sorted(ids.union(covered.app_messages)), covered.turn_scoped)

    def appended(self) -> dict[Position, list[Appended]]:
        by_position: dict[Position, list[Appended]] = {}
        for update in [*(item.update for item in self.past), self.update]:
            for message in update.messages:
                by_position.setdefault(message.position, []).append(message)
        return by_position
