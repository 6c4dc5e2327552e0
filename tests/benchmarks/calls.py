"""Client CPU per call with 20 tools, on a worker that knows the conversation and on one that doesn't."""

from . import histories
from .figures import at_most, beside_stock
from .frameworks import FRAMEWORKS
from .timing import medians
from .trials import call


def run(tiny):
    for framework in FRAMEWORKS:
        for size in (10,) if tiny else (10, 200, 2_000):
            warm, stock = call(framework, size, build=histories.by_model)
            cold, _ = call(framework, size, cold=True)
            *times, theirs = medians([warm, cold, stock], 0 if tiny else 4 + size / 200)
            for worker, trial, ours, limit in zip(("warm", "cold"), (warm, cold), times, (0.8, 1.3), strict=True):
                case, target = f"{size:,} messages, {worker}", at_most(limit) if size >= 200 else None
                yield beside_stock(framework.NAME, case, ours, theirs, target=target, trial=trial)
