"""The options that hold for one call. `adapter.py` describes each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from .api.capabilities import check_overrides
from .api.content import Json
from .policy import Compaction, as_policy

OnMismatch = Literal["recover", "raise", "monitor"]
OnPromptChange = Literal["auto", "append", "restart"]
PromptCache = bool | Literal["5m", "1h"]

PER_CALL = ("on_mismatch", "on_prompt_change", "compaction", "prompt_cache", "scope")
_CHOICES: dict[str, tuple[Any, ...]] = {
    "on_mismatch": get_args(OnMismatch),
    "on_prompt_change": get_args(OnPromptChange),
    "prompt_cache": (True, False, "5m", "1h"),
}


@dataclass(frozen=True)
class Options:
    on_mismatch: OnMismatch = "recover"
    on_prompt_change: OnPromptChange = "auto"
    compaction: Compaction | None = None
    prompt_cache: PromptCache = True
    scope: str | None = None
    capabilities: Mapping[str, Any] | None = None
    max_continuations: int = 0
    """How often to resume a turn that the API has paused."""
    passages: str = ""
    """Text in the prompt that the adapter knows to be retrieved for this call."""
    insist: bool = False
    """Claude has answered in text once already, though a tool is forced."""
    instead_of_format: Json | None = None
    """A tool to force in place of `output_config.format`, where that can't be used."""
    clearing: Json | None = None
    """An edit for `context_management` that our middleware asks for, and can make itself if the endpoint won't."""
    stock_needs_thinking_text: bool = False
    """The framework's own class sends back only thinking that has text, so `on_mismatch="monitor"` does too."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {getattr(self, name)!r}.")
        if not isinstance(self.compaction, Compaction | None):
            raise ValueError(f"compaction must be a keepthinking.Compaction or None, not {self.compaction!r}.")
        if not isinstance(self.scope, str | None):
            raise ValueError(f"scope must be a string or None, not {type(self.scope).__name__}.")
        if self.capabilities is not None:
            check_overrides(self.capabilities)

    def take(self, arguments: Json) -> "Options":
        """These options with those of one call, which are removed from `arguments`."""
        given = {name: arguments.pop(name) for name in PER_CALL if name in arguments}
        if isinstance(policy := given.get("compaction"), dict):
            by_hand = "type" in policy  # the API's own parameter
            arguments |= {"compaction": policy} if by_hand else {}
            given["compaction"] = None if by_hand else as_policy(policy)
        if given.get("scope", "") is None:
            del given["scope"]
        return replace(self, **given) if given else self
