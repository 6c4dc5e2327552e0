"""The agents of the random application. Each line that can leave a prompt has a marker of its own."""

import re
from dataclasses import dataclass, field

MARKER = re.compile(r"mark_[a-j]+_")  # an identifier, so never a value; the fake's summaries don't quote it
ROLES = ["the pricing analyst", "a sales assistant", "the courier"]


def markers(text):
    return set(MARKER.findall(text))


@dataclass
class Agent:
    role: str
    rules: list[str]
    facts: list[str] = field(default_factory=list)
    passages: list[str] = field(default_factory=list)
    minutes: int = 0
    has_prompt: bool = True
    tools: list[dict] = field(default_factory=list)

    # What the checks know of it.
    previous: object = None  # its last request, if the history has only grown since
    alive: set[str] = field(default_factory=set)  # the signatures that were valid after that request
    lasting: set[str] = field(default_factory=set)  # the markers that its last request had for good
    excused: set[str] = field(default_factory=set)  # those that a change to the history since then may have cost

    @property
    def prompt(self):
        lines = [self.role, *self.rules, "", "Known facts:", *self.facts, "", "<documents>", *self.passages]
        lines += ["</documents>", f"The time is {self.minutes // 60 % 24:02}:{self.minutes % 60:02}."]
        return "\n".join(lines) if self.has_prompt else None
