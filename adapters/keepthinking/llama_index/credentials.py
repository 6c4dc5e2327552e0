"""Keeps the credentials among a call's arguments from callbacks, events and span handlers."""

from collections.abc import Callable, Mapping
from inspect import getattr_static
from typing import Any, Self, TypeVar

from wrapt import FunctionWrapper

from ..adapter import Json

C = TypeVar("C", bound=type)

_CREDENTIALS = ("mcp_servers", "extra_headers", "extra_query", "fallback_credit_token")
_PREFIXES = ("", "a", "stream_", "astream_")


class _Masked(str):
    """Stands in for a credential: it prints and serialises as asterisks, and `reveal` gives the real value."""

    __slots__ = ("reveal",)
    reveal: Callable[[], Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _mask(value: Any) -> _Masked:
    masked = _Masked("***")
    masked.reveal = lambda: _unmask(value)
    return masked


def _unmask(value: Any) -> Any:
    return value.reveal() if isinstance(value, _Masked) else value


def _map_credentials(arguments: Mapping[str, Any], change: Callable[[Any], Any] | None) -> Json:
    """Apply `change` to each credential among the arguments, or with None leave it out."""
    result = {}
    for key, value in arguments.items():
        if key not in _CREDENTIALS:
            result[key] = _map_credentials(value, change) if key == "extra_body" and value else value
        elif change:
            result[key] = change(value)
    return result


def without_credentials(arguments: Mapping[str, Any]) -> Json:
    return _map_credentials(arguments, None)


def unmasked(arguments: Mapping[str, Any]) -> Json:
    return _map_credentials(arguments, _unmask)


def _masking(method: Any, instance: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
    return method(*args, **_map_credentials(kwargs, _mask))


def _masking_llm_kwargs(method: Any, instance: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
    """The other keywords of the structured methods are the prompt's variables."""
    if given := kwargs.get("llm_kwargs"):
        kwargs = kwargs | {"llm_kwargs": _map_credentials(given, _mask)}
    elif len(args) == 3 and args[2]:
        args = (*args[:2], _map_credentials(args[2], _mask))
    return method(*args, **kwargs)


def masked_in_spans(cls: C) -> C:
    """LlamaIndex puts a span round each of these methods and hands it the arguments, so we mask them outside it."""
    wrappers = {prefix + kind: _masking for prefix in _PREFIXES for kind in ("chat", "complete")}
    wrappers |= {prefix + "predict_and_call": _masking for prefix in _PREFIXES[:2]}
    wrappers["_prepare_chat_with_tools"] = _masking
    wrappers |= {prefix + "structured_predict": _masking_llm_kwargs for prefix in _PREFIXES}
    for name, wrapper in wrappers.items():
        setattr(cls, name, FunctionWrapper(getattr_static(cls, name), wrapper))
    return cls
