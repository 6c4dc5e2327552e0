"""`response.raw`: plain JSON that programs written for the stock class, which holds the SDK's objects, can read."""

import json
from typing import Any

from anthropic import types

from ...adapter import Json

_OPTIONAL = {*types.Usage.model_fields, *types.TextBlock.model_fields, *types.ToolUseBlock.model_fields}
_OPTIONAL -= {"text", "id", "name", "input", "type"}
_EMPTY_MESSAGE = dict.fromkeys(types.Message.model_fields)
_IN_LAST_EVENT = tuple(types.raw_message_delta_event.Delta.model_fields)


class Fields(dict[str, Any]):
    """JSON that reads like the SDK's objects: by attribute, with None for an absent field."""

    def __getattr__(self, name: str) -> Any:
        if name in self or name in _OPTIONAL:
            return _readable(self.get(name))
        raise AttributeError(name)

    def model_dump(self, **options: Any) -> Json:
        return dict(self)

    def model_dump_json(self, *, indent: int | None = None, **options: Any) -> str:
        return json.dumps(self, indent=indent, ensure_ascii=False)

    to_dict, to_json = model_dump, model_dump_json


def of_event(event: Json) -> Json:
    return {key: _readable(value) for key, value in event.items()}


def of_message(message: Json, *, streamed: bool) -> Json:
    """The stock class ends a stream with the `message_delta` event, so a streamed message also reads as that."""
    message = _EMPTY_MESSAGE | message
    if streamed:
        message |= {"type": "message_delta", "delta": {key: message.get(key) for key in _IN_LAST_EVENT}}
    return of_event(message)


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return [_readable(item) for item in value]
    return Fields(value) if isinstance(value, dict) else value
