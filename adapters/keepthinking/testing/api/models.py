"""What each model and platform can do, from Anthropic's model and feature pages."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from . import betas


@dataclass(frozen=True)
class Model:
    name: str = ""
    # Invalid thinking, unless the request says otherwise: "strict" refuses it, "lenient" goes by the account.
    prefix_check: str | None = None
    # The models that can read this model's thinking besides itself; None is all of them.
    readers: tuple[str, ...] | None = None
    account_bound: bool = False
    thinking_types: tuple[str, ...] = ("adaptive",)
    thinks_by_default: bool = True
    system_messages: bool = True
    message_effort: bool = False
    compaction: bool = True
    forced_tool: bool = True
    prefill: bool = False
    cache_minimum: int = 512
    window: int = 1_000_000

    def reads(self, producer: "Model") -> bool:
        return producer.readers is None or self.name == producer.name or self.name in producer.readers


_5_2 = ("fable-5-2", "mythos-5-2")
_5_1 = ("fable-5-1", "mythos-5-1", *_5_2)
_5_0 = ("fable-5", "mythos-5", *_5_1)
_STRICT = Model(prefix_check="strict", readers=(), message_effort=True, forced_tool=False)
_LENIENT = replace(_STRICT, prefix_check="lenient")
_CAN_DISABLE = ("adaptive", "disabled")
_4_8 = Model(thinking_types=_CAN_DISABLE, thinks_by_default=False, cache_minimum=1024)
_4_6 = replace(_4_8, system_messages=False, thinking_types=("adaptive", "enabled", "disabled"))
_OLDER = replace(_4_6, thinking_types=("enabled", "disabled"), compaction=False, prefill=True, window=200_000)

_TABLE = {
    "fable-5-2": replace(_STRICT, readers=_5_2, account_bound=True),
    "mythos-5-2": replace(_STRICT, readers=_5_2, account_bound=True),
    "fable-5-1": replace(_LENIENT, readers=_5_1),
    "mythos-5-1": replace(_STRICT, readers=_5_1),
    "fable-5": Model(readers=_5_0),
    "mythos-5": Model(readers=_5_0),
    # Nothing says who else reads the 5.6 models' thinking, or whether another account may: so nobody does.
    "opus-5-6": replace(_STRICT, account_bound=True),
    "sonnet-5-6": replace(_STRICT, account_bound=True),
    "opus-5-5": replace(_LENIENT, readers=_5_1),
    "sonnet-5-5": replace(
        _LENIENT, readers=("opus-5-5", *_5_2), account_bound=True, thinking_types=("adaptive", "between_tools")
    ),
    "haiku-5-5": replace(
        _LENIENT,
        readers=("sonnet-5-5", "opus-5-5", *_5_2),
        account_bound=True,
        thinking_types=_CAN_DISABLE,
        forced_tool=True,
    ),
    "opus-5": Model(readers=("opus-5-5", *_5_0), thinking_types=_CAN_DISABLE, message_effort=True),
    "sonnet-5": Model(thinking_types=_CAN_DISABLE, system_messages=False, cache_minimum=1024),
    "opus-4-8": _4_8,
    "opus-4-7": replace(_4_8, system_messages=False, cache_minimum=2048),
    "opus-4-6": replace(_4_6, cache_minimum=4096),
    "sonnet-4-6": _4_6,
    "opus-4-5": replace(_OLDER, cache_minimum=4096),
    "haiku-4-5": replace(_OLDER, cache_minimum=4096),
}
MODELS = {name: replace(model, name=name) for name, model in _TABLE.items()}

_ID = re.compile(r"claude-([a-z]+)-(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")
_CLAUDE_3 = re.compile(r"claude-3-")


def _version(name: str) -> tuple[int, ...]:
    return (*map(int, name.split("-")[1:]), 0)[:2]


@lru_cache(maxsize=256)
def find_model(model_id: str) -> Model | None:
    """The model behind an id of any platform. A version that the table lacks acts like the one before it."""
    match = _ID.search(model_id.replace("mythos-preview", "mythos-5"))
    if not match:
        return replace(_OLDER, name="sonnet-3") if _CLAUDE_3.search(model_id) else None
    family, version = match[1], (int(match[2]), int(match[3] or 0))
    relatives = [name for name in MODELS if name.startswith(f"{family}-")]
    if not relatives:
        return MODELS["fable-5-2"]
    earlier = [name for name in relatives if _version(name) <= version]
    return MODELS[max(earlier, key=_version)] if earlier else replace(_OLDER, name=f"{family}-{version[0]}")


@dataclass(frozen=True)
class Platform:
    # A platform that lacks a feature refuses its beta header.
    lacks: frozenset[str] = frozenset()
    missing_models: tuple[str, ...] = ()
    no_message_effort: tuple[str, ...] = ()
    inline_mcp: bool = False
    unchecked_models: tuple[str, ...] = ()  # which run no prefix check here
    is_bedrock: bool = False
    automatic_cache: bool = True
    # Whether a run of tool calls, or of tool results, is one position when the cache looks back.
    cache_joins_runs: bool = False
    error_codes: bool = True
    batches: bool = True
    body_limit: int = 32_000_000


_PARTNER = Platform(lacks=betas.FALLBACK | betas.MCP | {betas.INLINE_TOOLS}, error_codes=False, batches=False)
_BEDROCK = replace(
    _PARTNER, no_message_effort=("opus-5",), unchecked_models=("mythos-5-1",), is_bedrock=True, body_limit=20_000_000
)

PLATFORMS = {
    "api": Platform(inline_mcp=True, cache_joins_runs=True),
    "aws": Platform(lacks=betas.FALLBACK),
    "foundry": Platform(lacks=betas.FALLBACK, batches=False),
    "vertex-anthropic": Platform(lacks=betas.FALLBACK | {betas.ON_DEMAND, betas.THRESHOLD}, body_limit=30_000_000),
    "vertex": replace(_PARTNER, body_limit=30_000_000),
    "bedrock-mantle": replace(_BEDROCK, missing_models=_5_2),
    "bedrock": replace(_BEDROCK, automatic_cache=False),
}
