"""The demo agent's prompt and tools. They are filled in from templates, to reach the size of a real agent's."""

from secrets import token_hex
from typing import Any

from pydantic import BaseModel, Field

_ACTIONS = ("find", "create", "update", "cancel")
_RULE = """## When to {0} a customer's {1}
Check that the {1} belongs to this customer, and use {0}_{1} once. Never guess a date, a price or a stock level.
If the {1} is over thirty days old or worth more than 500, say that a colleague will confirm it on the next working day.
If the tool fails, apologise and offer a call back. Never ask for a card number or a password to {0} anything.
Answer in two sentences at most, in plain words, and give the number of the order that the {1} belongs to."""

SECRET: Any = token_hex()
TOOLS = [f"{action}_{record}" for record in ("order", "parcel", "payment", "invoice", "return") for action in _ACTIONS]
MCP_TOOLS = [f"{action}_{record}" for record in ("reservation", "repair") for action in _ACTIONS]
PROMPT = "\n\n".join(["You work at a bicycle shop's support desk.", *(_RULE.format(*t.split("_")) for t in TOOLS)])


class Arguments(BaseModel):
    order: int = Field(description="The order's number, as printed at the top of the confirmation email")
    note: str = Field("", description="What the customer asked for, in a sentence, for the shop's records")


def descriptions() -> dict[str, str]:
    """By the tool's name. They differ each time, which keeps one run from reading another's cache."""
    rest = f"for a customer of desk {token_hex(4)}. It gives the order's history."
    return {tool: f"Use this to {tool.replace('_', ' the ')} {rest}" for tool in TOOLS + MCP_TOOLS}


def result(order: int, note: str = "") -> str:
    return "\n".join(f"Order {order}, entry {n}: one touring tyre at 64.50, paid by card." for n in range(15))
