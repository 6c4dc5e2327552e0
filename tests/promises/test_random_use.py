"""The six promises under random use. `KEEPTHINKING_STEPS` and `KEEPTHINKING_SEED` make it longer or different."""

import os
from collections import Counter
from functools import partialmethod
from inspect import unwrap

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import RULE_MARKER, run_state_machine_as_test

from tests.promises.machine import Application
from tests.promises.pruning import Pruner
from tests.promises.sabotages import SABOTAGES

STEPS = int(os.environ.get("KEEPTHINKING_STEPS", "4000"))
SEED = int(os.environ.get("KEEPTHINKING_SEED", "0"))
# Every other round leaves the history alone, or few conversations would get far with their thinking.
GROWING = {
    "turn", "tool_loop", "change_prompt", "rewrite_prompt", "hand_over", "change_memory", "change_tools",
    "add_system_message", "remove_system_message", "set_reminder", "set_effort", "set_compaction", "save_and_restart",
}  # fmt: skip
KEPT_WITH = [
    "an edit", "a summary", "a removal", "a handoff", "a pause", "pruning", "a changing part", "a reminder", "memory",
]  # fmt: skip
QUIET = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck), "report_multiple_bugs": False}


def application(rules=None):
    """A rule that is replaced by a method without its decorator is no longer drawn."""
    others = [
        name for name, item in vars(Application).items() if hasattr(item, RULE_MARKER) and rules and name not in rules
    ]
    plain = {name: partialmethod(unwrap(getattr(Application, name))) for name in others}
    return type("Machine", (Application,), {"events": Counter(), "pruner": Pruner(), **plain})


def run(number, examples, phases, rules=None):
    machine = seed(number)(application(rules))
    run_state_machine_as_test(
        machine, settings=settings(max_examples=examples, stateful_step_count=40, phases=phases, **QUIET)
    )
    return machine.events


def seldom_met(events):
    kinds = ["prompt", "data", "tool_added", "tool_removed", "system_message", "effort", "handoff"]
    kinds += ["text_removed", "change_waiting", "recovery", "pruning"]
    return [kind for kind in [*kinds, *(f"thinking kept with {name}" for name in KEPT_WITH)] if events[kind] < 3]


def test_the_promises_hold():
    events, rounds = Counter(), 0
    while events["step"] < STEPS * (3 if seldom_met(events) else 1):
        events += run(SEED + rounds, 40, [Phase.generate, Phase.shrink], GROWING if rounds % 2 else None)
        rounds += 1
    print("Covered:", dict(events))
    assert seldom_met(events) == []


@pytest.mark.parametrize(("promise", "sabotage", "rules"), SABOTAGES)
def test_a_broken_promise_is_caught(promise, sabotage, rules, monkeypatch):
    sabotage(monkeypatch)
    monkeypatch.setattr(Application, "only", promise)
    rounds = (run(SEED + number, 20, [Phase.generate], rules) for number in range(100))
    with pytest.raises(AssertionError, match=f"promise {promise}"):
        list(rounds)
