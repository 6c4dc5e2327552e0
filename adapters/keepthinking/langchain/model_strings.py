"""`install`: a Claude model that LangChain or deepagents builds from a string is our class."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from pydantic import BaseModel

from ..adapter import Json, Settings, capabilities, without
from . import upstream
from .chat_model import ChatAnthropic

_CLIENTS = {"client", "async_client"}
_CONNECTION = {*_CLIENTS, "anthropic_api_key", "anthropic_auth_token", "anthropic_api_url", "credentials"}


class Installation(AbstractContextManager["Installation"]):
    """One call of `install`. It lasts until `undo()`, or to the end of a `with` block."""

    def __init__(self, options: Json) -> None:
        self._options = options

    def undo(self) -> None:
        """Go back to the options of an earlier `install`, or to the stock classes. Existing models stay as they are."""
        if self in _installed:
            _installed.remove(self)
        if not _installed:
            _hooks.close()

    def __exit__(self, *_: object) -> None:
        self.undo()


_installed: list[Installation] = []  # the last one is in force
_hooks = ExitStack()


def install(**options: Any) -> Installation:
    """From now on, a string such as `"anthropic:claude-opus-5-6"` builds our `ChatAnthropic`, with these arguments.

    An argument given to `init_chat_model` beats one given here. A second call replaces the options of the first.
    """
    allowed = ChatAnthropic.model_fields.keys() - {"model"}
    if unknown := [name for name in options if _field(name) not in allowed]:
        raise TypeError(f"install() takes the arguments of ChatAnthropic but for the model, not {', '.join(unknown)}.")
    trial: Json = {**_defaults(options, {}), "model": "claude"}
    ChatAnthropic(**trial)  # checks their values
    if not _installed:
        _hooks.enter_context(upstream.building_models(_build))
    _installed.append(installation := Installation(options))
    return installation


def _field(name: str, cls: type[BaseModel] = ChatAnthropic) -> str:
    return next((field for field, info in cls.model_fields.items() if info.alias == name), name)


def _defaults(options: Json, arguments: Json) -> Json:
    """The options that `arguments` don't replace under any name. They are copied: stock adds to `model_kwargs`."""
    given = set(map(_field, arguments))
    kept = {name: value for name, value in options.items() if _field(name) not in given}
    return {name: dict(value) if isinstance(value, dict) else value for name, value in kept.items()}


def _build(provider: str, stock: Callable[..., Any], /, **arguments: Any) -> Any:
    if provider not in ("anthropic", "anthropic_bedrock"):
        if capabilities.of_model(arguments["model"]):
            warnings.warn(
                f"install() leaves Claude under {provider!r} to that provider's class, which doesn't keep thinking. "
                "Name the model 'anthropic:<its id>', and give install() the SDK's client= and async_client= for "
                "your platform, with your region, credentials and guardrail. See docs/platforms.md.",
                stacklevel=4,
            )
        return stock(**arguments)

    defaults = _defaults(_installed[-1]._options, arguments)
    own_connection = any(value and _field(name) in _CONNECTION for name, value in arguments.items())
    if any(map(defaults.get, _CLIENTS)) and (own_connection or provider != "anthropic"):
        raise ValueError(
            f"install() was given a client, but '{provider}:{arguments['model']}' has its own credentials or address, "
            "so one of them would be ignored. Set the connection in one place."
        )
    arguments = defaults | arguments
    return ChatAnthropic(**(arguments if provider == "anthropic" else _on_bedrock(stock, arguments)))


def _on_bedrock(stock: Callable[..., Any], arguments: Json) -> Json:
    """langchain-aws's class reads its own arguments, and we take over the clients that it makes of them."""
    theirs = stock(**without(arguments, *Settings.model_fields))
    only_theirs = type(theirs).model_fields.keys() - ChatAnthropic.model_fields.keys()
    rest = {name: value for name, value in arguments.items() if _field(name, type(theirs)) not in only_theirs}
    return rest | {"profile": theirs.profile or None} | upstream.bedrock_connection(theirs)
