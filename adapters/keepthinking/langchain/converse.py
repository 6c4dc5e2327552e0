"""Blocks in a thread that was held through Bedrock's Converse API, to those of Claude's own API."""

import json
from base64 import b64encode
from typing import Any

from ..adapter import Json, without

_TEXT_FORMATS = ("txt", "md", "csv", "html")


def from_claude(content: list[Any]) -> list[Any]:
    """A reply's blocks, in either of LangChain's formats."""
    return [_reply_block(block) if isinstance(block, dict) else block for block in content]


def _reply_block(block: Json) -> Json:
    if block.get("type") == "text":  # the API refuses citations in Converse's form
        return without(block, "citations", "annotations")
    if block.get("type") not in ("reasoning", "reasoning_content"):
        return block
    held = block.get("reasoning_content") or {"text": block.get("reasoning"), **(block.get("extras") or {})}
    if data := held.get("redacted_content"):
        return {"type": "redacted_thinking", "data": data.decode("latin-1") if isinstance(data, bytes) else data}
    return {"type": "thinking", "thinking": held.get("text") or "", "signature": held.get("signature") or ""}


def from_application(content: Any) -> Any:
    """The content of any other message. Converse's cache points go, since each request gets markers of ours."""
    if not isinstance(content, list):
        return content
    blocks = [block for block in content if not (isinstance(block, dict) and "cachePoint" in block)]
    return [_input_block(block) if isinstance(block, dict) else block for block in blocks]


def _input_block(block: Json) -> Json:
    """Converse names a block's kind by its only key. langchain-aws also takes it with a `type`."""
    kind = block.get("type") or next(iter(block), "")
    value = block.get(kind)
    if kind == "guardContent" and isinstance(value, dict):
        return _input_block({"text": value["text"]["text"]} if "text" in value else value)
    if kind == "guard_content" or block.keys() == {"text"}:
        return {"type": "text", "text": block["text"]}
    if kind == "json" and kind in block:
        return {"type": "text", "text": json.dumps(value, ensure_ascii=False)}
    return _file(kind, value) if kind in ("image", "document") and isinstance(value, dict) else block


def _file(kind: str, file: Json) -> Json:
    given, form = file.get("source", {}), file.get("format")
    data = given.get("bytes")
    if form in _TEXT_FORMATS and (data or "text" in given):
        text = data.decode(errors="replace") if isinstance(data, bytes) else data or given["text"]
        source = {"type": "text", "media_type": "text/plain", "data": text}
    elif isinstance(data, bytes) and (kind == "image" or form == "pdf"):
        media_type = f"image/{form}" if kind == "image" else "application/pdf"
        source = {"type": "base64", "media_type": media_type, "data": b64encode(data).decode()}
    else:
        raise ValueError(f"only Converse reads this {form} {kind}. Give the bytes of an image, a PDF or text.")
    described = {"title": file.get("name"), "context": file.get("context"), "citations": file.get("citations")}
    return {"type": kind, "source": source} | {key: value for key, value in described.items() if value}
