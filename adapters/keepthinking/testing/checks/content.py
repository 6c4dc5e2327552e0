"""The rules for what blocks hold: calls, results, images, documents and citations. Most are from public reports."""

import struct
from base64 import b64decode

from ..api.blocks import Json, as_blocks, inner_blocks
from ..api.errors import ApiError
from .request import Request

_MAGIC = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8\xff", "image/gif": b"GIF8", "image/webp": b"RIFF"}
_IMAGE_BYTES, _MANY_IMAGES, _MOST_IMAGES = 5_242_880, 20, 100


def check_content(request: Request) -> None:
    located = [pair for message in request.active for pair in message.located]
    located += [
        (f"{path}.{b['type']}.content.{k}", inner) for path, b in located for k, inner in enumerate(inner_blocks(b))
    ]
    images = sum(block.get("type") == "image" for _, block in located)
    if images > _MOST_IMAGES:
        raise ApiError(f"Too much media: 0 document pages + {images} images > {_MOST_IMAGES}")
    cited: dict[str, bool] = {}
    for path, block in located:
        kind = block.get("type")
        if kind == "tool_use" and not (0 < len(block["name"]) <= 200 and block["id"]):
            raise ApiError(f"{path}.tool_use: the name should have 1 to 200 characters, and the id at least 1")
        if kind == "tool_result":
            _check_result(block, f"{path}.tool_result")
        if kind in ("image", "document"):
            _check_source(request, block, f"{path}.{kind}.source", many=images > _MANY_IMAGES)
        enabled = kind in ("document", "search_result") and bool((block.get("citations") or {}).get("enabled"))
        if kind in ("document", "search_result") and cited.setdefault(kind, enabled) != enabled:
            raise ApiError(f"{path}: Citations must be either enabled or disabled on all `{kind}` blocks.")
        if enabled and request.output_config.get("format"):
            raise ApiError("Citations cannot be enabled when an output format is set.")


def _check_result(block: Json, path: str) -> None:
    kinds = {inner["type"] for inner in as_blocks(block.get("content"))}
    if "status" in block and "is_error" in block:
        raise ApiError(f"{path}: `status` and `is_error` cannot be sent together")
    if block.get("is_error") and not kinds:
        raise ApiError(f"{path}: content cannot be empty if `is_error` is true")
    if block.get("is_error") and kinds != {"text"}:
        raise ApiError(f"{path}: all content must be type `text` if `is_error` is true")
    if "search_result" in kinds and len(kinds) > 1:
        raise ApiError(f"{path}: if any blocks are of type `search_result`, all blocks must be of that type")


def _check_source(request: Request, block: Json, path: str, *, many: bool) -> None:
    """Only a file's first bytes are read, and only a PNG's dimensions."""
    source = block["source"]
    if source.get("url") in request.settings.dead_urls:
        raise ApiError("Unable to download the file. Please verify the URL and try again.")
    if source.get("type") != "base64":
        return
    start = b64decode(source["data"][:32] + "===")
    if block["type"] == "document":
        if not start.startswith(b"%PDF"):
            raise ApiError(f"{path}.base64.data: The PDF specified was not valid.")
        return
    if source.get("media_type") not in _MAGIC:
        raise ApiError(
            f"{path}.base64.media_type: Input should be 'image/jpeg', 'image/png', 'image/gif' or 'image/webp'"
        )
    if not start.startswith(tuple(_MAGIC.values())):
        raise ApiError("Could not process image")
    if not start.startswith(_MAGIC[source["media_type"]]):
        raise ApiError(f"{path}.base64.data: Image does not match the provided media type {source['media_type']}")
    if len(source["data"]) > _IMAGE_BYTES:
        raise ApiError(f"{path}.base64: image exceeds 5 MB maximum: {len(source['data'])} bytes > {_IMAGE_BYTES} bytes")
    longest = max(struct.unpack(">II", start[16:])) if start[12:16] == b"IHDR" and len(start) == 24 else 0
    if longest > (2000 if many else 8000):
        limit = " for many-image requests: 2000" if many else ": 8000"
        raise ApiError(
            f"{path}.base64.data: At least one of the image dimensions exceed max allowed size{limit} pixels"
        )
