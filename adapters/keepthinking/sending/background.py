"""Summaries that are being written while conversations go on. An entry is disposable: losing it costs one more job."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from ..core.compaction.jobs import StartJob
from ..core.wire.request import Request

_LIFETIME = 3_600.0
_KEPT = 512
_RUNNING = 32


@dataclass
class Job:
    started: StartJob
    expiry: float = field(default_factory=lambda: time.monotonic() + _LIFETIME)
    done: bool = False
    outcome: Any = None
    task: "asyncio.Task[None] | None" = None

    @property
    def lost(self) -> bool:
        """Its event loop ended first."""
        return self.task is not None and not self.done and (self.task.done() or self.task.get_loop().is_closed())

    def finish(self, outcome: Any) -> None:
        step = self.started.step
        if isinstance(step, Request):  # a finished job needn't hold on to the conversation
            step.params["messages"] = []
        self.outcome, self.done = outcome, True


class Jobs:
    def __init__(self) -> None:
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

    def _admit(self, started: StartJob) -> Job | None:
        with self._lock:
            self._jobs = {key: job for key, job in self._jobs.items() if self.get(key)}
            if started.key in self._jobs or self.running() >= _RUNNING:
                return None
            if len(self._jobs) >= _KEPT:
                del self._jobs[next(key for key, job in self._jobs.items() if job.done or job.lost)]
            job = self._jobs[started.key] = Job(started)
            return job

    def start(self, started: StartJob, run: Callable[[], Any]) -> None:
        def work(job: Job) -> None:
            try:
                job.finish(run())
            except Exception as error:
                job.finish(error.with_traceback(None))

        if job := self._admit(started):
            threading.Thread(target=work, args=(job,), name="keepthinking-compaction", daemon=True).start()

    def astart(self, started: StartJob, run: Callable[[], Awaitable[Any]]) -> None:
        async def work(job: Job) -> None:
            try:
                job.finish(await run())
            except Exception as error:
                job.finish(error.with_traceback(None))

        if job := self._admit(started):
            # An empty context, so that the job belongs to no run's callbacks or stream.
            job.task = asyncio.get_running_loop().create_task(work(job), context=contextvars.Context())


JOBS = Jobs()
