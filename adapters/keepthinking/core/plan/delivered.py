"""What Claude has been told so far: the result of the base and of every update that is still on the wire."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..api import features
from ..api.blocks import tool_changes
from ..api.capabilities import Capabilities
from ..api.content import Json, as_blocks
from ..api.features import Feature
from ..api.params import takes_signed_summary
from ..api.sizes import estimate_tokens, measure
from ..api.usage import CACHE_WRITE
from ..caches import Cache, Converter
from ..history.history import NOWHERE, History
from ..history.read import Opened
from ..history.turn import Turn
from ..prompt.text import Text, normal, source_of, spliced
from ..records import format1
from ..records.record import FROM_BASE, TEXTS, Appended, Kind, Position, Update
from .desired import Desired, has_app_text, texts_of
from .toolbox import MCP, Toolbox, Tools, key_of, read_tools

_SETTLED_AFTER_QUESTIONS = 3
_WORTH_CACHING = 1_000  # tokens


@dataclass
class Caches:
    tools: Converter[Tools] = field(default_factory=lambda: Converter(read_tools))
    delivered: Cache["Delivered"] = field(default_factory=lambda: Cache(16_000_000))
    opened: WeakKeyDictionary[Turn, Opened] = field(default_factory=WeakKeyDictionary)


class Repeat(NamedTuple):
    """Of a turn-scoped message that each request has had since `first`."""

    first: Position
    last: Position
    times: int


@dataclass(frozen=True)
class Summarised:
    """What summaries cover. Appended messages up to `cut` are off the wire, and those up to `unread` don't apply."""

    cut: Position = NOWHERE
    unread: Position = NOWHERE
    tool_changes: Sequence[Json] = field(default=(), compare=False)  # those that the signed summary carries
    signed_id: str = ""  # empty if the summary goes as text


@dataclass(frozen=True)
class Delivered:
    base_texts: Mapping[Kind, Text]
    texts: Mapping[Kind, Text]
    toolbox: Toolbox
    tokens: int
    """Of the prompts, tools and system messages that Claude reads, current or not."""
    summarised: Summarised
    swallowed: frozenset[Kind] = frozenset()
    """A summary covers a change to these texts, so all that differs from the base must be restated."""
    app_messages: tuple[Appended, ...] = ()
    """Those that apply."""
    readable: frozenset[str] = frozenset()
    """The ids of all that have words of the application's, whether or not they still apply."""
    repeats: Mapping[str, Repeat] = field(default_factory=dict)
    cleared_bytes: int = 0
    removals: Mapping[str, int] = field(default_factory=dict)
    request_effort: str = ""
    message_effort: str = ""
    last_reference: Position = NOWHERE
    """Of the last change that refers to a tool defined by value. A summary mustn't part the two."""
    adds_twice: bool = False
    """A summary has swallowed the removal that a kept change undoes, and the API may refuse that change."""
    features: frozenset[Feature] = frozenset()
    servers: frozenset[str] = frozenset()
    """The MCP toolsets that are defined on the wire."""
    betas: frozenset[str] = frozenset()

    def after(self, update: Update) -> "Delivered":
        now = replace(
            self,
            toolbox=self.toolbox.declaring(update.deferred),
            betas=self.betas.union(update.betas),
            removals=update.removals or self.removals,
            request_effort=update.effort or self.request_effort,
            repeats={m.target: self._repeat(m) for m in update.messages if m.is_turn_scoped},
        )
        for message in update.messages:
            on_wire = message.position > self.summarised.cut
            is_read = on_wire and message.position > self.summarised.unread
            if message.kind in TEXTS:
                now = now._with_text(message, is_read=is_read)
            if on_wire and is_system_message(message):
                now = now.needing(as_blocks(message.content), *_features_of(message))
            if message.is_turn_scoped:
                size = measure(as_blocks(message.content)).bytes if on_wire else 0
                now = replace(now, cleared_bytes=now.cleared_bytes + size)
            elif is_read:
                now = now._reading(message)
        return now

    def has_settled(self, message: Appended, history: History) -> bool:
        """Whether to stop repeating a turn-scoped message, which is never cached, and send it once for good.

        If it changes after all, that costs the thinking since. So each such loss doubles the wait.
        """
        if (repeat := self.repeats.get(message.target)) is None:
            return False
        patience = 2 ** max(self.removals.get(message.kind, 0) - 1, 0)
        tokens = estimate_tokens(as_blocks(message.content))
        context = history.latest_in_place.context_tokens if history.latest_in_place else 0
        if (repeat.times - 1) * tokens > patience * CACHE_WRITE * max(context, _WORTH_CACHING):  # a fresh start's cost
            return True
        worthwhile = repeat.times * tokens >= _WORTH_CACHING
        return worthwhile and history.questions_since(repeat.first) >= patience * _SETTLED_AFTER_QUESTIONS

    def _repeat(self, message: Appended) -> Repeat:
        first, _, times = self.repeats.get(message.target) or (message.position, NOWHERE, 0)
        return Repeat(first, message.position, times + 1)

    def _with_text(self, message: Appended, *, is_read: bool) -> "Delivered":
        kind, content = message.kind, message.content or ""
        text, restates_all = self.texts[kind], message.target == FROM_BASE
        if isinstance(content, list):
            restates_all = format1.restates_all(content)
            if restates_all or kind not in self.swallowed:
                text = Text(normal(format1.apply(text.lasting[:-1], content)))
        elif message.is_turn_scoped:
            text = Text(text.lasting, tuple((splice[0], source_of(splice, content)) for splice in message.splices))
        else:
            old = self.base_texts[kind] if restates_all else text
            text = Text(spliced(old.lasting, message.splices, content), text.parts)
        swallowed = self.swallowed - {kind} if restates_all else self.swallowed
        swallowed |= set() if is_read or message.is_turn_scoped else {kind}
        return replace(self, texts={**self.texts, kind: text}, swallowed=swallowed)

    def needing(self, blocks: Sequence[Json], *more: Feature) -> "Delivered":
        """With what the endpoint has to take if these blocks are on the wire."""
        tools = [block["tool"] for block in tool_changes(blocks)]
        needed = {features.TOOLS_BY_VALUE if "definition" in tool else features.TOOLS_BY_REFERENCE for tool in tools}
        servers = {key_of(tool["definition"]) for tool in tools if "mcp_server_name" in tool.get("definition", ())}
        if not servers and self.features.issuperset([*needed, *more]):
            return self
        return replace(self, features=self.features.union(needed, more), servers=self.servers | servers)

    def _reading(self, message: Appended) -> "Delivered":
        blocks = as_blocks(message.content)
        tokens = self.tokens + estimate_tokens(blocks)
        sent, toolbox = self.app_messages, self.toolbox
        if message.kind in TEXTS:
            return replace(self, tokens=tokens)
        if message.kind == Kind.EFFORT:
            return replace(self, message_effort=message.fields["output_config"]["effort"])
        if message.kind == Kind.WITHDRAWAL:
            index = next((i for i, item in enumerate(sent) if place_of(item) == message.target), len(sent))
            left = sent[:index] + sent[index + 1 :] if message.target else ()
            # Format 1 withdrew a message by quoting it, and such a conversation goes on with all its thinking.
            quoted = {sent[index].target} if blocks and message.target and index < len(sent) else set()
            return replace(self, tokens=tokens, app_messages=left, readable=self.readable - quoted)
        added = [key_of(b["tool"]) for b in blocks if b["type"] == "tool_addition" and "definition" not in b["tool"]]
        refers = any(key in toolbox.by_value and key not in toolbox.declared for key in added)
        return replace(
            self,
            tokens=tokens,
            toolbox=toolbox.after(blocks),
            app_messages=(*sent, message) if message.kind == Kind.APP_MESSAGE else sent,
            readable=self.readable | {message.target} if has_app_text(message) else self.readable,
            last_reference=message.position if refers else self.last_reference,
            adds_twice=self.adds_twice or (message.kind == Kind.TOOLS and any(k in toolbox.offered for k in added)),
        )


def place_of(message: Appended) -> str:
    return f"{message.target}@{message.position}"


def is_system_message(message: Appended) -> bool:
    """Memory that stays on the wire goes as user content, and a message without content only keeps a note for us."""
    lasting_memory = message.kind == Kind.MEMORY and not message.is_turn_scoped
    return message.kind == Kind.EFFORT or (bool(message.content) and not lasting_memory)


def _features_of(message: Appended) -> list[Feature]:
    fields = [features.MESSAGE_FIELDS[name] for name in message.fields if name in features.MESSAGE_FIELDS]
    return [features.SYSTEM_MESSAGES, *fields, *([features.MESSAGE_EFFORT] if message.kind == Kind.EFFORT else ())]


def summarised_in(history: History, start: Update, desired: Desired, caps: Capabilities) -> Summarised:
    summary, unread = history.summary, history.threshold_summary_at
    if summary is None:
        return Summarised(unread=unread)
    changes = summary.block.get("tool_changes") or ()
    # The tool changes in a summary lead on from the `tools` that it was made under, and from no others.
    needed = ("value",) if any("definition" in change["tool"] for change in changes) else ("value", "reference")
    fits = not changes or (caps.tool_changes in needed and summary.base_id == start.base_id)
    if _names_a_later_tool(changes, start):  # its deferred entry goes at a restart, even to an equal base
        goes_on = history.updates and history.updates[0].update is start
        fits = fits and bool(goes_on) and history.base_since < summary.cut
    if fits and summary.signed and caps.compaction and takes_signed_summary(desired.params):
        return Summarised(summary.cut, unread, changes, summary.id)
    return Summarised(summary.cut, unread)


def _names_a_later_tool(changes: Sequence[Json], start: Update) -> bool:
    defined = [*(start.base or {}).get("tools", ()), *(change["tool"].get("definition", {}) for change in changes)]
    return not {change["tool"].get("name") for change in changes} <= {None, *(tool.get("name") for tool in defined)}


def replay(updates: Sequence[Update], summarised: Summarised, caches: Caches) -> Delivered:
    base = updates[0].base or {}
    _, toolbox, tokens, _ = caches.tools(base["tools"])  # the same objects as `Desired` has, which compare at once
    tokens += estimate_tokens([*as_blocks(base["system"]), *summarised.tool_changes])
    servers = frozenset(key for key in toolbox.declared if key.startswith(MCP))
    for update in updates:  # the summary's tool changes may name any deferred entry
        toolbox = toolbox.declaring(update.deferred)
    if summarised.unread < summarised.cut:
        toolbox = toolbox.after(summarised.tool_changes)
    texts = {kind: Text(text) for kind, text in texts_of(base["system"], base["data"]).items()}
    first = Delivered(texts, texts, toolbox, tokens, summarised, servers=servers).needing(summarised.tool_changes)
    return reduce(Delivered.after, updates, first)


def recall(history: History, desired: Desired, caps: Capabilities, caches: Caches) -> Delivered:
    """After the history's updates. A state's id follows from its content, so an earlier result is a shortcut."""
    past, summarised = history.updates, summarised_in(history, history.updates[0].update, desired, caps)
    done, delivered = len(past), None
    while done and (delivered := caches.delivered.get((past[done - 1].state, summarised))) is None:
        done -= 1
    if delivered and done == len(past):
        return delivered
    rest = [item.update for item in past[done:]]
    delivered = reduce(Delivered.after, rest, delivered) if delivered else replay(rest, summarised, caches)
    entries = len(delivered.toolbox.declared) + len(delivered.app_messages)
    weight = 2_000 + 2 * sum(text.whole.__sizeof__() for text in delivered.texts.values()) + 2_000 * entries
    return caches.delivered.put((past[-1].state, summarised), delivered, weight)
