"""A request as an item of a message batch, and the batch's result as its response."""

from copy import deepcopy
from typing import Any, NamedTuple

from ..core.api.content import Json, without


class BatchItem(NamedTuple):
    """`params` go in the item, and `betas` on `client.beta.messages.batches.create`, as do any headers."""

    params: Json
    betas: list[str]


def item_for(params: Json) -> BatchItem:
    body = without(params, "betas", "extra_headers", "extra_query", "extra_body", "timeout", "workspace_id")
    return BatchItem(deepcopy(body | params.get("extra_body", {})), list(params.get("betas", ())))


def response_in(result: Any) -> Json:
    """`result` is an entry of a batch's results, or its message: an SDK object or plain JSON."""
    data: Json = result if isinstance(result, dict) else result.to_dict(mode="json")
    data = data.get("result", data)
    if data.get("type") not in ("succeeded", "message"):
        raise ValueError(
            f"This batch item has no reply: its result is {data.get('type')!r}. {data.get('error') or ''}".strip()
        )
    response: Json = deepcopy(data.get("message", data))
    return response
