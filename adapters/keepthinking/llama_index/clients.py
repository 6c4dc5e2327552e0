"""The SDK's clients for one model object. Credentials live here, where nothing serialises or prints them."""

from importlib.metadata import version
from typing import Any

import anthropic

from ..adapter import Json

_USER_AGENT = {"User-Agent": f"llama-index/{version('llama-index-core')}"}


class Clients:
    """Holds `client` and `async_client`, and builds each when it is first used.

    If the application gave either one, neither is built, because it might call a different endpoint.
    """

    def __init__(self, settings: Json, *, given: bool, **clients: Any) -> None:
        self._settings, self._given = settings, given
        self._clients = {name: client for name, client in clients.items() if client is not None}
        for name, client in self._clients.items():
            kind, method = ("a sync", "__enter__") if name == "client" else ("an async", "__aenter__")
            if not hasattr(client, method):
                raise TypeError(f"{name} must be {kind} client of the anthropic SDK, not {type(client).__name__}.")

    def __deepcopy__(self, memo: Any) -> "Clients":
        return self

    def replacing(self, **clients: Any) -> "Clients":
        """A new object, because copies of a model share this one. The other client stays as it is."""
        return Clients(self._settings, given=self._given, **self._clients | {n: c for n, c in clients.items() if c})

    def get(self, name: str) -> Any:
        return self._clients.get(name) or self._clients.setdefault(name, self._build(name))

    @property
    def either(self) -> Any:
        """For work that needs the endpoint but sends nothing."""
        return self._clients.get("async_client") or self.get("client")

    @property
    def has_sync(self) -> bool:
        return "client" in self._clients

    def _build(self, argument: str) -> Any:
        if self._given:
            raise ValueError(f"This model was made with the application's own client, and this call needs {argument}=.")
        get, prefix = self._settings.get, "" if argument == "client" else "Async"
        if get("aws_region"):
            name, options = "AnthropicBedrock", {"aws_region": get("aws_region")}
            options |= {"aws_access_key": get("aws_access_key_id"), "aws_secret_key": get("aws_secret_access_key")}
        elif get("region") or get("project_id"):
            name, options = "AnthropicVertex", {"region": get("region"), "project_id": get("project_id")}
        else:
            name, options = "Anthropic", {"api_key": get("api_key")}
        options |= {key: get(key) for key in ("base_url", "timeout", "max_retries")}
        options["default_headers"] = _USER_AGENT | (get("default_headers") or {})
        return getattr(anthropic, prefix + name)(**{key: item for key, item in options.items() if item is not None})
