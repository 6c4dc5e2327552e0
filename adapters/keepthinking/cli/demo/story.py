"""The demo's traffic: an hour at a shop's support desk. Times are in minutes."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

import anthropic

from ...core.api.errors import BINDING_ERROR
from ...sending import endpoints
from ...testing import FakeClaude
from .desk import MCP_TOOLS, PROMPT, TOOLS

Ask = Callable[[str, str, list[str], str], Awaitable[object]]
"""Runs one turn of an agent, given the customer, the prompt, the names of the tools and the question."""

CUSTOMERS = {"Ada": 0, "Ben": 8, "Chloe": 21}  # and when each arrives
_START = datetime(2026, 11, 2, 23, 30)  # so that the date changes too
_MCP_CONNECTED = range(12, 40)
_QUESTIONS = {
    0: "What is in order {}? Use find_order.",
    2: "Has order {} been paid? Use find_payment.",
    14: "Where is order {} now? Use find_parcel.",
    15: "The tyre in order {} is the wrong size. Use create_return.",
    18: "Please send the next size up for order {}. Use update_order.",
    35: "Do I owe anything more on order {}? Use find_invoice.",
}
STEPS = sorted(
    (arrival + delay, customer, question.format(1041 + arrival))
    for customer, arrival in CUSTOMERS.items()
    for delay, question in _QUESTIONS.items()
)
DESCRIPTION = f"""An agent with {len(TOOLS)} tools and a prompt of {len(PROMPT.split()):,} words serves \
{len(CUSTOMERS)} customers.
The date and time in its prompt change, and {len(MCP_TOOLS)} more tools come and go with
a simulated MCP server."""


async def play(ask: Ask, fake: FakeClaude | None) -> int:
    """Ask every question, and give the number that failed over their thinking. Only a fake's time can be moved on."""
    failed = now = 0
    for minute, customer, question in STEPS:
        if fake:
            fake.advance(60 * (minute - now))
            endpoints.skip(60 * (minute - now))
        now = minute
        prompt = f"{PROMPT}\nThe customer is {customer}.\nIt is {_START + timedelta(minutes=now):%A %d %B %Y, %H:%M}."
        try:
            await ask(customer, prompt, TOOLS + MCP_TOOLS * (now in _MCP_CONNECTED), question)
        except anthropic.BadRequestError as error:
            if BINDING_ERROR not in str(error):
                raise
            failed += 1
    return failed
