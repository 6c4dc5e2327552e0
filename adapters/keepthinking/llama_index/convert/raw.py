"""`response.raw`. The stock class puts the SDK's objects in it; ours are plain JSON that can be read the same way."""

from typing import Any

from anthropic import types

from ...adapter import Json

_OPTIONAL = {*types.Usage.model_fields, *types.TextBlock.model_fields, *types.ToolUseBlock.model_fields}
_OPTIONAL -= {"text", "id", "name", "input", "type"}


class Fields(dict[str, Any]):
    """A dict whose keys are also attributes. As in the SDK, an optional field that the API left out is None."""

    def __getattr__(self, name: str) -> Any:
        if name in self or name in _OPTIONAL:
            return _readable(self.get(name))
        raise AttributeError(name)

    def model_dump(self, **options: Any) -> Json:
        return dict(self)


def raw(data: Json) -> Json:
    return {key: _readable(value) for key, value in data.items()}


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return [_readable(item) for item in value]
    return Fields(value) if isinstance(value, dict) else value
