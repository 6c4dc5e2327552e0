"""The model class's arguments: those of LlamaIndex's own `Anthropic` (the stock class) in its order, then ours."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, LLMMetadata
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.types import BaseOutputParser, PydanticProgramMode
from pydantic import ConfigDict, Field, PrivateAttr, field_serializer

from ..adapter import Json, Settings, without
from ..adapter import capabilities as table
from .clients import Clients
from .credentials import unmasked, without_credentials
from .reply_store import store_for

DEFAULT_MODEL = "claude-opus-5-6"
_ROOM_TO_ANSWER = 16_384  # hidden thinking counts towards `max_tokens`
_RESERVED = 512  # as the stock class: LlamaIndex takes it from a window that may be set far below the model's
_SAMPLING = ("temperature", "top_p", "top_k")
_USER_INFO = re.compile(r"//[^/]*@")
_CREDENTIALS = ("api_key", "default_headers", "aws_access_key_id", "aws_secret_access_key")


class AnthropicSettings(FunctionCallingLLM, Settings):
    model_config = ConfigDict(hide_input_in_errors=True, extra="forbid")

    model: str
    temperature: float | None = None
    """Accepted and not sent: the API refuses sampling parameters."""
    max_tokens: int = Field(gt=0)
    base_url: str | None = None
    timeout: float | None = Field(default=None, ge=0)
    max_retries: int = Field(default=10, ge=0)
    additional_kwargs: dict[str, Any] = Field(default_factory=dict, repr=False)
    region: str | None = None
    project_id: str | None = None
    aws_region: str | None = None
    cache_idx: int | None = Field(default=None, ge=-1)
    thinking_dict: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    mcp_servers: list[dict[str, Any]] | None = Field(default=None, exclude=True, repr=False)
    betas: list[str] | None = None
    max_continuations: int = Field(default=5, ge=0)
    """How often one call resumes a turn that the API has paused. LlamaIndex would take the pause for an answer."""
    own_client: bool = False
    """Set when a client is given. A saved model that is loaded without one then fails, and calls no other endpoint."""
    had_mcp_servers: bool = Field(default=False, repr=False)
    """Set in a saved model, which leaves the servers out for their tokens. It then fails until they are given again."""

    _clients: Clients = PrivateAttr()
    _store_for = staticmethod(store_for)

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        temperature: float | None = None,
        max_tokens: int | None = None,
        base_url: str | None = None,
        timeout: float | None = None,
        max_retries: int = 10,
        api_key: str | None = None,
        additional_kwargs: Json | None = None,
        callback_manager: CallbackManager | None = None,
        default_headers: dict[str, str] | None = None,
        system_prompt: str | None = None,
        messages_to_prompt: Callable[[Sequence[ChatMessage]], str] | None = None,
        completion_to_prompt: Callable[[str], str] | None = None,
        pydantic_program_mode: PydanticProgramMode = PydanticProgramMode.DEFAULT,
        output_parser: BaseOutputParser | None = None,
        region: str | None = None,
        project_id: str | None = None,
        aws_region: str | None = None,
        aws_access_key_id: str | None = None,
        aws_secret_access_key: str | None = None,
        cache_idx: int | None = None,
        thinking_dict: Json | None = None,
        tools: list[Json] | None = None,
        mcp_servers: list[Json] | None = None,
        *,
        client: Any = None,
        async_client: Any = None,
        **options: Any,
    ) -> None:
        given = without(locals(), "self", "__class__", "options", "client", "async_client")
        fields = {name: value for name, value in given.items() if name not in _CREDENTIALS and value is not None}
        fields.setdefault("max_tokens", _default_max_tokens(thinking_dict))
        fields["base_url"] = base_url and _USER_INFO.sub("//", base_url, count=1)
        if client is not None or async_client is not None:
            options["own_client"] = True
        super().__init__(**fields, **without(options, "class_name"))
        if temperature is not None:
            _warn_not_sent("temperature")
        connection = given | {name: getattr(self, name) for name in ("timeout", "max_retries")}
        self._clients = Clients(connection, given=self.own_client, client=client, async_client=async_client)

    @field_serializer("additional_kwargs")
    def _dump_arguments(self, arguments: Json) -> Json:
        return without_credentials(arguments)

    @field_serializer("had_mcp_servers")
    def _dump_had_servers(self, had: bool) -> bool:
        given = _with_extra_body(self.additional_kwargs).get("mcp_servers")
        return bool(self.mcp_servers or given or (had and self.mcp_servers is None))

    def __getstate__(self) -> Json:
        """The base class would pickle credentials, and delete from this object whatever it can't pickle."""
        return {"__dict__": self.model_dump()}

    @classmethod
    def class_name(cls) -> str:
        return "Anthropic_LLM"

    @property
    def client(self) -> Any:
        return self._clients.get("client")

    @property
    def async_client(self) -> Any:
        return self._clients.get("async_client")

    # Assigning these two is the stock class's only way to use another client.
    @property
    def _client(self) -> Any:
        return self.client

    @_client.setter
    def _client(self, client: Any) -> None:
        self._clients, self.own_client = self._clients.replacing(client=client), True

    @property
    def _aclient(self) -> Any:
        return self.async_client

    @_aclient.setter
    def _aclient(self, client: Any) -> None:
        self._clients, self.own_client = self._clients.replacing(async_client=client), True

    @property
    def _capabilities(self) -> table.Capabilities:
        return table.lookup(self.model, overrides=self.capabilities)

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(
            context_window=self._capabilities.window,
            num_output=_RESERVED if self.max_tokens == _default_max_tokens(self.thinking_dict) else self.max_tokens,
            is_chat_model=True,
            is_function_calling_model=True,
            model_name=self.model,
        )

    def _parameters(self, arguments: Json) -> Json:
        """The arguments of `messages.create` but for `messages`, with any options that the call gives."""
        params: Json = {"model": self.model, "max_tokens": self.max_tokens, "thinking": self.thinking_dict or None}
        params |= self.additional_kwargs | unmasked(arguments)
        for name in ("tools", "mcp_servers", "betas"):
            if (on_model := getattr(self, name)) and not isinstance(params.get(name), str):
                params[name] = [*on_model, *(params.get(name) or ())]
        if self.had_mcp_servers and self.mcp_servers is None and "mcp_servers" not in _with_extra_body(params):
            raise ValueError("This model was saved without its mcp_servers. Set llm.mcp_servers again, or to [].")
        for name in _SAMPLING:
            if params.pop(name, None) is not None:
                _warn_not_sent(name)
        params.pop("stream", None)
        return params


def _with_extra_body(arguments: Json) -> Json:
    return {**arguments, **(arguments.get("extra_body") or {})}


def _default_max_tokens(thinking: Json | None) -> int:
    return _ROOM_TO_ANSWER + int((thinking or {}).get("budget_tokens", 0))


def _warn_not_sent(name: str) -> None:
    warnings.warn(f"{name} is not sent: Claude's API no longer takes sampling parameters.", stacklevel=3)
