"""What Claude has been told so far: the result of the base and of every update that is still on the wire."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..api import features
from ..api.blocks import estimate_tokens, tool_changes
from ..api.content import Json, as_blocks
from ..api.features import Feature
from ..caches import Cache
from ..history.history import NOWHERE, PastUpdate
from ..records.record import Appended, Kind, Position, Update
from . import prompt
from .desired import split
from .system_messages import place_of
from .toolbox import MCP, Toolbox, Tools, key_of


@dataclass(frozen=True)
class Summarised:
    """What summaries cover. Appended messages up to `cut` are off the wire, and those up to `unread` don't apply."""

    cut: Position = NOWHERE
    unread: Position = NOWHERE
    tool_changes: Sequence[Json] = field(default=(), compare=False)  # those that the signed summary carries
    signed_id: str = ""  # empty if the summary goes as text


@dataclass(frozen=True)
class Delivered:
    prompt: str | None
    """None once a summary has swallowed a change, so that it must be restated. Likewise `memory`."""
    memory: str | None
    toolbox: Toolbox
    tokens: int
    """Of the prompts, tools and system messages that Claude reads, current or not."""
    app_messages: tuple[Appended, ...] = ()
    edits_explained: bool = False
    last_reference: Position = NOWHERE
    """Of the last change that refers to a tool defined by value. A summary mustn't part the two."""
    adds_twice: bool = False
    """A summary has swallowed the removal that a kept change undoes, and the API may refuse that change."""
    features: frozenset[Feature] = frozenset()
    servers: frozenset[str] = frozenset()
    """The MCP toolsets that are defined on the wire."""
    betas: frozenset[str] = frozenset()

    def after(self, update: Update, summarised: Summarised) -> "Delivered":
        now = self
        if update.deferred or update.betas:
            now = replace(now, toolbox=now.toolbox.declaring(update.deferred), betas=now.betas.union(update.betas))
        for message in update.messages:
            if message.position > summarised.cut and message.content and message.kind != Kind.MEMORY:
                now = now.needing(as_blocks(message.content), features.SYSTEM_MESSAGES)
            if message.position > max(summarised.cut, summarised.unread):
                now = now._reading(message)
            elif message.kind == Kind.PROMPT:
                now = replace(now, prompt=None)
            elif message.kind == Kind.MEMORY:
                now = replace(now, memory=None)
        return now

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
        if message.kind == Kind.PROMPT:
            explained = self.edits_explained or blocks[0]["text"] == prompt.INSTRUCTIONS.edits
            return replace(self, tokens=tokens, prompt=prompt.apply(self.prompt, blocks), edits_explained=explained)
        if message.kind == Kind.MEMORY:
            return replace(self, tokens=tokens, memory=prompt.apply(self.memory, blocks))
        sent, toolbox = self.app_messages, self.toolbox
        if message.kind == Kind.WITHDRAWAL:
            index = next((i for i, item in enumerate(sent) if place_of(item) == message.target), len(sent))
            return replace(self, tokens=tokens, app_messages=sent[:index] + sent[index + 1 :])
        added = [key_of(b["tool"]) for b in blocks if b["type"] == "tool_addition" and "definition" not in b["tool"]]
        refers = any(key in toolbox.by_value and key not in toolbox.declared for key in added)
        return replace(
            self,
            tokens=tokens,
            toolbox=toolbox.after(blocks),
            app_messages=(*sent, message) if message.kind == Kind.APP_MESSAGE else sent,
            last_reference=message.position if refers else self.last_reference,
            adds_twice=self.adds_twice or (message.kind == Kind.TOOLS and any(k in toolbox.offered for k in added)),
        )


def replay(updates: Sequence[Update], summarised: Summarised, read_tools: Callable[[list[Json]], Tools]) -> Delivered:
    base = updates[0].base or {}
    _, toolbox, tokens = read_tools(base["tools"])  # the same objects as `Desired` has, which compare at once
    tokens += estimate_tokens([*as_blocks(base["system"]), *summarised.tool_changes])
    servers = frozenset(key for key in toolbox.declared if key.startswith(MCP))
    for update in updates:  # the summary's tool changes may name any deferred entry
        toolbox = toolbox.declaring(update.deferred)
    if summarised.unread < summarised.cut:
        toolbox = toolbox.after(summarised.tool_changes)
    delivered = Delivered(*split(base["system"], base["data"]), toolbox, tokens, servers=servers)
    delivered = delivered.needing(summarised.tool_changes)
    for update in updates:
        delivered = delivered.after(update, summarised)
    return delivered


def recall(
    past: Sequence[PastUpdate],
    summarised: Summarised,
    read_tools: Callable[[list[Json]], Tools],
    cache: Cache[Delivered],
) -> Delivered:
    """As `replay`. A state's id follows from its content, so an earlier call's result is a shortcut."""
    done, delivered = len(past), None
    while done and (delivered := cache.get((past[done - 1].state, summarised))) is None:
        done -= 1
    if delivered is None:
        delivered = replay([item.update for item in past], summarised, read_tools)
    else:
        for item in past[done:]:
            delivered = delivered.after(item.update, summarised)
    entries = len(delivered.toolbox.declared) + len(delivered.app_messages)
    weight = 2_000 + len(delivered.prompt or "") + len(delivered.memory or "") + 200 * entries
    return cache.put((past[-1].state, summarised), delivered, weight)
