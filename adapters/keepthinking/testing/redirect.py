"""Sends every call to Claude in this process, and in processes that it starts, to one fake."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import httpx2

from .fake import FakeClaude, is_fake

_CLOUDS = ("AWS", "BEDROCK", "BEDROCK_MANTLE", "FOUNDRY", "GOOGLE_CLOUD", "VERTEX")
# LangChain reads the first before the second.
_URLS = ("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL", *(f"ANTHROPIC_{cloud}_BASE_URL" for cloud in _CLOUDS))
_OTHER_ROUTES = (
    "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_PROXY", "LANGSMITH_GATEWAY",
)  # fmt: skip
_CREDENTIALS = ("x-api-key", "api-key", "authorization", "x-amz-security-token")
_SDK = re.compile(r"(Async)?Anthropic")


@contextmanager
def installed(fake: FakeClaude) -> Iterator[FakeClaude]:
    """Run the fake, and send it every call to Claude until the block ends."""
    with fake, intercepting(fake):
        variables = environment(fake)
        before = {name: os.environ.get(name) for name in variables}
        _set(variables)
        try:
            yield fake
        finally:
            _set(before)


def _set(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def environment(fake: FakeClaude) -> dict[str, str | None]:
    """The variables that point a new client at the fake. None means unset."""
    unproxied = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    return {
        **dict.fromkeys(_OTHER_ROUTES),
        **dict.fromkeys(_URLS, fake.base_url),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), unproxied),
        "ANTHROPIC_API_KEY": fake.api_key,
    }


@contextmanager
def intercepting(fake: FakeClaude) -> Iterator[None]:
    """Catch the clients that the environment can't reach: those built at import time or with their own base URL."""
    send, asend = httpx2.Client.send, httpx2.AsyncClient.send
    client, async_client = fake.http_client(), fake.async_http_client()

    def diverted(request: httpx2.Request) -> bool:
        to_claude = "anthropic-version" in request.headers or _SDK.match(request.headers.get("user-agent", ""))
        if not to_claude or is_fake(str(request.url)):
            return False
        for name in _CREDENTIALS:  # replaced, so that a failing test can't print a real one
            if name in request.headers:
                request.headers[name] = fake.api_key
        return True

    def send_here(self: httpx2.Client, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if diverted(request):
            return send(client, request, stream=options.get("stream", False))
        return send(self, request, **options)

    async def asend_here(self: httpx2.AsyncClient, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if diverted(request):
            return await asend(async_client, request, stream=options.get("stream", False))
        return await asend(self, request, **options)

    with mock.patch.object(httpx2.Client, "send", send_here), mock.patch.object(httpx2.AsyncClient, "send", asend_here):
        yield
