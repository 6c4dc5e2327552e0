"""LlamaIndex's blocks to the API's, in two steps: `plain` runs on every call, and the result of `to_api` is cached."""

import re
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import filetype  # type: ignore[import-untyped]
from llama_index.core.base.llms.types import CitableBlock, CitationBlock, DocumentBlock, ImageBlock
from llama_index.core.utils import resolve_binary

from ...adapter import Json, name_of, tool_input
from ...adapter import blocks as rules

_PDF = "application/pdf"
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")


def plain(block: Any) -> Json:
    """A file or URL is read each time, as the stock class does, so that changed bytes are noticed."""
    if isinstance(block, ImageBlock):
        return {
            "block_type": "image",
            "data": _read(block.image, block.resolve_image),
            "mimetype": block.image_mimetype,
        }
    if isinstance(block, DocumentBlock):
        data = _read(block.data, block.resolve_document)
        return {"block_type": "document", "data": data, "mimetype": block.document_mimetype}
    if isinstance(block, CitableBlock):
        return vars(block) | {"content": [plain(item) for item in block.content]}
    if isinstance(block, CitationBlock):
        return vars(block) | {"cited_content": getattr(block.cited_content, "text", "")}
    dumped: Json = block.model_dump()
    return dumped


def _read(held: Any, resolve: Callable[[], Any]) -> bytes | None:
    """None if the file or link is gone. Any other failure may pass, so it is raised."""
    try:
        return held if isinstance(held, bytes) else b64encode(resolve().read())
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, FileNotFoundError) or status in (403, 404, 410):
            return None
        raise


def to_api(blocks: list[Json], *, assistant: bool) -> list[Json]:
    """Only an assistant's turn keeps thinking, calls and citations, which `hidden.join` then completes."""
    content: list[Json] = []
    for block in blocks:
        kind = block["block_type"]
        if kind == "text":
            content += [{"type": "text", "text": block["text"]}] * bool(block["text"])
        elif kind == "cache":
            if not blocks.index(block):
                raise ValueError("a CachePoint must come after the block that it marks")
            mark(content, block["cache_control"])
        elif kind in ("image", "document"):
            content.append(_file(block))
        elif kind == "citable":
            content += _search_result(block)
        elif kind not in ("thinking", "tool_call", "citation"):
            content.append(_left_out(kind, f"Claude takes no {kind} blocks"))
        elif assistant:
            content += _assistant_block(block)
    return content


def mark(content: list[Json], marker: Json) -> None:
    """Put the cache marker on the last block that can take one."""
    for block in reversed(content):
        if rules.takes_marker(block) and block["type"] != "citation":
            block["cache_control"] = marker
            return


def _assistant_block(block: Json) -> list[Json]:
    if block["block_type"] == "tool_call":
        return [tool_use(block["tool_call_id"] or block["tool_name"], block["tool_name"], block["tool_kwargs"])]
    if block["block_type"] == "citation":
        cited = {"text": block["cited_content"], "source": block["source"], "title": block["title"]}
        return [{"type": "citation", **cited, "place": block["additional_location_info"]}]
    signature = block["additional_information"].get("signature")
    return [{"type": "thinking", "thinking": block["content"] or "", "signature": signature}] if signature else []


def tool_use(id_: str, name: str, given: Json | str) -> Json:
    return {"type": "tool_use", "id": call_id(id_), "name": name, "input": tool_input(given)}


def call_id(given: str) -> str:
    """Other providers' ids may have characters that the API refuses."""
    return given if _CALL_ID.fullmatch(given) else f"toolu_{name_of(given, 24)}"


def _left_out(kind: str, why: str) -> Json:
    """Claude reads `why`, and later thinking is bound to its wording."""
    return rules.unsendable({"type": kind, "left_out": why}, why)


def _file(block: Json) -> Json:
    """A document's bytes count before its label: uploads call PDFs many things, and "BMW..." is guessed to be a BMP."""
    kind = block["block_type"]
    if block["data"] is None:
        return _left_out(kind, "a file or link is gone")
    raw = resolve_binary(block["data"]).read()
    mimetype = block["mimetype"] or filetype.guess_mime(raw)
    if kind == "document" and mimetype != _PDF:
        with suppress(UnicodeDecodeError):
            return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": raw.decode()}}
    mimetype = _PDF if raw.startswith(b"%PDF-") else mimetype
    if mimetype == _PDF or (mimetype or "").startswith("image/"):
        source = {"type": "base64", "media_type": mimetype, "data": b64encode(raw).decode()}
        return {"type": "document" if mimetype == _PDF else "image", "source": source}
    if kind == "image":
        return _left_out(kind, "an image's format is unknown; set image_mimetype")
    return _left_out(kind, f"a document must be a PDF or UTF-8 text, not {mimetype or 'other bytes'}")


def _search_result(block: Json) -> list[Json]:
    """It can hold only text, so any files follow it."""
    content = to_api(block["content"], assistant=False)
    texts, files = ([item for item in content if (item["type"] == "text") == wanted] for wanted in (True, False))
    cited = {"source": block["source"], "title": block["title"], "citations": {"enabled": True}}
    return [{"type": "search_result", "content": texts, **cited}, *files] if texts or not files else files
