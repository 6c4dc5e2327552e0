"""Carries out a `Call` through the SDK: sync or async, whole or streamed. Bodies are read as plain JSON.

Tenacity retries only what `Call.recover` has put right, always before any output. The SDK retries everything else.

Sending is written once, as coroutines. With a sync client they have nothing to await, and `run_blocking` runs them.
"""

from collections.abc import AsyncGenerator, Awaitable, Generator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import anthropic
from tenacity import Retrying, TryAgain, retry_never

from ..core.api.content import Json
from ..core.api.stream import Assembler, Piece
from ..core.call import Call, Endpoint, Result
from ..core.compaction.jobs import DiscardJob, KeepJob, StartJob
from ..core.compaction.request import Ask
from ..core.compaction.runner import Step
from ..core.report import PrefixMismatchError
from ..core.wire.request import Request
from . import batches, sdk
from .background import JOBS, run_blocking
from .endpoints import remember_refusals
from .reply_store import Replies
from .telemetry import Publisher


class Progress(NamedTuple):
    """One event of a stream, and what it adds to the reply. After the last, a stream gives the `Result`."""

    event: Json
    pieces: Sequence[Piece]


class StreamCutError(anthropic.APIConnectionError):
    """The stream ended without a stop reason, and the application demands no output, so it may put up with that."""


class MissingOutputError(ValueError):
    """The reply lacks a forced call, or breaks off within an output format."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class Watchdog(Protocol):
    """Limits the waits of an async stream. The wait for a compaction isn't among them."""

    def opening(self, response: Awaitable[Any]) -> Awaitable[Any]: ...
    def reading(self, stream: Any) -> AsyncGenerator[Any, None]: ...


class Exchange:
    """One call. A stream's request is sent at once, so that its errors are raised by the method that opens it."""

    def __init__(self, call: Call, client: Any, endpoint: Endpoint, replies: Replies, publisher: Publisher) -> None:
        self._call, self._client, self._endpoint, self._replies = call, client, endpoint, replies
        self._publisher = publisher
        self.response: Any = None  # the SDK's raw response to the latest main request

    @property
    def expects_only_text(self) -> bool:
        return self._call.expects_only_text

    @property
    def may_fall_back(self) -> bool:
        """Whether another model may take over within the reply."""
        return self._call.may_fall_back

    def complete(self) -> Result:
        return cast(Result, run_blocking(self.acomplete(blocking=True)))

    async def acomplete(self, *, blocking: bool = False) -> Result:
        await self._begin(blocking)
        while True:
            body = (await self._send(blocking=blocking)).json()
            if not self._call.resume(reply := body if blocking else await body):
                return await self._finish(reply, blocking)

    def stream(self) -> Generator[Progress | Result, None, None]:
        def read(response: Any) -> Generator[Progress | Result, None, None]:
            assembler = self._call.assembler()
            while True:
                try:
                    with response.parse(to=anthropic.Stream[sdk.Event]) as events:
                        for event in map(sdk.plain, events):
                            yield Progress(event, assembler.feed(event))
                    reply = self._whole(assembler)
                except Exception:
                    yield Progress({}, assembler.abandon())
                    raise
                if not self._call.resume(reply):
                    break
                response = run_blocking(self._send(stream=True, blocking=True))
            yield run_blocking(self._finish(reply, blocking=True))

        run_blocking(self._begin(blocking=True))
        return read(run_blocking(self._send(stream=True, blocking=True)))

    async def astream(self, watchdog: Watchdog | None = None) -> AsyncGenerator[Progress | Result, None]:
        async def read(response: Any) -> AsyncGenerator[Progress | Result, None]:
            assembler = self._call.assembler()
            while True:
                try:
                    async with (
                        await response.parse(to=anthropic.AsyncStream[sdk.Event]) as stream,
                        aclosing(watchdog.reading(stream) if watchdog else aiter(stream)) as events,
                    ):
                        async for typed in events:
                            yield Progress(event := sdk.plain(typed), assembler.feed(event))
                    reply = self._whole(assembler)
                except Exception:
                    yield Progress({}, assembler.abandon())
                    raise
                if not self._call.resume(reply):
                    break
                response = await self._send(stream=True, watchdog=watchdog)
            yield await self._finish(reply)

        await self._begin()
        return read(await self._send(stream=True, watchdog=watchdog))

    def count_tokens(self) -> int:
        def attempt() -> int:
            with self._recovering():
                return sdk.count_tokens(self._client, self._call.count_request())

        run_blocking(self._begin(blocking=True))
        return Retrying(retry=retry_never)(attempt)

    def batch_item(self) -> batches.BatchItem:
        run_blocking(self._begin(blocking=True))
        with _publishing_errors(self._publisher):
            return batches.item_for(self._call.batch_request().params)

    def batch_result(self, result: Any) -> Result:
        response = batches.response_in(result)
        run_blocking(self._begin(blocking=True))
        self._call.batch_request()
        return cast(Result, run_blocking(self._finish(response, blocking=True)))

    async def _begin(self, blocking: bool = False) -> None:
        self._call.begin(await self._replies.restore(blocking), self._replies.notices)

    async def _send(self, *, stream: bool = False, blocking: bool = False, watchdog: Watchdog | None = None) -> Any:
        with _publishing_errors(self._publisher):
            for attempt in Retrying(retry=retry_never, sleep=lambda _: None):
                with attempt, self._recovering():
                    sent = sdk.create(self._client, await self._main_request(blocking), stream=stream)
                    self.response = sent if blocking else await (watchdog.opening(sent) if watchdog else sent)
        return self.response

    async def _main_request(self, blocking: bool) -> Request:
        """Carry out the steps of any compaction that comes first. The call is told each one's result or error."""
        steps, outcome = self._call.attempt(), None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as end:
                return cast(Request, end.value)
            try:
                outcome = await _run(self._client, step, blocking)
            except Exception as error:
                outcome = error

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except anthropic.APIStatusError as error:
            if self._call.recover(error):
                raise TryAgain from error
            if (report := self._call.failure(error)) is not None:
                self._publisher.publish(report, warn=False)
            if culprit := self._call.culprit(error):
                error.message += culprit
                error.args = (error.message,)
            raise
        except RecursionError as error:
            raise ValueError("A message or tool is nested too deeply to be sent as JSON.") from error

    def _whole(self, assembler: Assembler) -> Json:
        if not assembler.finished:
            message = "The stream ended before Claude's reply was complete. Send the request again."
            kind = anthropic.APIConnectionError if self._call.demands_output else StreamCutError
            raise kind(message=message, request=self.response.http_request)
        return assembler.take()

    async def _finish(self, response: Json, blocking: bool = False) -> Result:
        if limits := self._call.endpoint_lacks:  # only now is it known that going without them works
            remember_refusals(self._endpoint, limits)
        with _publishing_errors(self._publisher):
            result = self._call.finish(response)
        self._endpoint.traffic.learn(result.lesson)
        JOBS.note_billed(result.jobs)
        self._publisher.publish(result.report)
        if result.missing:
            raise MissingOutputError(result.missing, result)
        await self._replies.keep(result, blocking)
        return result


@contextmanager
def _publishing_errors(publisher: Publisher) -> Iterator[None]:
    try:
        yield
    except PrefixMismatchError as error:
        publisher.publish(error.report, warn=False)
        raise


async def _run(client: Any, step: Step, blocking: bool) -> Any:
    if isinstance(step, DiscardJob):
        return JOBS.discard(step.key)
    if isinstance(step, KeepJob):
        return JOBS.keep(*step)
    if isinstance(step, StartJob):
        return JOBS.start(step, partial(_run, client, step.asking.step, blocking), blocking)
    if isinstance(step, Ask):
        return step.summariser.run(step.prompt) if blocking else await step.summariser.arun(step.prompt)
    return sdk.create(client, step).json() if blocking else await (await sdk.create(client, step)).json()
