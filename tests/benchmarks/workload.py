"""The agent that every benchmark runs: its prompt, tools and messages. The same seed gives the same text."""

import base64
import random
from dataclasses import dataclass
from typing import Literal

from pydantic import Field, create_model

MODEL = "claude-opus-5-6"
SECRET = "a-secret-for-the-benchmarks-0123456789"
TURN = 6
"""Messages in a turn: the question, two tool calls with their results, and the answer."""
CHARACTERS = 4  # in a token, as the fake counts

_WORDS = (  # noqa: SIM905
    "the a of to and in for with order customer invoice refund parcel warehouse supplier account policy delivery "
    'price stock region café naïve €40 12.5 2031 "urgent" check confirm report late open closed before after never'
).split()
_VERBS, _THINGS = ("find", "list", "update", "cancel"), ("orders", "invoices", "parcels", "accounts", "tickets")
TOOL_NAMES = [f"{verb}_{thing}" for verb in _VERBS for thing in _THINGS]


def prose(seed, tokens):
    """Lines of 14 words."""
    words = random.Random(str(seed)).choices(_WORDS, k=tokens + 14)
    lines = (" ".join(words[at : at + 14]) + "." for at in range(0, len(words), 14))
    return "\n".join(lines)[: tokens * CHARACTERS - 1] + "."


PROMPT = prose("prompt", 1_200)


def with_clock(tick, prompt=PROMPT):
    return f"{prompt}\nThe time is {9 + tick // 60:02}:{tick % 60:02}."


def description(name):
    return prose(name, 25)


def schema(name):
    return create_model(
        name,
        query=(str, Field(description="What to look for.")),
        status=(Literal["open", "closed", "any"], Field("any", description="Only those in this state.")),
        limit=(int, Field(10, description="The most to return.")),
    )


def run_tool(query, status="any", limit=10):
    return prose(query, 500)


def question(seed):
    return prose(f"question {seed}", 30)


def action(index, seed, names=TOOL_NAMES):
    """What Claude says as message `index` of the conversation, after its thinking."""
    if index % TURN == TURN - 1:
        return {"type": "text", "text": prose(f"answer {seed}", 60)}
    name = random.Random(str(seed)).choice(names)
    return {
        "type": "tool_use",
        "id": f"toolu_{noise(seed, 15).hex()[:24]}",
        "name": name,
        "input": {"query": str(seed)},
    }


def noise(seed, size):
    return random.Random(f"noise {seed}").randbytes(size)


@dataclass(frozen=True)
class Story:
    """`clock` changes the prompt every so many messages. With `images`, every fifth question has one of 150 KB."""

    prompt: str = PROMPT
    clock: int | None = None
    images: bool = False
    thinking_tokens: int = 300

    def prompt_at(self, index):
        return with_clock(index // self.clock, self.prompt) if self.clock else self.prompt

    def image_at(self, index):
        shown = self.images and index % (5 * TURN) == 0
        return base64.b64encode(b"\x89PNG\r\n\x1a\n" + noise(index, 150_000)).decode() if shown else None

    def reply(self, index, seed):
        thought = prose(f"thought {seed}", self.thinking_tokens) if self.thinking_tokens else ""
        signature = base64.b64encode(noise(f"signature {seed}", 180)).decode()
        return [{"type": "thinking", "thinking": thought, "signature": signature}, action(index, seed)]
