"""The operations that are timed. Each function gives our trial, then the stock one if there is any.

A size counts the messages of the request, with the prompt.
"""

import io
import itertools
import json
import random
import shutil
import tempfile
import warnings
import weakref
from collections import deque
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.cli import main
from keepthinking.sending.background import JOBS
from keepthinking.timeline import timeline

from . import histories, workload
from .canned import Canned
from .timing import empty_caches, wait
from .workload import TURN, Story

_seeds = (f"new {number}" for number in itertools.count())
_RELOADED = 2_000  # a longer history is read from JSON once, not for each sample
_ROOMY = {"body_limit": 10**9, "window": 10**9}  # or the longest history would be summarised in pieces
_SUMMARY = [{"type": "compaction", "content": workload.prose("summary", 800), "signature": "c2lnbmVk" * 30}]


async def adrain(chunks):
    async for _ in chunks:
        pass


async def _astream(caller, messages):
    await adrain(await caller.astream(messages))


_MODES = {
    "call": lambda caller, messages: caller.call(messages),
    "async": lambda caller, messages: wait(caller.acall(messages)),
    "stream": lambda caller, messages: deque(caller.stream(messages), 0),
    "astream": lambda caller, messages: wait(_astream(caller, messages)),
}


@dataclass
class NextCall:
    """An agent's next call: the stored history has grown by a reply and a message that this process hasn't seen.

    `change` edits the request, and `tools` gives its tools. `summarised` makes the call before it compact.
    A `cold` worker has only answered another user's first question.
    """

    framework: object
    size: int
    story: Story = Story()
    mode: str = "call"
    build: object = histories.by_core
    change: object = None
    tools: object = None
    compaction: Compaction | None = None
    summarised: bool = False
    compacts: bool = False
    cold: bool = False

    def trials(self):
        self._stored = self.build(self.framework, self.story, self.size - 3)
        self._loaded = histories.loaded(self.framework, self._stored) if self.size > _RELOADED else None
        self._api = api = Canned()
        ours, stock = self.framework.ours(api), self.framework.stock(api)
        compacting = self.framework.ours(api, compaction=self.compaction, capabilities=self.compaction and _ROOMY)
        return [
            partial(self._prepare, compacting if self.summarised else ours, compacting, ours=True),
            partial(self._prepare, stock, stock, ours=False),
        ]

    def _prepare(self, earlier_model, model, *, ours):
        framework, story, api = self.framework, self.story, self._api
        JOBS.clear()  # or an earlier sample's summary would be used
        messages = list(self._loaded or histories.loaded(framework, self._stored))
        if ours and self.summarised:
            api.queue(_SUMMARY)
        api.queue(story.reply(len(messages), next(_seeds)))
        shown = messages[:1] if self._loaded and not ours else messages  # stock keeps nothing between calls
        reply = framework.Caller(earlier_model, framework.TOOLS).call(histories.request(framework, story, shown))
        if ours and not self.summarised:
            histories.check_all_kept(framework, reply, messages)
        messages.append(reply)
        messages.append(histories.following(framework, story, messages, next(_seeds)))
        messages[-2:] = histories.loaded(framework, histories.saved(framework, messages[-2:]))

        request = histories.request(framework, story, messages)
        if self.change:
            self.change(request)
        if ours and self.compacts:
            api.queue(_SUMMARY)
        caller = framework.Caller(model, self.tools() if self.tools else framework.TOOLS)
        if ours and self.cold:
            empty_caches()
            api.queue(story.reply(1, next(_seeds)))
            caller.call([request[0], framework.user(workload.question(next(_seeds)))])
        api.queue(story.reply(len(messages), next(_seeds)), stream="stream" in self.mode)

        def action():
            _MODES[self.mode](caller, request)
            if api.queued:
                raise AssertionError("The call made fewer requests than it should.")

        return action


def call(framework, size, **options):
    return NextCall(framework, size, **options).trials()


def clock(framework, size):
    """The time changes at each turn, and on the timed call."""
    story = Story(clock=TURN)

    def tick(request):
        request[0] = framework.system(workload.with_clock(size + random.randrange(100_000)))

    return call(framework, size, story=story, change=tick)


def scattered_edits(framework, lines, *, table=False):
    """One line in fifty of the prompt is rewritten. A `table` has only 150 different lines."""
    rows = [workload.prose(f"row {random.Random(n).randrange(150) if table else n}", 18) for n in range(lines)]
    rows = [row.replace("\n", " ") for row in rows]

    def edit(request):
        seed, edited = next(_seeds), list(rows)
        for at in random.Random(seed).sample(range(lines), max(lines // 50, 1)):
            edited[at] = workload.prose(f"{seed} {at}", 15)
        request[0] = framework.system("\n".join(edited))

    made = call(framework, 10, story=Story(prompt="\n".join(rows)), change=edit)
    return [partial(_expecting_loss, trial) for trial in made]


def other_tools(framework, size):
    return call(framework, size, tools=lambda: random.Random(next(_seeds)).sample(framework.TOOLS, 8))


def edited_message(framework, size):
    def edit(request):
        request[1 + size // 2 // TURN * TURN] = framework.user(workload.question(next(_seeds)))

    return [partial(_expecting_loss, trial) for trial in call(framework, size, change=edit)]


def _expecting_loss(trial):
    action = trial()

    def quietly():
        with warnings.catch_warnings(action="ignore", category=ThinkingLostWarning):
            action()

    return quietly


def compacting(framework, size):
    """Two requests: the summary, and the reply."""
    return call(framework, size, compaction=Compaction(("messages", size - 3), ("messages", 2)), compacts=True)


def after_summary(framework, size):
    return call(framework, size, compaction=Compaction(("messages", size - 3), ("messages", 2)), summarised=True)


def under_trigger(framework, size):
    return call(framework, size, compaction=Compaction(("messages", 2 * size), background=True))


def agent_turn(framework, size):
    """A whole turn of three model calls, with `create_agent`, or `FunctionAgent` and a memory."""
    story, api = Story(), Canned()
    stored = histories.by_core(framework, story, size // TURN * TURN)

    def trial(model):
        agent = framework.Agent(model, histories.loaded(framework, stored))
        for index in range(1, TURN, 2):
            api.queue(story.reply(index, next(_seeds)))
        return partial(agent.ask, workload.question(next(_seeds)))

    return [partial(trial, model) for model in (framework.ours(api), framework.stock(api))]


def _messages(framework, size):
    return histories.loaded(framework, histories.by_core(framework, Story(), size - 3))


def _memories(framework, size):
    messages = _messages(framework, size)
    return messages, [framework.memory_of(messages, compacting=compacting) for compacting in (True, False)]


def memory_read(framework, size):
    return [lambda memory=memory: lambda: wait(memory.aget()) for memory in _memories(framework, size)[1]]


def memory_write(framework, size):
    """A reply and the message after it. The two oldest rows go beforehand, to keep the size."""
    messages, memories = _memories(framework, size)

    def trial(memory):
        wait(memory.sql_store.delete_oldest_messages(memory.session_id, 2))
        return lambda: wait(memory.aput_messages(messages[-2:]))

    return [partial(trial, memory) for memory in memories]


def forget(framework, size):
    messages = _messages(framework, size)
    return [lambda: partial(framework.adapter.forget, messages)]


def show_timeline(framework, size):
    messages = _messages(framework, size)
    return [lambda: lambda: str(timeline(messages))]


def explain(framework, size):
    """A log of the conversation's last three requests. The last has another prompt, which is the break to find."""
    messages, model = _messages(framework, size), framework.ours(Canned())
    requests = [histories.request(framework, Story(), messages[: len(messages) - less]) for less in (4, 2, 0)]
    bodies = [model.to_batch_item(request, tools=framework.TOOLS).params for request in requests]
    bodies[-1]["system"] = workload.with_clock(0)
    log = Path(tempfile.mkdtemp(), "log")
    log.write_text("\n".join(map(json.dumps, bodies)))

    def action():
        with redirect_stdout(io.StringIO()):
            if main(["explain", str(log)]) != 1:
                raise AssertionError("explain found no break.")

    weakref.finalize(action, shutil.rmtree, log.parent)
    return [lambda: action]
