"""Every private name of LangChain and its packages that we use. `tests/langchain/test_upstream.py` pins each.

Messages that we didn't write go through the stock converter, so that they reach the API as they always have.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any, cast

import anthropic
import langchain_anthropic
from langchain_core.language_models import LanguageModelInput, ModelProfile
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatResult
from langchain_core.runnables import Runnable

from ..adapter import Json
from ..variables import holding

TESTED = {"langchain-anthropic": "1.9", "langchain": "1.7", "langchain-aws": "1.10", "deepagents": "0.7"}
RUN: ContextVar[Any] = ContextVar("keepthinking_run", default=None)
"""The run that an async call is in, with the `handlers` and `run_id` of a run manager."""


class UpstreamChangedError(RuntimeError):
    """An installed package lacks something that the tested version has."""


class _Names:
    """Looks a name up when it is first used, so that a change upstream can't fail the import."""

    def __init__(self, module: str) -> None:
        self._module = f"langchain_anthropic.{module}"

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := _private(self._module, name))
        return found


def _changed(name: str, package: str = "langchain-anthropic") -> UpstreamChangedError:
    return UpstreamChangedError(
        f"keepthinking {version('keepthinking')} works with {package} {TESTED[package]}, but "
        f"{version(package)} is installed and has no {name}. Run: pip install '{package}=={TESTED[package]}.*'"
    )


def _private(module: str, name: str) -> Any:
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise _changed(f"{module}.{name}", module.partition(".")[0].replace("_", "-")) from error


_models, _compat, _timeouts = _Names("chat_models"), _Names("_compat"), _Names("_stream_timeout")
_METHODS = (
    "_client", "_async_client", "_uses_gateway", "_get_request_payload", "_convert_input", "_get_llm_string",
    "_resolve_model_profile", "_get_llm_for_structured_output_when_thinking_is_enabled", "_agenerate_with_cache",
)  # fmt: skip


class StockModel(langchain_anthropic.ChatAnthropic):
    """The stock class, with names of ours for the private methods that we call or override."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        for name in _METHODS:
            if not hasattr(langchain_anthropic.ChatAnthropic, name):
                raise _changed(f"ChatAnthropic.{name}")
        super().__init__(*args, **kwargs)

    def _sdk_client(self, *, asynchronous: bool = False) -> Any:
        return self._async_client if asynchronous else self._client

    def _to_messages(self, input: LanguageModelInput) -> list[BaseMessage]:
        return self._convert_input(input).to_messages()

    def _parameters(self, messages: list[BaseMessage], stop: list[str] | None, arguments: Json) -> Json:
        """Those of `messages.create` but for `messages`. Of the history, they need only the last container's id."""
        used = (m.response_metadata.get("container") for m in reversed(messages)) if self.reuse_last_container else ()
        container = next(filter(None, used), None)
        stub = [AIMessage("-", response_metadata={"container": container})] if container else []
        params: Json = self._get_request_payload(stub, stop=stop, **arguments)
        return {key: value for key, value in params.items() if key not in ("messages", "stream")}

    def _gateway_metadata(self, raw_response: Any) -> Json:
        found: Json = {}
        if self._uses_gateway:
            _models._add_gateway_metadata(found, raw_response)
        return found

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        return f"{super()._get_llm_string(stop, **kwargs)}---{self._rest_of_cache_key()}"

    def _resolve_model_profile(self) -> ModelProfile | None:
        return self._corrected_profile(super()._resolve_model_profile())

    def _get_llm_for_structured_output_when_thinking_is_enabled(
        self, schema: dict[str, Any] | type, formatted_tool: Any
    ) -> Runnable[LanguageModelInput, BaseMessage]:
        return self._calling_output_tool(schema, formatted_tool)

    async def _agenerate_with_cache(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        with holding(RUN, run_manager):
            return await super()._agenerate_with_cache(messages, stop, run_manager, **kwargs)

    def _rest_of_cache_key(self) -> str:
        raise NotImplementedError

    def _corrected_profile(self, profile: ModelProfile | None) -> ModelProfile | None:
        raise NotImplementedError

    def _calling_output_tool(self, schema: dict[str, Any] | type, tool: Json) -> Runnable[Any, BaseMessage]:
        raise NotImplementedError


@contextmanager
def building_models(build: Callable[..., Any]) -> Iterator[None]:
    """Have each model that is named by a string made by `build(provider, stock_builder, **arguments)`."""
    base = import_module("langchain.chat_models.base")

    def creator(stock: Callable[[str], Any], provider: str) -> Any:  # in front of the stock function's cache
        return partial(build, provider, stock(provider))

    def default_model(stock: Callable[[], Any]) -> Any:  # deepagents builds this one directly
        return base.init_chat_model(f"anthropic:{stock().model}")

    with ExitStack() as undo:
        _wrap(undo, base, "_get_chat_model_creator", creator)
        if find_spec("deepagents") and hasattr(graph := import_module("deepagents.graph"), "get_default_model"):
            _wrap(undo, graph, "_build_default_model", default_model)
        yield


def _wrap(undo: ExitStack, module: ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    stock = _private(module.__name__, name)
    setattr(module, name, partial(wrapper, stock))
    undo.callback(setattr, module, name, stock)


def bedrock_connection(model: Any) -> Json:
    """The clients of a `ChatAnthropicBedrock`. The guardrail goes on them, so that a summary's request has it too."""
    to_headers = _private("langchain_aws.chat_models.anthropic", "_guardrail_config_to_headers")
    model.default_headers = {**(model.default_headers or {}), **to_headers(model.guardrail_config)}
    return {"client": model._client, "async_client": model._async_client, "default_headers": model.default_headers}


def langfuse_span(handlers: list[Any], run_id: Any) -> Any:
    """None if there is none, also after a change in Langfuse: that mustn't fail a call."""
    runs = (getattr(handler, "_runs", None) for handler in handlers)
    spans = (getattr(held.get(run_id), "_otel_span", None) for held in runs if isinstance(held, dict))
    return next(filter(None, spans), None)


def finish_fields(stop_reason: str | None) -> Json:
    return cast(Json, _models._finish_reason_fields(stop_reason))


def call_id(given: str | None) -> str:
    return cast(str, _models._normalize_tool_call_id(given))


def content_of(message: BaseMessage) -> str | list[Json]:
    if message.type == "system":
        return cast("str | list[Json]", _models._format_system_content(message.content, preserve_tool_changes=True))
    # A later message keeps the converter from treating this one as a prefill and trimming it.
    formatted = _models._format_messages([message, AIMessage("-")], model=None)[1]
    return cast("str | list[Json]", formatted[0]["content"]) if len(formatted) > 1 else []


def tool_result(content: Any, id_: str, status: str) -> str | list[Json]:
    if type(content) is str and content:  # most results, for which the converter would build four messages
        return [{"type": "tool_result", "content": content, "tool_use_id": call_id(id_), "is_error": status == "error"}]
    return content_of(ToolMessage(content, tool_call_id=id_, status=status))


def from_v1(content: list[Any], provider: str | None) -> list[Json]:
    return cast(list[Json], _compat._convert_from_v1_to_anthropic(content, [], provider))


def usage_metadata(usage: Json) -> UsageMetadata:
    details = SimpleNamespace(**usage.get("output_tokens_details") or {})
    typed = SimpleNamespace(**{**usage, "output_tokens_details": details})
    return cast(UsageMetadata, _models._create_usage_metadata(typed))


@contextmanager
def langchain_errors() -> Iterator[None]:
    """Raise the SDK's errors as the stock class does: also as LangChain's `ModelError` types."""
    try:
        yield
    except anthropic.BadRequestError as error:
        _models._handle_anthropic_bad_request(error)
    except anthropic.APIError as error:
        _models._handle_anthropic_api_error(error)
    except TypeError as error:
        _models._raise_if_authentication_error(error)
        raise


@dataclass(frozen=True)
class Watchdog:
    """The stock class's `stream_chunk_timeout`."""

    timeout: float | None
    model: str

    def opening(self, response: Awaitable[Any]) -> Awaitable[Any]:
        return cast(Awaitable[Any], _timeouts._await_stream_open(response, self.timeout, model_name=self.model))

    def reading(self, stream: Any) -> AsyncGenerator[Any, None]:
        activity = _timeouts._track_sse_activity(stream) if self.timeout else None
        timed = _timeouts._astream_with_chunk_timeout(
            stream, self.timeout, model_name=self.model, last_activity=activity
        )
        return cast(AsyncGenerator[Any, None], timed)
