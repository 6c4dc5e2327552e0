"""Faults between messages: above all, calls and results that don't pair up."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..api.blocks import SERVER_CALLS
from ..api.content import Json, as_blocks, is_blank, without
from .content import text

_NO_RESULT = "No result was recorded for this call. It may not have run."


class Answer(NamedTuple):
    content: list[Json]
    """Of the user message: the results, then the rest."""
    made_up_calls: list[Json]
    """One for each result whose own call is gone or already answered. Tool output must stay in a `tool_result`."""
    only_awaited: bool
    repairs: list[str]


@dataclass
class Pairing:
    """The calls that are open part of the way through a request, by the id that each has on the wire."""

    async_tools: Collection[str]
    """The tools whose calls the API lets run on after a first result."""
    waiting: dict[str, Json] = field(default_factory=dict)
    running: dict[str, Json] = field(default_factory=dict)

    def expect(self, blocks: list[Json], sent_ids: Sequence[str]) -> None:
        self.waiting |= zip(sent_ids, (block for block in blocks if block["type"] == "tool_use"), strict=True)

    def answer(self, blocks: list[Json], position: int, *, as_format_1: bool) -> Answer:
        """`as_format_1`, do as the first release did, because thinking that it stored is bound to that."""
        open_calls = dict(self.waiting if as_format_1 else self.running | self.waiting)
        results: dict[str, Json] = {}
        made_up: list[Json] = []
        rest, repairs = [], []
        for block in blocks:
            stored_id = block.get("tool_use_id")
            if block.get("type") != "tool_result":
                rest.append(block)
            elif sent_id := next((id_ for id_, call in open_calls.items() if call["id"] == stored_id), None):
                call = open_calls[sent_id]
                if block.get("status") == "running" and call["name"] not in self.async_tools:
                    block = without(block, "status")
                    repairs.append("running_result")
                if block.get("status") == "running":
                    self.running[sent_id] = call
                else:
                    self.running.pop(sent_id, None)
                if as_format_1 or sent_id not in self.running:
                    del open_calls[sent_id]
                results[sent_id] = _result(call, sent_id, block, results.get(sent_id))
            elif as_format_1:
                rest += _as_document(block)
            else:
                sent_id = f"earlier_{position}_{len(made_up)}"
                made_up.append(
                    {"type": "tool_use", "id": sent_id, "name": "earlier_result", "input": {"id": stored_id}}
                )
                ended = without(block, "toolset_name", *["status"] * (block.get("status") == "running"))
                results[sent_id] = {**ended, "tool_use_id": sent_id}
        missing = {id_: call for id_, call in self.waiting.items() if id_ not in results}
        no_result = {"type": "tool_result", "content": _NO_RESULT, "is_error": True}
        content = [*results.values(), *(_result(call, id_, no_result) for id_, call in missing.items()), *rest]
        repairs += ["missing_result"] * bool(missing) + ["missing_call"] * bool(made_up)
        self.waiting = {}
        return Answer(content, made_up, not rest and not made_up, repairs)


def _result(call: Json, sent_id: str, block: Json, earlier: Json | None = None) -> Json:
    """A message has one result for a call, so that takes in any `earlier` one that said it was running."""
    if earlier:
        block = {**block, "content": [*as_blocks(earlier.get("content")), *as_blocks(block.get("content"))]}
    toolset = {"toolset_name": call["toolset_name"]} if call.get("toolset_name") else {}
    return toolset | block | {"tool_use_id": sent_id}


def _as_document(result: Json) -> list[Json]:
    content = [b for b in as_blocks(result.get("content")) if b.get("type") in ("text", "image") and not is_blank(b)]
    others = [block for block in as_blocks(result.get("content")) if block.get("type") in ("document", "search_result")]
    title = "The result of an earlier tool call"
    document = {"type": "document", "title": title, "source": {"type": "content", "content": content}}
    return [document, *others] if content else others


def with_unique_ids(message: Json, position: int) -> tuple[Json, list[str]]:
    """Some providers give every call to a tool the same id."""
    content = [
        {**block, "id": f"{block['id']}_{position}_{index}"} if block["type"] == "tool_use" else block
        for index, block in enumerate(message["content"])
    ]
    return {**message, "content": content}, [block["id"] for block in content if block["type"] == "tool_use"]


def without_server_calls(message: Json, ids: Collection[str], *, ends_in_thinking: bool) -> Json:
    """For a turn that was cut off or never resumed."""
    content = [block for block in message["content"] if block["type"] not in SERVER_CALLS or block["id"] not in ids]
    left = {"role": "assistant", "content": content}
    return with_ending(left) if ends_in_thinking or all(map(is_blank, content)) else left


def with_ending(message: Json | None) -> Json:
    """A reply can't end in thinking. Later thinking is bound to this, so it stays if that thinking goes."""
    return {"role": "assistant", "content": [*(message["content"] if message else ()), text("(interrupted)")]}


def as_prefill(message: Json) -> Json:
    """A final assistant message mustn't end in whitespace."""
    if isinstance(message["content"], str):
        return {**message, "content": message["content"].rstrip()}
    *blocks, last = message["content"]
    return {**message, "content": [*blocks, {**last, "text": last["text"].rstrip()}]} if "text" in last else message
