"""The six promises under random use. `KEEPTHINKING_STEPS` and `KEEPTHINKING_SEED` make it longer or different."""

import os
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from keepthinking.core import call, seal
from keepthinking.core.compaction import runner
from keepthinking.core.history import read, thinking
from keepthinking.core.plan import difference, planner, system_messages
from keepthinking.core.report import Cause
from keepthinking.sending import secrets
from tests.promises.machine import Application

pytestmark = pytest.mark.skip(reason="being rewritten for the new default")

STEPS = int(os.environ.get("KEEPTHINKING_STEPS", "4000"))
SEED = int(os.environ.get("KEEPTHINKING_SEED", "0"))


def run(number, examples, phases):
    quiet = {
        "database": None,
        "deadline": None,
        "suppress_health_check": list(HealthCheck),
        "report_multiple_bugs": False,
    }
    machine = seed(number)(type("Machine", (Application,), {"events": Counter()}))
    run_state_machine_as_test(
        machine, settings=settings(max_examples=examples, stateful_step_count=40, phases=phases, **quiet)
    )
    return machine.events


def test_the_promises_hold():
    events, rounds = Counter(), 0
    while events["step"] < STEPS:
        events += run(SEED + rounds, 40, [Phase.generate, Phase.shrink])
        rounds += 1
    print("Covered:", dict(events))
    kinds = ["prompt", "tool_added", "tool_removed", "system_message", "withdrawal", "recovery"]
    kinds += ["thinking kept after an edit", "thinking kept after a summary"]
    assert [kind for kind in kinds if events[kind] < 5] == []


def never_freeze(patch):
    patch.setattr(planner, "_continued", lambda *_, **__: None)


def never_announce(patch):
    patch.setattr(difference, "appended_to", lambda before: before)


def trust_every_summary(patch):
    def trusting(self, summary):
        if summary and self.first <= summary.cut <= self.position:
            self.summary = summary

    patch.setattr(read._Reader, "_take_summary", trusting)


def say_nothing(patch):
    patch.setattr(thinking, "_count", lambda *_: None)


def ignore_secret_and_scope(patch):
    sealer = seal.Sealer(("one secret for everybody",), "")
    patch.setattr(secrets, "_sealer", lambda *_: sealer)


def append_from_the_start(patch):
    fresh = planner._fresh
    patch.setattr(planner, "_fresh", lambda want, *rest: fresh(replace(want, system=None, fits_in_base=False), *rest))


def restart_at_each_change(patch):
    patch.setattr(planner, "_continued", lambda *_, **__: Cause.TOOL_STEP_CHANGES)


def drop_everything_after_an_edit(patch):
    def overreact(history):
        found = thinking.predict(history)
        return found.without_bound(Cause.HISTORY_EDITED) if found.losses else found

    patch.setattr(call, "predict", overreact)


def drop_the_kept_turns_thinking(patch):
    with_outcome = runner._with_outcome

    def overreact(*arguments):
        made = with_outcome(*arguments)
        return replace(made, thinking=made.thinking.without_bound(Cause.HISTORY_TRIMMED))

    patch.setattr(runner, "_with_outcome", overreact)


def never_withdraw(patch):
    patch.setattr(system_messages, "WITHDRAWAL", "")


SABOTAGES = [
    (1, never_freeze),
    (2, never_announce),
    (2, never_withdraw),
    (3, trust_every_summary),
    (4, say_nothing),
    (4, restart_at_each_change),
    (4, drop_everything_after_an_edit),
    (4, drop_the_kept_turns_thinking),
    (5, ignore_secret_and_scope),
    (6, append_from_the_start),
]


@pytest.mark.parametrize(("promise", "sabotage"), SABOTAGES)
def test_a_broken_promise_is_caught(promise, sabotage, monkeypatch):
    sabotage(monkeypatch)
    monkeypatch.setattr(Application, "only", promise)
    with pytest.raises(AssertionError, match=f"promise {promise}"):
        run(SEED, 2_000, [Phase.generate])
