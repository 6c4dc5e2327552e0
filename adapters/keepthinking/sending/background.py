"""Summaries that are being written while conversations go on. An entry is disposable: losing it costs one more job."""

import asyncio
import contextvars
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from anthropic import APIError

from ..core.api.content import without
from ..core.compaction.jobs import StartJob
from ..core.compaction.request import Ask
from ..core.wire.request import Request

_LIFETIME = 3_600.0
_ROOM = 8_000_000  # bytes, for the finished jobs
_RUNNING = 32


@dataclass
class Job:
    started: StartJob
    expiry: float = field(default_factory=lambda: time.monotonic() + _LIFETIME)
    done: bool = False
    outcome: Any = None
    billed: bool = False
    weight: int = 8_000  # bytes
    task: "asyncio.Task[None] | None" = None

    @property
    def lost(self) -> bool:
        """Its event loop ended first."""
        return self.task is not None and not self.done and (self.task.done() or self.task.get_loop().is_closed())

    async def run(self, work: Callable[[], Awaitable[Any]]) -> None:
        try:
            self.finish(await work())
        except Exception as error:
            self.finish(error.with_traceback(None))

    def finish(self, outcome: Any) -> None:
        asking = self.started.asking  # a finished job needn't hold on to the conversation
        if isinstance(asking.step, Request):
            params = without(asking.step.params, "system", "tools", "messages")
            step: Request | Ask = replace(asking.step, params=params, origins={}, caching=None)
        else:
            step = asking.step._replace(prompt="")
        self.started = self.started._replace(asking=asking._replace(step=step))
        sent = outcome.request.content if isinstance(outcome, APIError) else b""
        self.weight += len(sent) + sum(map(sys.getsizeof, (str(outcome), *asking.saw)))
        self.outcome, self.done = outcome, True


class Jobs:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._jobs: dict[Hashable, Job] = {}

    def get(self, key: Hashable) -> Job | None:
        job = self._jobs.get(key)
        return job if job is not None and job.expiry > time.monotonic() else None

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._jobs.pop(key, None)

    def running(self) -> int:
        return sum(not job.done and not job.lost for job in list(self._jobs.values()))

    def _add(self, started: StartJob) -> Job:
        """The oldest jobs that have ended make room."""
        room = _ROOM
        for key, job in reversed(list(self._jobs.items())):
            room -= job.weight
            if not self.get(key) or (room < 0 and (job.done or job.lost)):
                del self._jobs[key]
        job = self._jobs[started.key] = Job(started)
        return job

    def keep(self, started: StartJob, outcome: Any) -> None:
        with self._lock:
            self._add(started).finish(outcome)

    def note_billed(self, keys: Iterable[Hashable]) -> None:
        for job in filter(None, map(self.get, keys)):
            job.billed, job.expiry = True, time.monotonic() + _LIFETIME

    def start(self, started: StartJob, work: Callable[[], Awaitable[Any]], blocking: bool) -> None:
        """Work that blocks gets a thread, and other work a task. Nothing starts if too many jobs are running."""
        with self._lock:
            earlier = self.get(started.key)
            if (earlier and not earlier.done) or self.running() >= _RUNNING:
                return
            job = self._add(started)
        running = job.run(work)
        if blocking:
            thread = threading.Thread(target=run_blocking, args=(running,), name="keepthinking-compaction", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the system has no thread to spare, so the conversation goes on without a summary
                running.close()
                self.discard(started.key)
        else:  # an empty context, so that the job belongs to no run's callbacks or stream
            job.task = asyncio.create_task(running, context=contextvars.Context())


def run_blocking(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine that makes only blocking calls, and so needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise RuntimeError("A sync call tried to wait for the event loop.")


JOBS = Jobs()
if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads, so their jobs would never finish
    os.register_at_fork(after_in_child=JOBS.clear)
