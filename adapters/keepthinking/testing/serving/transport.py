"""An httpx2 transport that reaches the fake without a socket, and imitates a socket's delays, timeouts and cuts."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator

import httpx2

from .encodings import Response
from .routes import Router


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, response: Response) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        yield from self._response.chunks
        if self._response.outcome.cut:
            raise httpx2.RemoteProtocolError("peer closed connection without sending complete message body")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


class Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, router: Router) -> None:
        self._router = router

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        response, wait = self._handle(request, request.read())
        if wait:
            time.sleep(wait)
        return self._deliver(request, response, wait)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response, wait = self._handle(request, await request.aread())
        await asyncio.sleep(wait)
        return self._deliver(request, response, wait)

    def _handle(self, request: httpx2.Request, content: bytes) -> tuple[Response, float]:
        """The response, and how long the client waits for it."""
        response = self._router.handle(request.method, str(request.url), dict(request.headers), content)
        timeout = request.extensions.get("timeout", {}).get("read")
        return response, response.outcome.delay if timeout is None else min(response.outcome.delay, timeout)

    @staticmethod
    def _deliver(request: httpx2.Request, response: Response, waited: float) -> httpx2.Response:
        if waited < response.outcome.delay:
            raise httpx2.ReadTimeout("timed out", request=request)
        response.outcome.on_delivery()
        return httpx2.Response(response.status, headers=response.headers, stream=_Body(response))
