"""The demo's conversation: a shop's support desk, over four days."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anthropic

from ...core.api.errors import BINDING_ERROR

Tool = Callable[[int], str]
Ask = Callable[[str, list[Tool], str], Awaitable[object]]
"""Runs one turn of an agent with this prompt, these tools and this question."""

DROP_BLOCK = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
CACHE = {"type": "ephemeral"}
MAX_TOKENS = 4_096

_PROMPT = """You work at the support desk of a bicycle shop ({desk}).
Look facts up with a tool before you answer, and never guess a date, a price or a stock level.
Answer in two sentences at most, in plain words, and give the order number that you looked up.
Orders leave the warehouse on working days. Standard delivery takes three working days and express delivery one.
Unused goods can be returned within thirty days of delivery. Helmets and made-to-measure frames can't be returned.
A refund goes to the card that paid, within five working days of the return reaching the warehouse.
If a parcel is more than two working days late, apologise and offer to refund the delivery charge.
Never ask for a card number or a password. Pass complaints about safety to the workshop the same day.
Today is {date}."""


def find_order(order: int) -> str:
    """Look up what an order holds and whether it has been paid."""
    return f"Order {order}: one touring tyre, two inner tubes and a pump. Paid by card. Total 64.50, delivery 4.00."


def track_parcel(order: int) -> str:
    """Say where an order's parcel is."""
    return f"The parcel of order {order} left the warehouse and is at the local depot, due on the next working day."


def start_return(order: int) -> str:
    """Open a return for an order and give its label."""
    return f"A return is open for order {order}. Its label is R-{order}, and is valid for fourteen days."


class Step(NamedTuple):
    date: str
    tools: list[Tool]
    question: str


_FIRST: list[Tool] = [find_order, track_parcel]
_LATER: list[Tool] = [find_order, track_parcel, start_return]
_LAST: list[Tool] = [find_order, start_return]
STEPS = [
    Step("Monday 2 November", _FIRST, "What is in order 1041? Use find_order."),
    Step("Monday 2 November", _FIRST, "Where is order 1041 now? Use track_parcel."),
    Step("Tuesday 3 November", _FIRST, "Has order 1041 moved since? Use track_parcel."),
    Step("Tuesday 3 November", _LATER, "The tyre of order 1041 is the wrong size. Use start_return."),
    Step("Wednesday 4 November", _LATER, "Is the replacement, order 1077, paid? Use find_order."),
    Step("Wednesday 4 November", _LATER, "When will order 1077 arrive? Use track_parcel."),
    Step("Thursday 5 November", _LAST, "What did delivery of order 1077 cost? Use find_order."),
    Step("Thursday 5 November", _LAST, "I don't need order 1077 after all. Use start_return."),
]
DESCRIPTION = (
    f"An agent is asked {len(STEPS)} questions. The date in its prompt changes {len({s.date for s in STEPS}) - 1} "
    "times, one tool is added and one is removed. Prompt caching is on in every run."
)


async def play(ask: Ask, desk: str) -> int:
    """Ask every question, and give the number that were answered."""
    answered = 0
    for step in STEPS:
        try:
            await ask(_PROMPT.format(desk=desk, date=step.date), step.tools, step.question)
        except anthropic.BadRequestError as error:
            if BINDING_ERROR not in str(error):
                raise
        else:
            answered += 1
    return answered
