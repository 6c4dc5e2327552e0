"""The wait that a slow summariser adds to a conversation, blocking and in the background."""

import time

from keepthinking.testing import FakeClaude, Fault
from tests.waits import await_jobs

from . import workload
from .figures import Figure, Target
from .frameworks import FRAMEWORKS
from .timing import own_garbage_only, wait

_TRIGGER, _NEVER = 4_000, 1_000_000


class _Conversation:
    def __init__(self, framework, mode, trigger, delay):
        answer = workload.prose(0, 60)
        self._api = FakeClaude(compaction_delay=delay, thinking_text="Let me think.", rule=lambda seen: answer)
        self._slow = FakeClaude(rule=lambda seen: Fault(delay=delay))
        if mode == "stock":
            model = framework.stock(self._api, dropping=True)
            summaries = framework.summarising(trigger, framework.stock(self._slow))
        else:
            model, summaries = framework.ours(self._api), framework.compacting(trigger, background=mode == "background")
        self.agent = framework.Agent(model, summaries=summaries)
        self.agent.set(workload.prose("prompt", 100), framework.TOOLS[:1])

    def wait_for(self, question):
        with own_garbage_only():
            start = time.perf_counter()
            self.agent.ask(question)
            return time.perf_counter() - start

    def summaries(self):
        """One of ours counts once a request has opened with it."""
        if self._api.failed:
            raise AssertionError(f"Requests failed: {self._api.failed}")
        openings = [seen.body["messages"][0]["content"][0] for seen in self._api.requests if seen.kind == "message"]
        used = {block["signature"] for block in openings if isinstance(block, dict) and block["type"] == "compaction"}
        return len(used) + len(self._slow.requests)


def _added_wait(framework, mode, turns, delay, pause):
    """The seconds for each summary, and their number. A control takes each turn too, so both meet the same load."""
    control, measured = (_Conversation(framework, mode, trigger, delay) for trigger in (_NEVER, _TRIGGER))
    added = 0.0
    for turn in range(turns):
        question = workload.prose(turn, 500)
        added -= control.wait_for(question)
        added += measured.wait_for(question)
        if pause:
            measured.agent.pause(pause)
        else:  # nothing is being measured, so the result mustn't depend on the machine's speed
            wait(await_jobs())
    if not (summaries := measured.summaries()):
        raise AssertionError(f"{framework.NAME} used no {mode} summary.")
    return added / summaries, summaries


def run(tiny):
    modes, quick = ("background", "blocking", "stock"), (14, 0, 0)
    for framework in FRAMEWORKS:
        added = {mode: _added_wait(framework, mode, *quick) for mode in modes}  # so that no turn pays for imports
        if not tiny:
            added = {mode: _added_wait(framework, mode, 18, 0.5, 0.125) for mode in modes}
        cells = {mode.capitalize(): f"{seconds * 1e3:,.0f} ms ({count})" for mode, (seconds, count) in added.items()}
        score = added["background"][0] / added["blocking"][0]
        cells["Background / blocking"] = f"{score:.3f}"
        yield Figure(framework.NAME, "Wait added per summary", cells, score, Target("< 0.1", high=0.1))
