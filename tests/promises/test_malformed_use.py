"""A random application that stores malformed histories, and a Claude that stops for every reason.

Whatever came before, the next well-formed question is answered. `KEEPTHINKING_EXAMPLES` and `KEEPTHINKING_SEED` make
the run longer or different.
"""

import json
import os
import re
import warnings
from collections import Counter
from itertools import count
from typing import get_args

from anthropic.types.beta import BetaStopReason
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.testing import FakeClaude, Reply, call, redacted_thinking, text, thinking
from tests.chats import CHATS, MODES, RULES, tool
from tests.histories.kit import on_wire, returned
from tests.histories.test_content import FAULTS, LANGCHAIN_ONLY
from tests.promises.test_random_use import QUIET

STOPS = [*get_args(BetaStopReason), "a_new_reason"]
WAIT = {"type": "wait_20261101", "name": "wait"}
SHAPES = ["text", "thinking", "redacted", "call", "odd call", "unknown", "search", "open search", "blank"]
CONTENT = re.compile(r"WORD\d{5}")
place = st.integers(0, 200)


class CarelessApplication(RuleBasedStateMachine):
    events: Counter

    @initialize(
        kind=st.sampled_from(CHATS),
        platform=st.sampled_from(["api", "api", "vertex", "bedrock"]),
        model=st.sampled_from(["claude-opus-5-6"] * 3 + ["claude-sonnet-5-5", "claude-opus-5"]),
        policy=st.sampled_from([None, None, Compaction(("messages", 12), keep=("messages", 4))]),
    )
    def begin(self, kind, platform, model, policy):
        self.api, self.numbers = FakeClaude(self.answer, platform=platform), count()
        tools = [tool("a"), tool("files.read"), WAIT]
        self.chat = kind(self.api, prompt=RULES[:200], tools=tools, model=model, compaction=policy)

    def word(self):
        return f"WORD{next(self.numbers):05}"

    def answer(self, seen):
        return "A summary." if "Summarise the conversation" in seen.question else self.reply

    def blocks(self, shape):
        search = {"type": "server_tool_use", "id": f"srvtoolu_{next(self.numbers)}", "name": "web_search", "input": {}}
        return {
            "text": [text(self.word())],
            "thinking": [thinking()],
            "redacted": [redacted_thinking()],
            "call": [call("a", query=self.word())],
            "odd call": [call("Files.Read"), call("files.read")],
            "unknown": [{"type": "hologram", "frames": [self.word()]}],
            "search": [search, {"type": "web_search_tool_result", "tool_use_id": search["id"], "content": []}],
            "open search": [search],
            "blank": [text("\n")],
        }[shape]

    def ask(self, reply, mode="call"):
        chat, api, self.reply, self.chat.mode = self.chat, self.api, reply, mode
        chat.messages.append(chat.user(self.word()))
        stored = repr(chat.dump())
        api.requests.clear()
        with warnings.catch_warnings(action="ignore", category=ThinkingLostWarning):
            report = chat.step()
        assert repr(chat.dump()[:-1]) == stored, "the application's messages were changed"
        if not chat.options["compaction"]:
            assert set(CONTENT.findall(stored)) <= set(CONTENT.findall(api.last.text)), "content was lost"
        # No summary can part the images of one result, so that fails once before some are left out.
        assert not report.compaction_error or any("Too much media" in seen.error for seen in api.failed)
        assert not any(seen.thinking_stale for seen in api.requests)
        self.events.update(notice.split(":")[1] for notice in report.notices if notice.startswith("repaired"))
        return report

    @rule(
        shapes=st.lists(st.sampled_from(SHAPES), max_size=4),
        stop=st.sampled_from(["tool_use"] * 3 + STOPS),
        mode=st.sampled_from(MODES),
        results=st.sampled_from(["all", "all", "none", "first", "twice", "running"]),
    )
    def turn(self, shapes, stop, mode, results):
        self.ask(Reply([block for shape in shapes for block in self.blocks(shape)], stop), mode)
        self.events[stop] += 1
        chat, calls = self.chat, self.chat.calls(self.chat.messages[-1])
        assert stop == "tool_use" or not {name for _, name in calls} & {"a", "files.read"}, "an unfinished call can run"
        for call_id, _ in {"none": [], "first": calls[:1], "twice": calls * 2}.get(results, calls):
            status = "running" if results == "running" else None
            chat.messages.append(returned(chat, call_id, text(self.word()), status=status))

    @rule()
    def two_plain_questions(self):
        """Once a history has been sent, it is sent the same way again."""
        self.ask("So.")
        before = self.api.last
        report = self.ask("So.")
        assert (self.api.failed, report.losses) == ([], ()) or report.compacted
        if not report.compacted:
            assert self.api.last.thinking_kept == before.thinking_kept + 1
            assert self.api.last.passages[: len(before.passages)] == before.passages
            self.events["thinking kept"] += before.thinking_kept

    @rule()
    def adjacent_calls(self):
        chat, ids = self.chat, [self.word().lower() for _ in range(2)]
        chat.messages += [chat.calling(id_, "a") for id_ in ids] + [chat.result(id_, f"Ran {id_}.") for id_ in ids]
        self.ask("So.")
        ours = [block["content"] for block in on_wire(self.api.last, "tool_result") if block["tool_use_id"] in ids]
        assert ours == [f"Ran {id_}." for id_ in ids] or (chat.options["compaction"] and not ours)

    @rule(number=place)
    def late_result(self, number):
        if calls := [call_id for message in self.chat.messages for call_id, _ in self.chat.calls(message)]:
            self.chat.messages.append(self.chat.result(calls[number % len(calls)] or "c", self.word()))

    @rule(
        fault=st.sampled_from(sorted({*FAULTS, *LANGCHAIN_ONLY} - {"a photo of 6 MB"})), number=place, end=st.booleans()
    )
    def store_a_fault(self, fault, number, end):
        if fault in FAULTS or self.chat.name == "langchain":
            at = len(self.chat.messages) if end else number % (len(self.chat.messages) + 1)
            self.chat.messages[at:at] = (FAULTS | LANGCHAIN_ONLY)[fault][0](self.chat)

    @rule(number=place, how=st.sampled_from(["delete", "repeat", "swap", "trim", "lose record"]))
    def disturb(self, number, how):
        if not (messages := self.chat.messages):
            return
        at = number % len(messages)
        if how == "lose record":
            self.chat.set_stored(at, None)
        elif how == "trim":
            del messages[:at]
        else:
            pair = messages[at : at + 2]
            messages[at : at + 2] = {"delete": pair[1:], "repeat": [pair[0], *pair], "swap": pair[::-1]}[how]

    @rule(names=st.sets(st.sampled_from(["a", "files.read", "wait"])))
    def change_prompt_and_tools(self, names):
        self.chat.prompt += f"\nRule {next(self.numbers)} is new."
        self.chat.tools = [WAIT if name == "wait" else tool(name) for name in sorted(names)]

    def teardown(self):
        if hasattr(self, "chat"):
            self.two_plain_questions()


def test_the_next_question_is_always_answered():
    """Hypothesis also draws from the source's constants, so a change may need more rounds to meet all kinds."""
    events, first = Counter(), int(os.environ.get("KEEPTHINKING_SEED", "0"))
    examples, phases = int(os.environ.get("KEEPTHINKING_EXAMPLES", "150")), [Phase.generate, Phase.shrink]
    kinds = {*STOPS, "missing_call", "missing_result", "unfinished_thinking", "left_out", "sent_as_text"}
    for number in range(first, first + 5):
        machine = seed(number)(type("Machine", (CarelessApplication,), {"events": events}))
        run_state_machine_as_test(
            machine, settings=settings(max_examples=examples, stateful_step_count=20, phases=phases, **QUIET)
        )
        if not (unmet := [kind for kind in [*kinds, "thinking kept"] if not events[kind]]):
            break
    print("Covered:", json.dumps(events, sort_keys=True))
    assert unmet == []
