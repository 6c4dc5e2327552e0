"""A message as stream events, and back."""

import json
from collections.abc import Iterator
from copy import deepcopy

from .blocks import CALLS, Json, without

_PIECE = 16
_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details", "container")
_ONLY_AT_THE_START = ("cache_creation", "service_tier", "inference_geo")


def _pieces(text: str) -> list[str]:
    return [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]


def _split(block: Json) -> tuple[Json, list[Json]]:
    """How a block opens, and its deltas."""
    kind = block["type"]
    if kind == "text":
        citations = block.get("citations") or []
        deltas = [{"type": "citations_delta", "citation": citation} for citation in citations]
        deltas += [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
        return {**block, "text": "", **({"citations": []} if citations else {})}, deltas
    if kind == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(block["thinking"]) or [""]]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {**block, "thinking": "", "signature": ""}, deltas
    # Only a direct call streams its input. One that Claude makes from code execution arrives whole.
    if kind in CALLS and (block.get("caller") or {}).get("type", "direct") == "direct":
        pieces = _pieces(json.dumps(block["input"], ensure_ascii=False)) if block["input"] else []
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *pieces]]
    if kind == "compaction" and not block.get("signature"):
        return {"type": kind, "content": None}, [{**block, "type": "compaction_delta"}]
    return block, []


def events_of(message: Json, before_fallback: list[Json] | None = None) -> Iterator[Json]:
    """`before_fallback` is what `input_transformations` held until a fallback model took over in mid-stream."""
    usage = message["usage"]
    ending = {key: message[key] for key in _AT_THE_END if key in message}
    opening = {
        **without(message, "context_management"),
        **dict.fromkeys(ending),
        "content": [],
        "usage": {
            **without(usage, "iterations", "output_tokens_details"),
            "output_tokens": min(1, usage.get("output_tokens", 0)),
        },
    }
    closing = {"type": "message_delta", "delta": ending, "usage": without(usage, *_ONLY_AT_THE_START)}
    if "context_management" in message:
        closing["context_management"] = message["context_management"]
    if before_fallback is not None and "input_transformations" in message:
        opening["input_transformations"] = before_fallback
        closing["input_transformations"] = message["input_transformations"]
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(message["content"]):
        start, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        if index == 0:
            yield {"type": "ping"}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield closing
    yield {"type": "message_stop"}


def cut_in_last_call(events: list[Json], *, ends: bool) -> list[Json]:
    """Without the second half of the last call's arguments, and with the closing events only if the reply `ends`."""
    pieces = [n for n, event in enumerate(events) if event.get("delta", {}).get("partial_json")]
    pieces = [n for n in pieces if events[n]["index"] == events[pieces[-1]]["index"]]
    return events[: pieces[len(pieces) // 2]] + (events[pieces[-1] + 1 :] if ends else [])


def assemble(events: list[Json]) -> Json:
    """The message that a stream adds up to."""
    message: Json = {}
    inputs: dict[int, str] = {}
    for event in deepcopy(events):
        if event["type"] == "message_start":
            message = event["message"]
        elif event["type"] == "content_block_start":
            message["content"].append(event["content_block"])
        elif event["type"] == "content_block_delta":
            block, delta = message["content"][event["index"]], event["delta"]
            if delta["type"] == "input_json_delta":
                inputs[event["index"]] = inputs.get(event["index"], "") + delta["partial_json"]
            elif delta["type"] == "citations_delta":
                block["citations"] = [*(block.get("citations") or []), delta["citation"]]
            else:
                for key, value in without(delta, "type").items():
                    block[key] = (block.get(key) or "") + value if isinstance(value, str) else value
        elif event["type"] == "message_delta":
            message.update(event["delta"], **without(event, "type", "delta", "usage"))
            message["usage"].update(event["usage"])
    for index, source in inputs.items():
        if source:
            message["content"][index]["input"] = json.loads(source)
    return message


def replay(events: list[Json], message: Json) -> Iterator[Json]:
    """Recorded events, with the model, the `input_transformations` and the signatures of `message`."""
    content = message["content"]

    def signed(block: Json, index: int) -> Json:
        return {**block, **{key: content[index][key] for key in ("signature", "data") if block.get(key)}}

    finished: set[int] = set()
    for recorded in events:
        event = without(recorded, "input_transformations")
        if event["type"] == "message_start":
            event["message"] = {
                **without(event["message"], "input_transformations"),
                **{key: message[key] for key in ("model", "input_transformations") if key in message},
                "content": [signed(block, index) for index, block in enumerate(event["message"]["content"])],
            }
        elif event["type"] == "content_block_start":
            event["content_block"] = signed(event["content_block"], event["index"])
        elif event["type"] == "content_block_delta" and event["delta"]["type"] == "signature_delta":
            if event["index"] in finished:
                continue
            finished.add(event["index"])
            event["delta"] = signed(event["delta"], event["index"])
        yield event
