"""`ChatAnthropic`: the stock class, with its four ways of calling the API routed through the core."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, suppress
from functools import partial
from operator import itemgetter
from typing import Any, cast

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.exceptions import ModelRefusalError, OutputParserException
from langchain_core.language_models import LanguageModelInput, ModelProfile
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnablePassthrough
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, Tool
from langgraph.runtime import get_runtime
from pydantic import ConfigDict

from ..adapter import PER_CALL, BatchItem, Exchange, Json, Settings, StreamCutError, capabilities, name_of, without
from . import orders, tracing, upstream
from .ai_messages import through_v1
from .chunks import Chunker
from .replies import MissingOutput, errors, to_message, to_result
from .reply_store import store_for
from .turns import to_turns

_NOT_IN_STOCK_KEY = (
    "anthropic_api_url", "betas", "capabilities", "container", "context_management", "default_headers", "inference_geo",
    "mcp_servers", "output_version", "reuse_last_container", "stop_sequences", "user_profile_id", *PER_CALL,
)  # fmt: skip


class ChatAnthropic(upstream.StockModel, Settings):
    """Claude, keeping its thinking and prompt cache when the prompt or tools change.

    Takes every argument of `langchain_anthropic.ChatAnthropic`, and the options of `Settings`, which `bind` and a call
    can also give. The object holds no conversation's state: that travels, sealed, with the replies.
    """

    model_config = ConfigDict(hide_input_in_errors=True)
    _store_for = staticmethod(store_for)

    @classmethod
    def is_lc_serializable(cls) -> bool:
        """No: `load` would reject this class's id."""
        return False

    def __repr_args__(self) -> Any:
        # Callbacks and traces get the repr of a class that isn't serialisable, and these fields can hold credentials.
        hidden = ("mcp_servers", "default_headers", "model_kwargs", "credentials", "anthropic_proxy")
        return [(name, "***" if name in hidden and value else value) for name, value in super().__repr_args__()]

    def _rest_of_cache_key(self) -> str:
        """The LLM cache's key has to cover all that shapes a request, and whose record the reply carries."""
        given = orders.current()
        clients = [client for client in (self.client, self.async_client) if client is not None] or [self._sdk_client()]
        sealers = sorted({self._sealer(client).name for client in clients})
        fields = [getattr(self, name) for name in _NOT_IN_STOCK_KEY]
        return name_of([fields, given.compaction, given.clearing, sealers, _users(self)], 32)

    def _corrected_profile(self, profile: ModelProfile | None) -> ModelProfile | None:
        if not self.capabilities and (profile is not None or capabilities.of_model(self.model) is None):
            return profile
        capabilities.check_overrides(self.capabilities or {})  # this runs before our own validator
        row = capabilities.lookup(self.model, overrides=self.capabilities)
        return {
            **(profile or {}),
            "max_input_tokens": row.window,
            "tool_calling": True,
            "structured_output": row.structured_output,
            "mid_conversation_system_messages": row.system_messages,
            "mid_conversation_tools": row.tool_changes != "none",
        }

    def _prepare(
        self, messages: list[BaseMessage], stop: list[str] | None, arguments: Json, *, asynchronous: bool = False
    ) -> Exchange:
        given = orders.take(self, messages, arguments.get("tools") or ())
        clear_here = given.clear_here
        options = {name: arguments[name] for name in PER_CALL if name in arguments}  # stock would drop a None
        return self._exchange(
            self._sdk_client(asynchronous=asynchronous),
            to_turns(messages),
            self._parameters(messages, stop, without(arguments, *options)) | options,
            **_users(self),
            thread=_field(_configurable(), "thread_id"),
            view=through_v1,
            cleared=(lambda: to_turns(clear_here(messages))) if clear_here else None,
            compaction=given.compaction,
            clearing=given.clearing,
        )

    def _chunker(self, exchange: Exchange, messages: list[BaseMessage], stream_usage: bool | None) -> Chunker:
        return Chunker(
            messages,
            self._gateway_metadata(exchange.response),
            as_strings=exchange.expects_only_text,
            may_fall_back=exchange.may_fall_back,
            with_usage=self.stream_usage if stream_usage is None else stream_usage,
        )

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with errors():
            exchange = self._prepare(messages, stop, kwargs)
            return to_result(exchange.complete(), messages, self._gateway_metadata(exchange.response))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with errors(), tracing.on_its_span(run_manager):
            exchange = self._prepare(messages, stop, kwargs, asynchronous=True)
            return to_result(await exchange.acomplete(), messages, self._gateway_metadata(exchange.response))

    # The base class judges a cut stream, by the stock argument `require_finish_signal`.
    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        *,
        stream_usage: bool | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        with errors(), suppress(StreamCutError):
            exchange = self._prepare(messages, stop, kwargs)
            with closing(exchange.stream()) as stream:
                chunker = self._chunker(exchange, messages, stream_usage)
                for item in stream:
                    for chunk in chunker.chunks(item):
                        if run_manager:
                            run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                        yield chunk

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        *,
        stream_usage: bool | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        with errors(), suppress(StreamCutError):
            with tracing.on_its_span(run_manager):
                exchange = self._prepare(messages, stop, kwargs, asynchronous=True)
                stream = await exchange.astream(upstream.Watchdog(self.stream_chunk_timeout, self.model))
            async with aclosing(stream):
                chunker = self._chunker(exchange, messages, stream_usage)
                async for item in stream:
                    for chunk in chunker.chunks(item):
                        if run_manager:
                            await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                        yield chunk

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        return tracing.stream_in_run(partial(super().astream, input, **kwargs), config, self.callbacks)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        """As the stock method, but a forced `tool_choice` stays when thinking is on."""
        tools = list(map(_passed_through, tools))
        if not (self.thinking and kwargs.get("tool_choice")) or self.on_mismatch == "monitor":
            return super().bind_tools(tools, **kwargs)
        return self.bind(**cast(Any, self.model_copy(update={"thinking": None}).bind_tools(tools, **kwargs)).kwargs)

    def with_structured_output(self, schema: Any, *, include_raw: bool = False, **kwargs: Any) -> Runnable[Any, Any]:
        """As the stock method. With `include_raw`, a reply without the output is a `parsing_error`, as it is there."""
        chain = super().with_structured_output(schema, include_raw=include_raw, **kwargs)
        if not include_raw:
            return chain
        return {"input": RunnablePassthrough()} | (itemgetter("input") | chain).with_fallbacks(
            [RunnableLambda(_unparsed)], exceptions_to_handle=(MissingOutput, ModelRefusalError), exception_key="error"
        )

    def _calling_output_tool(self, schema: dict[str, Any] | type, tool: Json) -> Runnable[Any, BaseMessage]:
        """Stock drops the forced choice and warns. The core asks for the call in words where it can't be forced."""
        traced = {"kwargs": {"method": "function_calling"}, "schema": tool}
        bound = self.bind_tools([schema], ls_structured_output_format=traced)
        return bound.bind(tool_choice={"type": "tool", "name": tool["name"]}) | _require_call

    def get_num_tokens_from_messages(
        self,
        messages: list[BaseMessage],
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool] | None = None,
        **kwargs: Any,
    ) -> int:
        """The size of the request that these messages would give, by the API's count."""
        if tools:
            kwargs |= cast(Any, self.bind_tools(tools)).kwargs
        with errors():
            return self._prepare(messages, None, kwargs).count_tokens()

    def to_batch_item(self, input: LanguageModelInput, **kwargs: Any) -> BatchItem:
        """The `params` of a Message Batches item for this history, and the `betas` that the batch needs.

        `kwargs` are those of a call; `tools` may be anything that `bind_tools` takes.
        """
        return self._prepare_batch(input, kwargs).batch_item()

    def from_batch_result(self, result: Any, input: LanguageModelInput, **kwargs: Any) -> AIMessage:
        """The reply in a batch's result, with its record. Give the `input` and `kwargs` that the item was made from."""
        messages = self._to_messages(input)
        return to_message(self._prepare_batch(messages, kwargs).batch_result(result), messages)

    def _prepare_batch(self, input: LanguageModelInput, arguments: dict[str, Any]) -> Exchange:
        if tools := arguments.pop("tools", None):
            arguments = cast(Any, self.bind_tools(tools, **arguments)).kwargs
        stop = arguments.pop("stop", None)
        return self._prepare(self._to_messages(input), stop, arguments)


def _passed_through(tool: Any) -> Any:
    """The stock method fails on a tool of the API's that it doesn't know, such as `wait`. Their types end in a date."""
    if isinstance(tool, dict) and str(tool.get("type"))[-8:].isdigit():
        return Tool(tool["type"], None, "", extras={"provider_tool_definition": tool})
    return tool


def _unparsed(failed: Json) -> Json:
    return {"raw": failed["error"].raw_message, "parsed": None, "parsing_error": failed["error"]}


def _require_call(message: AIMessage) -> AIMessage:
    """As the stock class does, for `on_mismatch="monitor"`, under which the core doesn't check."""
    stop_reason = message.response_metadata.get("stop_reason")
    if not message.tool_calls and stop_reason not in ("refusal", "schema_enforcement_failed"):
        raise OutputParserException(f"Claude stopped ({stop_reason}) without calling the output tool.")
    return message


def _configurable() -> Json:
    return (var_child_runnable_config.get() or {}).get("configurable", {})


def _users(model: ChatAnthropic) -> dict[str, Any]:
    """Whom LangGraph has signed in, and any `user_id`. LangChain moves `model_kwargs["metadata"]` to `metadata`."""
    configurable = _configurable()
    signed_in = _field(configurable.get("langgraph_auth_user"), "identity")
    try:
        context = get_runtime().context
    except (RuntimeError, AttributeError):  # not in a graph
        context = None
    ids = (_field(holder, "user_id") for holder in (configurable, context, model.metadata))
    return {"signed_in": signed_in, "user": next(filter(None, ids), None)}


def _field(holder: Any, name: str) -> str | None:
    value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
    return None if value is None else str(value)
