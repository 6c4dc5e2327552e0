"""The SDK's clients for one model object. Credentials live here, where nothing serialises or prints them."""

from functools import cached_property
from importlib.metadata import version
from typing import Any

import anthropic

from ..adapter import Json

_USER_AGENT = {"User-Agent": f"llama-index/{version('llama-index-core')}"}


class Clients:
    """Each is made when first used. If the application gives one, we make none: ours would go somewhere else."""

    def __init__(self, settings: Json, sync: Any, asynchronous: Any, *, given: bool) -> None:
        for name, client, wanted in (("client", sync, False), ("async_client", asynchronous, True)):
            if client is not None and not hasattr(client, "__aenter__" if wanted else "__enter__"):
                kind = "an async" if wanted else "a sync"
                raise TypeError(f"{name} must be {kind} client of the anthropic SDK, not {type(client).__name__}.")
        self._settings, self._sync, self._async, self._given = settings, sync, asynchronous, given

    def __deepcopy__(self, memo: Any) -> "Clients":
        return self

    def replacing(self, sync: Any = None, asynchronous: Any = None) -> "Clients":
        """A new object, because copies of a model share this one. The other client stays as it is."""
        made = vars(self).get
        sync, asynchronous = sync or made("sync", self._sync), asynchronous or made("asynchronous", self._async)
        return Clients(self._settings, sync, asynchronous, given=self._given)

    @cached_property
    def sync(self) -> Any:
        return self._sync or self._build("", "client")

    @cached_property
    def asynchronous(self) -> Any:
        return self._async or self._build("Async", "async_client")

    @property
    def either(self) -> Any:
        """For work that needs the endpoint but sends nothing."""
        return self._async or self.sync

    def _build(self, prefix: str, argument: str) -> Any:
        if self._given:
            raise ValueError(f"This model was made with the application's own client, and this call needs {argument}=.")
        get = self._settings.get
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
