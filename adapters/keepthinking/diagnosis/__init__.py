"""Finds where a series of requests invalidated or left out thinking, from the requests alone. Any client's will do.

`log.py` reads a capture, `request.py` reduces each body to what the API compares, and `checker.py` takes them in turn.
`walk.py` judges one request's blocks: it compares the prefix so far (`trail.py`) with what each block is bound to
(`origins.py`), which follows from the request that made it (`producers.py`). `causes.py` finds where the two part,
`changes.py` names what differs, and `render.py` puts that into words. `summaries.py` has the rules for compaction,
and `malformed.py` the other causes of a 400.
"""

from .checking.checker import Checker
from .findings import Change, Finding, Totals
from .reading.request import Unreadable

__all__ = ["Change", "Checker", "Finding", "Totals", "Unreadable"]
