"""Hands one request to an SDK client and reads its stream, at the least cost in CPU."""

import weakref
from contextlib import suppress
from types import MethodType
from typing import Any

import anthropic
import orjson
from anthropic.types.beta import BetaRawMessageStartEvent
from pydantic import RootModel

from ..core.api.content import PLAIN_ONLY, Json
from ..core.api.params import split_betas
from ..core.wire.request import Request

_BETA_ONLY = {"betas", "context_management", "mcp_servers", "compaction", "fallbacks", "resumption", "speed"}
_NO_ARGUMENT = (anthropic.Omit, anthropic.NotGiven)


class _Copied(RootModel[Any]):
    """The SDK copies a body node by node in Python, but has a model in it dump itself, which is far quicker."""


class _Shared(_Copied):
    """Only middleware could change the body, so without any it needs no copy at all."""

    def model_dump(self, **options: Any) -> Any:
        return self.root


class _Ours(list[Json]):
    """Marks a request's messages as ours, and as plain JSON."""


def _encode_ours_quickly(client: Any) -> None:
    """Most of a long call's CPU is the SDK's JSON encoder, and it has no setting for another.

    So the client's last step before signing gets our bodies already encoded. Its other requests are untouched.
    """
    build = getattr(type(client), "_build_request", None)
    if build is None or "_build_request" in vars(client):
        return

    def build_encoded(self: Any, options: Any, **arguments: Any) -> Any:
        body = options.json_data
        if isinstance(body, dict) and isinstance(body.get("messages"), _Ours) and options.extra_json is None:
            with suppress(TypeError):  # nested too deeply for orjson, or a number that is too long
                content = orjson.dumps(body, option=PLAIN_ONLY)
                options = options.model_copy(update={"json_data": None, "content": content})
        return build(self, options, **arguments)

    client._build_request = MethodType(build_encoded, weakref.proxy(client))


def given(params: Json) -> Json:
    """Without the arguments that have one of the SDK's values for "no argument"."""
    return {key: value for key, value in params.items() if not isinstance(value, _NO_ARGUMENT)}


def _resource_for(client: Any, params: Json) -> Any:
    return client.beta.messages if _BETA_ONLY & params.keys() else client.messages


def _with_clients_betas(client: Any, params: Json) -> Json:
    """A request's `betas` would replace a header that is set on the client."""
    listed = split_betas(client.default_headers)[0] if "betas" in params else ()
    return params | {"betas": list(dict.fromkeys([*listed, *params["betas"]]))} if listed else params


def _is_bare(method: Any) -> bool:
    """Whether the method has the SDK's one decorator and no other, such as a tracer's or a redactor's."""
    inner = getattr(method, "__wrapped__", None)
    return type(method) is MethodType and inner is not None and not hasattr(inner, "__wrapped__")


def create(client: Any, request: Request, *, stream: bool = False) -> Any:
    params, resource = _with_clients_betas(client, request.params), _resource_for(client, request.params)
    bulk = {key: params[key] for key in (("tools", "messages") if request.is_json else ("tools",)) if key in params}
    if _is_bare(resource.create):  # `extra_body` overrides the arguments, so the SDK never walks those
        wrap = _Copied if client.middleware else _Shared
        params = params | {"extra_body": params.get("extra_body", {}) | {key: wrap(_Ours(bulk[key])) for key in bulk}}
        params |= {key: [] for key in bulk}
        _encode_ours_quickly(client)
    else:  # a wrapper may change its arguments, and ours are cached
        params = params | _Copied(bulk).model_dump()
    if not stream and "timeout" not in params and client.timeout == anthropic.DEFAULT_TIMEOUT:
        # Under its default timeout, the SDK refuses an unstreamed call that could take longer.
        params["timeout"] = anthropic.Timeout(max(600, params["max_tokens"] * 3_600 / 128_000), connect=5)
    return resource.with_raw_response.create(**params, **({"stream": True} if stream else {}))


def count_tokens(client: Any, params: Json) -> int:
    return int(_resource_for(client, params).count_tokens(**_with_clients_betas(client, params)).input_tokens)


class Event:
    """Has the SDK leave a stream's events as plain JSON, which is quicker and loses no field.

    The first one has to be typed, or the SDK's own span would get no usage.
    """

    @classmethod
    def build(cls, *, response: Any, data: Json) -> Any:
        if data.get("type") != "message_start":
            return data
        return BetaRawMessageStartEvent.construct(**data, as_sent=lambda: data)


def plain(event: Any) -> Json:
    data: Json = event if type(event) is dict else event.as_sent()
    return data
