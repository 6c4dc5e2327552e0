"""How time and memory grow from 2,000 to 20,000 messages."""

from functools import partial

from . import features, trials
from .figures import Figure, at_most, duration
from .frameworks import FRAMEWORKS
from .timing import medians, peak_bytes

LINEAR = at_most(15)  # ten times the input, and half as much again for what no longer fits the processor's caches
_FEATURES = (
    "Whole stream", "Call on a cold worker", "Scattered prompt edits",
    "The same, repetitive prompt", "Earlier message edited", "Call that compacts", "Memory read", "Memory write",
    "`forget`", "`timeline`", "`explain`",
)  # fmt: skip


def _figure(framework, case, small, large, show, trial=None):
    cells = {}
    for side, before, after in zip(("Ours", "Stock"), small, large, strict=False):
        cells |= {f"{side}, 2,000": show(before), f"{side}, 20,000": show(after)}
        cells[f"{side}, growth"] = f"{after / before:.1f}"
    return Figure(framework, case, cells, large[0] / small[0], LINEAR, trial)


def run(tiny):
    sizes = (10, 20) if tiny else (2_000, 20_000)
    calls = [(framework.NAME, "Call", partial(trials.call, framework)) for framework in FRAMEWORKS]
    for framework, case, make in sorted([*calls, *features.cases(_FEATURES)], key=lambda row: row[0]):
        small, large = map(make, sizes)
        times = medians([*small, *large], 0 if tiny else 0.5)
        yield _figure(framework, case, times[: len(small)], times[len(small) :], duration, large[0])
        if case == "Call on a cold worker":
            peaks = ([peak_bytes(trial) for trial in made] for made in (small, large))
            yield _figure(framework, "Peak memory of that call", *peaks, lambda size: f"{size / 1e6:,.1f} MB")
