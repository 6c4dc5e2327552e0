"""Finds where a series of requests invalidated or left out thinking, from the requests alone. Any client's will do.

Its steps are `reading/`, `tracking/`, `checking/` and `explaining/`. `checking/checker.py` runs them for each request.

The API binds a thinking block to its *prefix*: the *setup* (`system` and `tools`) and the *history* (the content before
the block). A history is a series of *steps*, each a message or a block that precedes thinking in its own turn.
A block's *producer* is the request that made it, and its *origin* is the prefix that it had then.
"""

from .checking.checker import Checker
from .findings import Change, Finding, Totals
from .reading.request import Unreadable

__all__ = ["Change", "Checker", "Finding", "Totals", "Unreadable"]
