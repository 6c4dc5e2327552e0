"""A fake of Anthropic's Messages API that signs thinking and checks it as the API does.

A request comes in through `serving/`, is judged in `checks/` and gets its response in `answers/`. `api/` has the facts
about the API that all three use, and the files here are what a test touches.

The fake imports nothing from the rest of keepthinking: code that they shared would share its mistakes.
Only `assertion.py` does, to say what changed.
"""

from .fake import FakeClaude
from .redirect import installed
from .script import Fault, Reply, Scriptable, call, redacted_thinking, text, thinking
from .seen import Seen
from .settings import Gateway

__all__ = [
    "FakeClaude",
    "Fault",
    "Gateway",
    "Reply",
    "Scriptable",
    "Seen",
    "call",
    "installed",
    "redacted_thinking",
    "text",
    "thinking",
]
