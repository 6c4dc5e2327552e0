"""`FakeClaude`, the object that a test holds."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakSet

import httpx2

from .answers.engine import Engine
from .script import Fault, Reply, Scriptable, as_step
from .seen import Seen
from .serving.routes import Router
from .serving.server import Server
from .serving.transport import Transport
from .settings import Settings

_numbers = itertools.count(1)
_running: "WeakSet[FakeClaude]" = WeakSet()
_IN_PROCESS_URL = "http://127.0.0.1:0/fake-"

API_KEY = "sk-ant-fake-0123456789abcdefghijklmnopqrstuvwxyz-not-a-real-key"
_AWS = {"api_key": API_KEY, "aws_region": "us-east-1"}
# The SDK's client for each platform, with dummy credentials so that it looks for no real ones.
_CLIENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "api": ("Anthropic", {"api_key": API_KEY}),
    "aws": ("AnthropicAWS", {**_AWS, "workspace_id": "wrkspc_fake"}),
    "foundry": ("AnthropicFoundry", {"api_key": API_KEY}),
    "vertex": ("AnthropicVertex", {"access_token": API_KEY, "project_id": "fake", "region": "global"}),
    "vertex-anthropic": (
        "AnthropicGoogleCloud",
        {"token_provider": lambda: API_KEY, "project": "fake", "workspace_id": "wrkspc_fake"},
    ),
    "bedrock-mantle": ("AnthropicBedrockMantle", _AWS),
    "bedrock": ("AnthropicBedrock", _AWS),
}


def is_fake(url: str) -> bool:
    """Whether the URL leads to a fake in this process."""
    return url.startswith((_IN_PROCESS_URL, *(f"{fake.base_url}/" for fake in list(_running))))


@dataclass(eq=False, repr=False)
class FakeClaude(Settings):
    """The Messages API, in process or, inside `with`, on loopback. Every option is also a mutable attribute."""

    api_key = API_KEY

    def __post_init__(self) -> None:
        self._engine = Engine(self)
        self._router = Router(self._engine)
        self._server: Server | None = None
        # Nothing can listen on port 0. The path tells fakes apart for code that remembers endpoints by URL.
        self._in_process_url = f"{_IN_PROCESS_URL}{next(_numbers)}"

    def __enter__(self) -> Self:
        if self._server:
            raise RuntimeError("This FakeClaude is already running.")
        self._server = Server(self._router)
        _running.add(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _running.discard(self)
        server, self._server = self._server, None
        if server:
            server.stop()
        # An assertion that fails in a rule must fail the test, even if the client swallowed the 500.
        crash, self._router.crash = self._router.crash, None
        if crash and kind is None:
            raise crash

    @property
    def base_url(self) -> str:
        return self._server.url if self._server else self._in_process_url

    @property
    def requests(self) -> list[Seen]:
        """Every request, in order of arrival. A long run can `clear()` it."""
        return self._engine.requests

    @property
    def last(self) -> Seen:
        return self.requests[-1]

    @property
    def failed(self) -> list[Seen]:
        return [seen for seen in self.requests if seen.status >= 400]

    def assert_thinking_kept(self) -> None:
        """Fail, showing what changed, unless thinking was replayed and none was refused, dropped, stale or left out."""
        __tracebackhide__ = True
        from .assertion import losses, nothing_replayed  # here, so that serving needs nothing of the core

        if problem := losses(self.requests) or nothing_replayed(self.requests):
            raise AssertionError(problem)

    def script(self, *replies: Scriptable) -> None:
        """Queue replies and faults, one for each request."""
        self._engine.script.extend([as_step(reply) for reply in replies])

    def script_compaction(self, *summaries: str | Reply | Fault | None) -> None:
        """Queue the results of on-demand compactions. None is the 200 with no summary."""
        self._engine.summaries.extend(summaries)

    def advance(self, seconds: float) -> None:
        """Age the prompt cache."""
        self._engine.cache.clock_offset += seconds

    def http_client(self) -> httpx2.Client:
        return httpx2.Client(transport=Transport(self._router), base_url=self.base_url, trust_env=False)

    def async_http_client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(transport=Transport(self._router), base_url=self.base_url, trust_env=False)

    def client(self, **options: Any) -> Any:
        """The platform's SDK client: over the socket inside `with`, else in process. `options` are passed on."""
        return self._sdk_client("", self.http_client, options)

    def async_client(self, **options: Any) -> Any:
        return self._sdk_client("Async", self.async_http_client, options)

    def _sdk_client(self, prefix: str, http_client: Callable[[], Any], options: dict[str, Any]) -> Any:
        import anthropic  # slow to import, and a fake that serves another process never needs it

        name, credentials = _CLIENTS[self.platform]
        in_process = {} if self._server else {"http_client": http_client()}
        return getattr(anthropic, prefix + name)(base_url=self.base_url, **credentials | in_process | options)
