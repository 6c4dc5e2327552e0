"""Runs the notebooks without a key. Your own application needs nothing from this file."""

import os
import warnings
from contextlib import ExitStack

from keepthinking import ThinkingLostWarning
from keepthinking.testing import FakeClaude, Scriptable, Seen, call, installed

# The fake's replies to each question, one for each step of the agent. Other questions get its default answers.
REPLIES: dict[str, list[Scriptable]] = {
    "When does order 1041 arrive?": [call("track", order=1041), "It arrives tomorrow, on Tuesday."],
    "So is that today?": ["Yes, it arrives today."],
    "Is there a discount?": ["Not at the moment."],
    "Can I collect it?": ["Yes, from nine o'clock."],
    "What do you sell?": ["Bicycles and parts."],
    "How many pumps are in stock?": [call("stock", item="pump"), "We have 3 pumps."],
    "And how many bells?": ["I can't check the stock right now."],
    "I was charged twice for order 1041.": [
        call("handoff", to_agent="billing", reason="Charged twice."),
        call("refund", order=1041),
        "I have refunded it.",
    ],
    "Are returns free?": ["Yes, for 30 days."],
    "How long does delivery take?": ["Two working days."],
    "Is there a warranty?": ["Yes, five years on frames."],
    "Do you do repairs?": ["Yes. Book a slot online, and bring the bicycle in before noon."],
}
_running = ExitStack()
_show_in_full = warnings.showwarning


def use_fake_unless_live() -> None:
    """Point every client made from now on at a fake API, unless KEEPTHINKING_LIVE is 1."""
    warnings.showwarning = _show_warning
    _running.close()
    if os.environ.get("KEEPTHINKING_LIVE") == "1":
        print("Using the real API. Calls are billed.")
        return
    _running.enter_context(installed(FakeClaude(rule=next_reply)))
    print("Using the fake API: replies are scripted and token counts are simulated.")


def next_reply(seen: Seen) -> Scriptable | None:
    step = 0
    for message in reversed(seen.body["messages"]):
        step += message["role"] == "assistant"
        if message["role"] == "user" and "tool_result" not in str(message["content"]):
            scripts = (replies for question, replies in REPLIES.items() if question in str(message["content"]))
            return next(iter(next(scripts, [])[step:]), None)
    return None


def _show_warning(message, category, *place) -> None:
    """Print a loss of thinking in line with a cell's other output, and without the file's path."""
    if issubclass(category, ThinkingLostWarning):
        print(f"{category.__name__}: {message}")
    else:
        _show_in_full(message, category, *place)
