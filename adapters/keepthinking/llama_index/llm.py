"""`Anthropic`: LlamaIndex's LLM interface over the core."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, ToolCallBlock
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.prompts import BasePromptTemplate, SelectorPromptTemplate
from llama_index.core.tools import BaseTool

from ..adapter import BatchItem, Exchange, Json, Progress, Result, Turn, default_marker, tool_input
from . import attached, engines, templates
from .convert import tools as tool_forms
from .convert.replies import AnthropicChatResponse, AnthropicCompletionResponse, to_completion, to_response
from .convert.streams import Responses
from .convert.turns import to_turns
from .credentials import masked_in_spans
from .events import Observed
from .structured import StructuredOutput

R = TypeVar("R")
Asked = Sequence[ChatMessage] | str
Shape = Callable[[AnthropicChatResponse], R]

_ONE_CALL = "first_tool_call_only"


def _as_is(response: AnthropicChatResponse) -> AnthropicChatResponse:
    return response


class _Prepared:
    """One call, and how its results become responses."""

    def __init__(
        self, exchange: Exchange, turns: list[Turn], order: attached.CompactionOrder | None, *, is_chat: bool
    ) -> None:
        self.exchange, self._turns, self._order, self._responses = exchange, turns, order, Responses()
        self._engines = engines.running() if is_chat else ()  # a completion only condenses a question

    def response(self, result: Result, delta: str | None = None) -> AnthropicChatResponse:
        response = to_response(result, delta)
        if self._order and (pruning := result.pruning):
            covered = attached.identities(self._turns[: pruning.cut])
            attached.attach(response.message, attached.ReplyDetails(pruning, covered))
        engines.note_reply(self._engines, response.message, self._order)
        return response

    def streamed(self, shape: Shape[R], item: Progress | Result) -> Iterable[R]:
        """Agents store only a stream's last response, so that one is the whole reply."""
        return map(shape, [self.response(item, "")] if isinstance(item, Result) else self._responses.after(item))


@masked_in_spans
class Anthropic(StructuredOutput):
    """Claude, keeping its thinking and prompt cache when the prompt or tools change.

    Takes the arguments of `llama_index.llms.anthropic.Anthropic`; `betas`, `max_continuations`, `rate_limiter`,
    `client` and `async_client`; and the options `on_mismatch`, `on_prompt_change`, `compaction`, `prompt_cache`,
    `scope`, `secret`, `capabilities` and `reply_store`. The first five options, and any parameter of the API, also
    work per call. The object holds no conversation's state: that travels, sealed, with the replies.
    """

    def _prepare(self, client: Any, asked: Asked, arguments: Json) -> _Prepared:
        messages = [ChatMessage(asked)] if isinstance(asked, str) else asked
        params = self._parameters(arguments)
        if params.get("tools"):
            params["tools"] = [tool_forms.definition(tool) for tool in params["tools"]]
        if isinstance(params.get("tool_choice"), str):
            params["tool_choice"] = tool_forms.choice(params["tool_choice"], parallel=True)
        if self.cache_idx == -1:
            params.setdefault("cache_control", default_marker())
        # A marker caches all before it, and the API takes only four, so one does for the stock class's many.
        turns = to_turns(messages, None if self.cache_idx is None else min(self.cache_idx, len(messages) - 1))
        instead_of_format = params.pop("instead_of_format", None)
        order = attached.order_in(messages, self._summarise)
        policy = attached.wished_policy(order, turns)
        if order:
            attached.mark_forgotten(messages, turns)
        order = order or engines.order_for_first_turn()
        passages = attached.read(messages[0], attached.Passages) if messages else None
        exchange = self._exchange(
            client,
            turns,
            params,
            thread=order and order.session_id,
            one_off=isinstance(asked, str),
            compaction=policy,
            instead_of_format=instead_of_format,
            passages=passages and passages.text,
            max_continuations=self.max_continuations,
            stock_needs_thinking_text=True,
        )
        return _Prepared(exchange, turns, order, is_chat=not isinstance(asked, str))

    async def _summarise(self, prompt: str) -> Any:
        """For a memory. A sync caller gives it a new event loop each time, which an async client wouldn't survive."""
        return await (asyncio.to_thread(self.complete, prompt) if self._clients.has_sync else self.acomplete(prompt))

    def _admitted(self, asked: Asked, arguments: Json) -> _Prepared:
        if self.rate_limiter is not None:
            self.rate_limiter.acquire()
        return self._prepare(self.client, asked, arguments)

    async def _aadmitted(self, asked: Asked, arguments: Json) -> _Prepared:
        if self.rate_limiter is not None:
            await self.rate_limiter.async_acquire()
        return self._prepare(self.async_client, asked, arguments)

    def _send(self, asked: Asked, arguments: Json, shape: Shape[R]) -> R:
        with Observed(self, asked, arguments).started() as observed:
            call = self._admitted(asked, arguments)
            return observed.ended(shape(call.response(call.exchange.complete())))

    async def _asend(self, asked: Asked, arguments: Json, shape: Shape[R]) -> R:
        with Observed(self, asked, arguments).started() as observed:
            call = await self._aadmitted(asked, arguments)
            return observed.ended(shape(call.response(await call.exchange.acomplete())))

    def _stream(self, asked: Asked, arguments: Json, shape: Shape[R]) -> Generator[R, None, None]:
        with Observed(self, asked, arguments).started() as observed:
            call = self._admitted(asked, arguments)
            return observed.stream(call.exchange.stream(), partial(call.streamed, shape))

    async def _astream(self, asked: Asked, arguments: Json, shape: Shape[R]) -> AsyncGenerator[R, None]:
        with Observed(self, asked, arguments).started() as observed:
            call = await self._aadmitted(asked, arguments)
            return observed.astream(await call.exchange.astream(), partial(call.streamed, shape))

    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> AnthropicChatResponse:
        return self._send(list(messages), kwargs, _as_is)

    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> AnthropicChatResponse:
        return await self._asend(list(messages), kwargs, _as_is)

    def stream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> Generator[AnthropicChatResponse, None, None]:
        return self._stream(list(messages), kwargs, _as_is)

    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> AsyncGenerator[AnthropicChatResponse, None]:
        return await self._astream(list(messages), kwargs, _as_is)

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> AnthropicCompletionResponse:
        return self._send(prompt, kwargs, to_completion)

    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> AnthropicCompletionResponse:
        return await self._asend(prompt, kwargs, to_completion)

    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> Generator[AnthropicCompletionResponse, None, None]:
        return self._stream(prompt, kwargs, to_completion)

    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> AsyncGenerator[AnthropicCompletionResponse, None]:
        return await self._astream(prompt, kwargs, to_completion)

    def _get_messages(self, prompt: BasePromptTemplate, **prompt_args: Any) -> list[ChatMessage]:
        """Only the template shows that a chat engine has put retrieved passages in the system prompt."""
        messages = super()._get_messages(prompt, **prompt_args)
        chosen = prompt.select(self) if isinstance(prompt, SelectorPromptTemplate) else prompt
        templates.restore(messages, getattr(chosen, "message_templates", ()), chosen.kwargs | prompt_args)
        return messages

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        **kwargs: Any,
    ) -> Json:
        messages = list(chat_history or ())
        if user_msg is not None:
            messages.append(ChatMessage(user_msg) if isinstance(user_msg, str) else user_msg)
        definitions = [tool_forms.definition(tool) for tool in tools or ()]
        default = "any" if tool_required else self.additional_kwargs.get("tool_choice") or "auto"
        # The limit of one call is for the application's tools. Without any, it would only hold back server tools.
        parallel = allow_parallel_tool_calls or bool(self.tools and not definitions)
        choice = tool_forms.choice(kwargs.pop("tool_choice", None) or default, parallel=parallel)
        return {"messages": messages, "tools": definitions, "tool_choice": choice, **kwargs}

    def _validate_chat_with_tools_response(
        self, response: ChatResponse, tools: Sequence[BaseTool], allow_parallel_tool_calls: bool = False, **kwargs: Any
    ) -> ChatResponse:
        """The turn must go back whole, so a call too many stays in it, isn't run, and gets an error result."""
        if not allow_parallel_tool_calls:
            response.additional_kwargs[_ONE_CALL] = True
        return response

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        calls = [
            ToolSelection(tool_id=b.tool_call_id or "", tool_name=b.tool_name, tool_kwargs=tool_input(b.tool_kwargs))
            for b in response.message.blocks
            if type(b) is ToolCallBlock
        ]
        if not calls and error_on_no_tool_call:
            raise ValueError("Expected at least one tool call, but got 0 tool calls.")
        return calls[:1] if _ONE_CALL in response.additional_kwargs else calls

    def count_tokens(self, messages: Sequence[ChatMessage], **kwargs: Any) -> int:
        """The size of the request that `chat` would send, by the API's count."""
        return self._prepare(self.client, messages, kwargs).exchange.count_tokens()

    @property
    def tokenizer(self) -> "Tokenizer":
        return Tokenizer(self)

    def to_batch_item(self, messages: Sequence[ChatMessage], **kwargs: Any) -> BatchItem:
        """The `params` of a Message Batches item for this history, and the `betas` that the batch needs.

        `kwargs` are those of `chat`.
        """
        return self._prepare(self._clients.either, messages, kwargs).exchange.batch_item()

    def from_batch_result(self, result: Any, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatMessage:
        """The reply in a batch's result, with its record. Give the `messages` and `kwargs` that made the item."""
        call = self._prepare(self._clients.either, messages, kwargs)
        return call.response(call.exchange.batch_result(result)).message


class Tokenizer:
    """Claude's tokens aren't public, so `encode` asks the API and gives a list of the right length."""

    def __init__(self, llm: Anthropic) -> None:
        self._llm = llm

    def encode(self, text: str, *args: Any, **kwargs: Any) -> list[int]:
        if not text.strip():
            return []
        counted = self._llm.client.messages.count_tokens(
            model=self._llm.model, messages=[{"role": "user", "content": text}]
        )
        return [1] * int(counted.input_tokens)
