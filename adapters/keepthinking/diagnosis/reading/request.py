"""A request body, reduced to what the API's prefix check compares."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

from ...core.api import capabilities
from ...core.api.blocks import CHANGES, found_tools, has_url, is_summary, is_thinking
from ...core.api.content import Json, as_blocks, unmarked, without
from ...core.plan.toolbox import key_of
from ...core.records.digests import canonical, encode

DEFERRED_TOOLS = "deferred tools"
"""A key that is added to a message: the deferred tools that it names, which join the prefix only there."""


class Unreadable(ValueError):
    """The input isn't what it should be. The message says why."""


def fingerprint(*parts: bytes) -> bytes:
    return blake2b(b"".join(parts), digest_size=16).digest()


class Content(NamedTuple):
    """Canonical JSON and its fingerprint."""

    key: bytes
    text: str

    @classmethod
    def of(cls, value: Any) -> "Content":
        text = encode(value)
        return cls(fingerprint(text.encode()), text)


class ThinkingBlock(NamedTuple):
    signature: bytes  # a fingerprint, as `text` is
    text: bytes
    block_index: int  # in the message as sent
    preceding: tuple[Content, ...]  # the turn's other blocks since the thinking before it
    joins_previous: bool  # the block just before it is thinking too


@dataclass
class Message:
    index: int
    role: str
    content: Content  # without its thinking
    thinking: list[ThinkingBlock]
    has_threshold_summary: bool  # the API compares nothing before such a compaction block
    summary: bytes | None  # the signature of its on-demand compaction block
    has_call_id: bool  # if so, no other conversation has the same message
    only_summary: bool  # nothing follows its on-demand compaction block
    blocks: list[Json]  # as sent


class Request:
    def __init__(self, body: Any) -> None:
        if not isinstance(body, dict) or not isinstance(body.get("messages"), list):
            raise Unreadable('this isn\'t a request body: it has no "messages" list')
        tools = {key_of(tool): unmarked(tool) for tool in _objects(body.get("tools") or [], "tools")}
        self._deferred = {name: tool for name, tool in tools.items() if tool.get("defer_loading")}
        system = canonical(_blocks(body.get("system"), "system"))
        self.setup = Content.of({"system": system, "tools": without(tools, *self._deferred)})
        self._uses_mcp = bool(body.get("mcp_servers")) or any(t.get("type") == "mcp_toolset" for t in tools.values())
        self.compacts = bool(body.get("compaction"))
        self.binds_thinking = binds_thinking(body.get("model"))
        row = capabilities.of_model(str(body.get("model")))
        self.refuses_prefill = row is not None and row.prefix_check  # every model that runs the check does
        self.messages = [self.message(i, m) for i, m in enumerate(_objects(body["messages"], "messages"))]
        # The index of the first message that the API reads.
        self.start = max((m.index for m in self.messages if m.has_threshold_summary), default=0)

    def has_remote_content(self) -> bool:
        return self._uses_mcp or any(has_url(message.blocks) for message in self.messages)

    def message(self, index: int, message: Json) -> Message:
        if not isinstance(message.get("role"), str):
            raise Unreadable(f'messages.{index} has no "role"')
        blocks = _blocks(message.get("content"), f"messages.{index}.content")
        sent = list(enumerate(blocks))
        summaries = [j for j, block in sent if is_summary(block) and block.get("content")]
        signature = sent[summaries[-1]][1].get("signature") if summaries else None
        if summaries:
            sent = sent[summaries[-1] + bool(signature) :]
        thinking: list[ThinkingBlock] = []
        others: list[Json] = []
        since = 0  # how many of `others` came before the last thinking block
        for j, block in sent:
            if not is_thinking(block):
                others += [] if is_summary(block) and not block.get("content") else canonical([block])
            elif proof := block.get("signature") or block.get("data"):
                preceding = tuple(Content.of({"role": "assistant", "content": [b]}) for b in others[since:])
                joins_previous = bool(thinking) and thinking[-1].block_index == j - 1
                keys = Content.of(proof).key, Content.of(block.get("thinking")).key
                thinking.append(ThinkingBlock(*keys, j, preceding, joins_previous))
                since = len(others)
        compared = {**message, "content": others}
        if self._deferred and (named := {n: self._deferred[n] for n in _named_tools(others) if n in self._deferred}):
            compared[DEFERRED_TOOLS] = named
        return Message(
            index,
            message["role"],
            Content.of(compared),
            thinking,
            has_threshold_summary=bool(summaries and not signature),
            summary=Content.of(signature).key if signature else None,
            has_call_id=any("id" in block for block in others),
            only_summary=not sent,
            blocks=blocks,
        )


def binds_thinking(model: Any) -> bool:
    """A name that isn't Claude's may be a gateway's alias for a model that runs the check."""
    row = capabilities.of_model(str(model))
    return row is None or row.prefix_check


def _objects(value: Any, path: str) -> list[Json]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise Unreadable(f"{path} must be a list of objects")
    return value


def _blocks(content: Any, path: str) -> list[Json]:
    if content is None or isinstance(content, str):
        return as_blocks(content)
    for j, block in enumerate(blocks := _objects(content, path)):
        if block.get("type") == "text" and not isinstance(block.get("text"), str):
            raise Unreadable(f'{path}.{j} is a text block with no "text"')
    return blocks


def _named_tools(blocks: list[Json]) -> Iterator[str]:
    yield from found_tools(blocks)
    for block in blocks:
        if block.get("type") in CHANGES:
            yield key_of(block["tool"])
        elif block.get("type") == "tool_use":
            yield block["name"]
