"""An agent runs any call to a tool that it has. So a call that must not run is given a name that no tool has."""

import re
from collections.abc import Iterable

UNAVAILABLE = "__unavailable"
"""Put after the name of a call that the application must not run. No tool has the resulting name."""

UNFINISHED = "__unfinished" + UNAVAILABLE
"""In its place, for a call in a reply that didn't end by asking for its calls."""
_NOT_RUN = re.compile(rf"(?s)(.*?)(?:(__unfinished)|__means_(.+))?{UNAVAILABLE}\Z")


def own_name(name: str) -> str:
    """The name that Claude gave a call that we renamed."""
    return _NOT_RUN.sub(r"\1", name, 1) or UNAVAILABLE


def not_offered(name: str, offered: Iterable[str]) -> str:
    """The name for a call to a tool that isn't on offer. Claude sometimes gets only the case wrong."""
    meant = next((f"__means_{other}" for other in offered if other.casefold() == name.casefold()), "")
    return name + meant + UNAVAILABLE


def why_not_run(name: str) -> str:
    """What Claude is told of a call that we renamed."""
    match = _NOT_RUN.fullmatch(name)
    if match and match[2]:
        return "This call was not run, because the reply was cut off or stopped. Make it again if it is still needed."
    if match and match[3]:
        return f"This call was not run. The tool's name is {match[3]}."
    return "This call was not run: the tool is not available now, or the call was cut off."
