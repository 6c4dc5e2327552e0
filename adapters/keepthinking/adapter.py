"""All that an adapter needs from the rest of the package.

An adapter's model class inherits `Settings`. For each call it turns the framework's messages into `Turn`s, asks
`Settings._exchange` for an `Exchange`, and turns that exchange's `Result` or stream into the framework's reply.
It keeps `Result.stored` with the reply, and gives it back as `Turn.stored`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import BaseModel, Field, SecretStr, SkipValidation, field_serializer, field_validator, model_validator

from .core.api import blocks, capabilities, not_run, usage
from .core.api.content import Json, as_blocks, shorthand, text_of, tool_input, without
from .core.api.features import MESSAGE_FIELDS
from .core.api.params import normalised, user_profile_id
from .core.api.stream import Piece
from .core.caches import Cache, Converter
from .core.call import Call, Result
from .core.compaction.pruning import FORGOTTEN, Pruning
from .core.compaction.request import SUMMARY_INSTRUCTIONS
from .core.history import malformed
from .core.history.history import SUMMARY_HEADING
from .core.history.stock import stock_blocks
from .core.history.turn import EMPTY, SKIPPED, Turn
from .core.options import PER_CALL, OnMismatch, OnPromptChange, Options, PromptCache
from .core.policy import NEARLY_FULL, POLICY_ARGUMENTS, Compaction, MemoryPolicy, Size, Summariser, Trigger, as_policy
from .core.records.digests import name_of
from .core.report import Report
from .core.seal import Sealer
from .core.wire.cache.markers import marker as default_marker
from .core.wire.reply import View
from .sending import sdk
from .sending.batches import BatchItem
from .sending.endpoints import endpoint_of
from .sending.exchange import Exchange, MissingOutputError, Progress, StreamCutError
from .sending.reply_store import Place, Replies, Store, Writes, forget_replies, owner_names
from .sending.secrets import check_secrets, sealer_for
from .sending.telemetry import Publisher

__all__ = [
    "EMPTY", "FORGOTTEN", "MESSAGE_FIELDS", "NEARLY_FULL", "PER_CALL", "SKIPPED", "SUMMARY_HEADING",
    "SUMMARY_INSTRUCTIONS", "BatchItem", "Cache", "Compaction", "Converter", "Exchange", "Json", "MemoryPolicy",
    "MissingOutputError", "Piece", "Place", "Progress", "Pruning", "Report", "Result", "Settings", "Size",
    "StreamCutError", "Summariser", "Trigger", "Turn", "Writes", "as_blocks", "blocks", "capabilities",
    "default_marker", "forget_replies", "malformed", "name_of", "not_run", "shorthand", "stock_blocks", "text_of",
    "tool_input", "usage", "without",
]  # fmt: skip


class Settings(BaseModel):
    """The options that every model class adds to the stock ones. The first five can also be given per call."""

    on_mismatch: OnMismatch = "recover"
    """When thinking can't be kept: `recover` and warn, `raise` an error, or `monitor` only."""
    on_prompt_change: OnPromptChange = "auto"
    """`auto` keeps removed text from Claude. `append` keeps all thinking instead. `restart` starts afresh each time."""
    compaction: SkipValidation[Compaction | None] = None
    """Summarise the start of long conversations through the API. A dict holds the arguments of `Compaction`."""
    prompt_cache: PromptCache = True
    """Cache what is likely to be read again, beside the application's markers. `5m` or `1h` fixes the lifetime."""
    scope: str | None = None
    """The end user that records are bound to. Default: the user that the request or the framework names."""
    secret: SecretStr | list[SecretStr] | None = Field(default=None, exclude=True, repr=False)
    """Seals the records; of a list, the first does and all open. Default: from the environment."""
    capabilities: dict[str, Any] | None = None
    """Overrides the built-in table of models and platforms."""
    reply_store: Any = Field(default=None, exclude=True, repr=False)
    """The framework's key-value store, for an application that keeps only a reply's text and calls."""

    @field_validator("compaction", mode="before")
    @classmethod
    def _load_policy(cls, policy: Any) -> Any:
        return as_policy(policy)

    @field_serializer("compaction")
    def _dump_policy(self, policy: Compaction | None) -> Json | None:
        return None if policy is None else {name: getattr(policy, name) for name in POLICY_ARGUMENTS}

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        self._options(), self._secrets(), self._store_for(self.reply_store)
        return self

    @staticmethod
    def _store_for(store: Any) -> Store | None:
        raise NotImplementedError

    def _options(self) -> Options:
        return Options(**{name: getattr(self, name) for name in (*PER_CALL, "capabilities")})

    def _secrets(self) -> tuple[str, ...] | None:
        if self.secret is None:
            return None
        listed: Sequence[Any] = self.secret if isinstance(self.secret, list | tuple) else [self.secret]
        return check_secrets([item if isinstance(item, str) else item.get_secret_value() for item in listed])

    def _sealer(self, client: Any, scope: str = "", format_1_scope: str = "") -> Sealer:
        return sealer_for(self._secrets(), getattr(client, "api_key", None), scope, format_1_scope)

    def _exchange(
        self,
        client: Any,
        turns: Sequence[Turn],
        params: Json,
        *,
        signed_in: str | None = None,
        user: str | None = None,
        thread: str | None = None,
        one_off: bool = False,
        view: View | None = None,
        cleared: Callable[[], Sequence[Turn]] | None = None,
        **overrides: Any,
    ) -> Exchange:
        """One call, not yet sent.

        Args:
            params: The arguments of `messages.create` but for `messages`, with any options that the caller gave.
            signed_in: The user that the framework has authenticated.
            user: The scope of last resort.
            thread: The framework's id for the conversation.
            one_off: The call is seldom part of a conversation, so `reply_store` needn't ask for a scope or thread.
            view: Gives a reply's blocks as they will come back from the framework's lossiest format.
            cleared: Gives the turns with the option `clearing` carried out, for an endpoint that refuses it.
            overrides: Options from a memory class or middleware. They outrank the model's, but not the caller's.
        """
        malformed.require_question(turns)
        params = sdk.given(params)
        options = replace(self._options(), **{key: item for key, item in overrides.items() if item}).take(params)
        params = normalised(params)
        scope = str(options.scope or (params.get("metadata") or {}).get("user_id") or signed_in or "")
        format_1_scope, scope = scope, scope or str(user_profile_id(params) or user or "")
        sealer = self._sealer(client, scope, format_1_scope)
        endpoint = endpoint_of(client, params["model"], params.get("extra_headers", {}))
        call = Call(turns, params, replace(options, scope=scope), endpoint, sealer, view=view, cleared=cleared)
        publisher, owners = Publisher(thread), owner_names(scope, thread)
        store = None if one_off and not owners else self._store_for(self.reply_store)
        return Exchange(call, client, endpoint, Replies(store, owners, sealer, turns, publisher), publisher)
