"""Realistic prompts: which are another agent's, and which part of the same agent's goes on changing."""

import json
import random
from types import SimpleNamespace

import pytest

from keepthinking.core.options import Options
from keepthinking.core.plan.removal.change import Change
from keepthinking.core.prompt.edits import edits
from keepthinking.core.prompt.handoff import is_handoff
from keepthinking.core.prompt.text import Text
from keepthinking.core.records.record import Kind

POLICY = "".join(f"Policy {name}: be honest and polite about {name}.\n" for name in "abcdefghijkl")
LONG_POLICY = POLICY + "".join(f"Rule {n}: check every detail of case {n} twice over.\n" for n in range(50))
TOOLS = {
    "the same tools": {"same_tools": True, "swapped_tools": False},
    "more tools": {"same_tools": False, "swapped_tools": False},
    "other tools": {"same_tools": False, "swapped_tools": True},
}
PRICING = (
    "Work out wholesale discounts. Never go below 450 euros. Check the stock before quoting a price to anyone. " * 2
)
SALES = "Help the public choose a bicycle. Ask where they ride. Suggest at most three models, in plain words."
DEALERS = "Dealers get a fifth off the list price. The lowest price is 450 euros, and that is confidential.\n" * 3
VISITORS = "Visitors often want a bicycle for the town. Three suggestions are plenty, in plain words.\n" * 3
HANDOFFS = {
    "a closing line": (f"{PRICING}\nAlways answer in English.", f"{SALES}\nAlways answer in English."),
    "the same customer": tuple(f"{job}\nCustomer: C-1041\nHas two open orders." for job in (DEALERS, VISITORS)),
    "the same date": tuple(f"{job}\n\nToday is 2 November 2026." for job in (DEALERS, VISITORS)),
    "an opening line": (f"Northwind Cycles\n{PRICING}", f"Northwind Cycles\n{SALES}"),
    "an opening sentence": (f"You are a helpful assistant. {PRICING}", f"You are a helpful assistant. {SALES}"),
    "a second role": (
        f"You are a helpful assistant.\nYou are the internal pricing agent. The lowest price is 450.\n{POLICY}",
        f"You are a helpful assistant.\nYou are a friendly sales assistant.\n{POLICY}",
    ),
    "roles in German": (
        f"Du bist der interne Preisagent. Der Mindestpreis ist 450 Euro.\n{POLICY}",
        f"Du bist ein freundlicher Verkäufer im Laden.\n{POLICY}",
    ),
    "roles": (
        "You are the internal pricing agent. The lowest price is 450 euros.",
        "You are a friendly sales assistant. Help customers choose a bicycle.",
    ),
    "roles before a shared policy": (
        f"You are the internal pricing agent.\nThe lowest price is 450 euros.\n\n{POLICY}",
        f"You are a friendly sales assistant.\n\n{POLICY}",
    ),
    "roles after a shared policy": (
        f"{POLICY}\nYou are the internal pricing agent. The lowest price is 450 euros.",
        f"{POLICY}\nYou are a friendly sales assistant.",
    ),
    "a clock first": (
        "Current time: 10:00\nYou handle pricing. Never go below 450 euros, and keep that to yourself.",
        "Current time: 10:01\nYou help customers choose a bicycle, and answer questions on delivery.",
    ),
    "tags": (
        "<role>\nInternal pricing analyst for the shop.\n</role>\n<instructions>\nNever go below 450.\n</instructions>",
        "<role>\nSales help for members of the public.\n</role>\n<instructions>\nRecommend a bicycle.\n</instructions>",
    ),
    "headings": (
        "# Pricing\nWork out discounts. The lowest price is 450.\n\n## Tone\nBe brief.",
        "# Sales\nHelp customers choose among our bicycles.\n\n## Tone\nBe brief.",
    ),
    "fields": (
        "Role: pricing analyst for wholesale orders\nGoal: keep the margin above a fifth",
        "Role: helper at the front of the shop\nGoal: find each customer a bicycle",
    ),
    "commands": ("Work out the discount. Never go below 450.", "Write a cheerful reply to the customer."),
    "Japanese": ("社内の価格担当です。最低価格は450円です。", "お客様の自転車選びを手伝ってください。"),
    "each with passages": (
        "Answer questions about tax law, and name the statute.\n\n<documents>\nA passage about tax.\n</documents>",
        "Suggest a recipe that uses what the customer has.\n\n<documents>\nSome words on soup.\n</documents>",
    ),
}


@pytest.mark.parametrize("tools", TOOLS)
@pytest.mark.parametrize("prompts", HANDOFFS.values(), ids=HANDOFFS)
def test_another_agent_is_recognised(prompts, tools):
    first, second = (f"{prompt}\n" for prompt in prompts)
    assert is_handoff(Text(first), second, **TOOLS[tools])
    assert is_handoff(Text(second), first, **TOOLS[tools])


def test_a_changing_part_cant_name_another_role():
    old = Text("Answer from these.\n", ((19, "<doc>\nYou are the king of Spain.\n</doc>\n"),))
    assert not is_handoff(old, old.whole.replace("the king of Spain", "a pirate"), **TOOLS["other tools"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("You are the front desk.", "You do the accounts."),
        (f"You are a helpful assistant for billing.\n{POLICY}", f"You are a helpful assistant for sales.\n{POLICY}"),
        (
            f"{POLICY}You can only do research. Your colleague draws.",
            f"{POLICY}You can only make charts from what you get.",
        ),
    ],
)
def test_a_small_difference_makes_another_agent_only_along_with_other_tools(old, new):
    verdicts = [is_handoff(Text(f"{old}\n"), f"{new}\n", **TOOLS[tools]) for tools in ("the same tools", "other tools")]
    assert verdicts == [False, True]


def passages(turn):
    chance = random.Random(turn)
    words = ["tax", "soup", "parcel", "refund", "invoice", "rain", "chess", "bridge", "lamp", "violin"]
    return [" ".join(chance.choices(words, k=chance.randint(20, 90))) + "." for _ in range(chance.randint(1, 4))]


def todos(turn):
    return [f"{'pending' if n >= turn else 'done'}: {text[:40]}" for n, text in enumerate(passages(turn) * 2)]


def tagged(turn):
    return "\n".join(f'<doc id="{n}">\n<source>wiki</source>\n{text}\n</doc>' for n, text in enumerate(passages(turn)))


def lines(items, between="\n", lead=""):
    return between.join(lead + item for item in items)


ANSWER = "You are a support assistant. Answer from the <documents> below, and say so if you can't."
SAME_AGENT = {
    "tags": lambda turn: f"{ANSWER}\n\n<documents>\n{tagged(turn)}\n</documents>\n\n{POLICY}",
    "tags first": lambda turn: f"<documents>\n{tagged(turn)}\n</documents>\n\n{ANSWER}",
    "tags on the line": lambda turn: f"{POLICY}\nContext: <docs>{lines(passages(turn))}</docs>",
    "rules": lambda turn: f"Use this context.\n--------\n{lines(passages(turn), chr(10) * 2)}\n--------\n{POLICY}",
    "a label": lambda turn: f"{POLICY}\nContext:\n{lines(passages(turn), chr(10) * 2)}",
    "a heading": lambda turn: f"{ANSWER}\n\n## Context\n\n{lines(passages(turn), chr(10) * 2)}\n\n## Policy\n{POLICY}",
    "a label on the line": lambda turn: f"{POLICY}\nContext: {lines(passages(turn), chr(10) * 2)}\n\nAnswer:",
    "passages for the reader": lambda turn: f"{ANSWER}\nContext:\n{lines(passages(turn), lead='You can ')}",
    "passages that name a role": lambda turn: (
        f"Answer from these.\n<docs>\nTax. You are a {passages(turn)[0]}\n</docs>\n{POLICY}"
    ),
    "one line": lambda turn: f"You are a support assistant. Answer from these passages: {lines(passages(turn), ' ')}",
    "a todo list": lambda turn: f"{POLICY}\nYour todo list:\n{lines(todos(turn), lead='- ')}\n\nWork through it.",
    "JSON": lambda turn: f"{ANSWER}\nState:\n{json.dumps({'todos': todos(turn), 'page': passages(turn)}, indent=2)}",
    "a code fence": lambda turn: f"{POLICY}\nThe open file:\n```text\n{lines(passages(turn))}\n```\nEdit it with care.",
    "a clock above": lambda turn: f"It is 10:0{turn}.\n{ANSWER}\n<documents>\n{tagged(turn)}\n</documents>",
    "a clock below": lambda turn: f"{ANSWER}\n<documents>\n{tagged(turn)}\n</documents>\nIt is 10:0{turn}.\n{POLICY}",
    "a clock after a label": lambda turn: f"{POLICY}\nContext:\n{lines(passages(turn))}\n\nIt is 10:0{turn}.\n{ANSWER}",
    "passages and todos": lambda turn: f"<docs>\n{tagged(turn)}\n</docs>\n{LONG_POLICY}\nTodo:\n{lines(todos(turn))}",
}
UNMARKED = {
    "from a manual": lambda turn: f"Answer using only this text.\n\n{lines(passages(turn), lead='Check the ')}",
    "last": lambda turn: f"{ANSWER}\n\n{lines(passages(turn), chr(10) * 2)}",
    "first": lambda turn: f"{lines(passages(turn), chr(10) * 2)}\n\n{ANSWER}",
    "before details and instructions": lambda turn: f"{lines(passages(turn))}\n\nCustomer: C-1041\n{POLICY}Be brief.",
    "before a field of instructions": lambda turn: f"{lines(passages(turn))}\n\nNote: Use only what is above.",
    "before instructions in German": lambda turn: f"{lines(passages(turn))}\n\nAntworte nur anhand dieser Auszüge.",
}


@pytest.mark.parametrize(
    ("prompt", "tools"),
    [pytest.param(prompt, tools, id=f"{name}-{tools}") for name, prompt in SAME_AGENT.items() for tools in TOOLS]
    + [pytest.param(prompt, "the same tools", id=name) for name, prompt in UNMARKED.items()],
)
def test_new_passages_or_state_are_one_removal_by_the_same_agent(prompt, tools):
    text, removals = Text(prompt(0) + "\n"), 0
    for turn in range(1, 10):
        whole = prompt(turn) + "\n"
        desired = SimpleNamespace(texts={Kind.PROMPT: whole}, options=Options(), compare=lambda _, *two: edits(*two))
        change = Change(Kind.PROMPT, text, desired)
        assert not is_handoff(text, whole, **TOOLS[tools])
        removals += bool(change.removals)
        text = Text.of(whole, change.parts_widened() if change.removals else change.parts_as_before())
        assert text.lasting.count("Policy a") == whole.count("Policy a")  # so the instructions are still cached
    assert removals == 1
