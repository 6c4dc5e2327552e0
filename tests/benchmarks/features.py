"""Client CPU of every other feature, small and large."""

from functools import partial

from . import in_langchain, in_llamaindex, trials
from .figures import Figure, beside_stock
from .frameworks import FRAMEWORKS
from .timing import medians
from .workload import Story

_CASES = {
    "Async call": partial(trials.call, mode="async"),
    "Whole stream": partial(trials.call, mode="stream"),
    "Whole async stream": partial(trials.call, mode="astream"),
    "Agent turn": trials.agent_turn,
    "Call on a cold worker": partial(trials.call, cold=True),
    "Clock in the prompt": trials.clock,
    "Scattered prompt edits": trials.scattered_edits,
    "The same, repetitive prompt": partial(trials.scattered_edits, table=True),
    "Other tools selected": trials.other_tools,
    "Earlier message edited": trials.edited_message,
    "History with images": partial(trials.call, story=Story(images=True)),
    "Compaction on, not due": trials.under_trigger,
    "Call that compacts": trials.compacting,
    "Call after a summary": trials.after_summary,
    "Memory read": trials.memory_read,
    "Memory write": trials.memory_write,
    "`forget`": trials.forget,
    "`timeline`": trials.show_timeline,
    "`explain`": trials.explain,
}
_ONLY = {trials.memory_read: in_llamaindex, trials.memory_write: in_llamaindex, trials.explain: in_langchain}


def cases(names=_CASES):
    """Each framework's cases, as (framework, case, a function from a size to its trials)."""
    for framework in FRAMEWORKS:
        for name in names:
            make = _CASES[name]
            if _ONLY.get(make, framework) is framework:
                yield "Any" if make is trials.explain else framework.NAME, name, partial(make, framework)


def run(tiny):
    for framework, case, make in cases():
        cells = {}
        for label, size, budget in [("small", 10, 0)] if tiny else [("small", 10, 0.25), ("large", 2_000, 0.7)]:
            made = make(size)
            figure = beside_stock(framework, case, *medians(made, budget))
            cells |= {f"{name}, {label}": cell for name, cell in figure.cells.items()}
        yield Figure(framework, case, cells, trial=made[0])
