"""Waits that end on an event, so that no test depends on how fast the machine is."""

import asyncio
import threading
import time

import httpx2

from keepthinking.sending.background import JOBS

NEVER = 60
"""Seconds for a delay that the client is to give up on. Only a failing test waits that long."""

IMPATIENT = httpx2.Timeout(NEVER, read=0.05)
"""Gives up on the reply, but only once the request is on its way."""


def eventually(condition):
    """For what another thread is about to do."""
    deadline = time.monotonic() + NEVER
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def wait_for_jobs():
    """Wait for the background summaries that sync calls have started."""
    for thread in threading.enumerate():
        if thread.name == "keepthinking-compaction":
            thread.join()


async def await_jobs():
    """Also wait for those that async calls have started on this loop."""
    wait_for_jobs()
    await asyncio.gather(*(job.task for job in JOBS._jobs.values() if job.task and not job.done and not job.lost))
