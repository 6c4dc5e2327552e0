"""A request body, reduced to what the API's prefix check compares."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

from ...core import capabilities
from ...core.blocks import CHANGES, found_tools, is_summary, is_thinking
from ...core.canonical import Json, as_blocks, canonical, encode, unmarked, without
from ...core.tools import key_of

LOADS = "deferred tools"
"""In a message's compared form: the deferred tools that it names, which count from there on."""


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


class Thought(NamedTuple):
    """A thinking block."""

    signature: bytes
    text: bytes
    at: int  # its index in the message as sent
    lead: tuple[Content, ...]  # the turn's other blocks since the thinking before it
    joined: bool  # it touches the thinking before it


@dataclass
class Message:
    index: int
    role: str
    content: Content  # without its thinking
    thoughts: list[Thought]
    restarts: bool  # it holds a threshold compaction block, before which the API compares nothing
    summary: bytes | None  # the signature of its on-demand compaction block
    unique: bool  # it holds a call's id, so no other conversation has the same message
    empty: bool
    blocks: list[Json]  # as sent


class Request:
    def __init__(self, body: Any) -> None:
        if not isinstance(body, dict) or not isinstance(body.get("messages"), list):
            raise Unreadable('this isn\'t a request body: it has no "messages" list')
        tools = {key_of(tool): unmarked(tool) for tool in _objects(body.get("tools") or [], "tools")}
        self._deferred = {name: tool for name, tool in tools.items() if tool.get("defer_loading")}
        system = canonical(_blocks(body.get("system"), "system"))
        self.setup = Content.of({"system": system, "tools": without(tools, *self._deferred)})
        self.compacts = bool(body.get("compaction"))
        self.checked = is_checked(body.get("model"))
        row = capabilities.of_model(str(body.get("model")))
        self.refuses_prefill = row is not None and row.prefix_check  # every model that runs the check does
        self.messages = [self.message(i, m) for i, m in enumerate(_objects(body["messages"], "messages"))]
        self.first = max((m.index for m in self.messages if m.restarts), default=0)  # where the API starts to read

    def message(self, index: int, message: Json) -> Message:
        if not isinstance(message.get("role"), str):
            raise Unreadable(f'messages.{index} has no "role"')
        blocks = _blocks(message.get("content"), f"messages.{index}.content")
        sent = list(enumerate(blocks))
        summaries = [j for j, block in sent if is_summary(block) and block.get("content")]
        signature = sent[summaries[-1]][1].get("signature") if summaries else None
        if summaries:
            sent = sent[summaries[-1] + bool(signature) :]
        thoughts: list[Thought] = []
        others: list[Json] = []
        since = 0
        for j, block in sent:
            if not is_thinking(block):
                others += [] if is_summary(block) and not block.get("content") else canonical([block])
            elif proof := block.get("signature") or block.get("data"):
                lead = tuple(Content.of({"role": "assistant", "content": [b]}) for b in others[since:])
                joined = bool(thoughts) and thoughts[-1].at == j - 1
                thoughts.append(Thought(Content.of(proof).key, Content.of(block.get("thinking")).key, j, lead, joined))
                since = len(others)
        compared = {**message, "content": others}
        if self._deferred and (loads := {n: self._deferred[n] for n in _named(others) if n in self._deferred}):
            compared[LOADS] = loads
        return Message(
            index,
            message["role"],
            Content.of(compared),
            thoughts,
            restarts=bool(summaries and not signature),
            summary=Content.of(signature).key if signature else None,
            unique=any("id" in block for block in others),
            empty=not sent,
            blocks=blocks,
        )


def is_checked(model: Any) -> bool:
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


def _named(blocks: list[Json]) -> Iterator[str]:
    yield from found_tools(blocks)
    for block in blocks:
        if block.get("type") in CHANGES:
            yield key_of(block["tool"])
        elif block.get("type") == "tool_use":
            yield block["name"]
