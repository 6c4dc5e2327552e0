"""A random application. After each call it checks the six promises against what the fake saw."""

import json
import re
import warnings
from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.core.policy import MemoryPolicy
from keepthinking.testing import FakeClaude, Reply, call, redacted_thinking, text, thinking
from tests.chats import CHATS, MODEL, MODES, RULES, SECRET, LangChainChat, tool
from tests.reader import prompt_in_force

BOUND = [MODEL, "claude-fable-5-2", "claude-opus-5-5", "claude-sonnet-5-5"]
UNBOUND = ["claude-opus-5", "claude-sonnet-5", "claude-haiku-4-5"]
POLICIES = [
    None,
    Compaction(("messages", 6), keep=("messages", 2)),
    Compaction(("messages", 9), keep=0),
    Compaction(2_500),
    MemoryPolicy(("messages", 7), keep=("messages", 3), prune=True),
]
CONTENT = re.compile(r"WORD\d{5}")  # the fake's summaries quote such words
OPERATOR = re.compile(r"order-[a-j]+\.")
place = st.integers(0, 200)


class Application(RuleBasedStateMachine):
    events: Counter  # what the run has covered
    only = None  # check this promise alone

    def holds(self, promise, condition, otherwise):
        assert condition or self.only not in (None, promise), f"promise {promise}: {otherwise}"

    @initialize(kind=st.sampled_from(CHATS), platform=st.sampled_from(["api", "api", "api", "vertex", "bedrock"]))
    def begin(self, kind, platform):
        self.api = FakeClaude(self.answer, platform=platform, enforce=False)
        self.count = 0
        self.chat = kind(self.api, prompt=RULES[:600] + self.order())
        self.secrets = [SECRET]
        self.previous = None  # the last request, if the history has only grown since
        self.unpredictable = False  # records have been lost, so the API may have to judge
        self.barred = set()  # operator text that must not be sent again
        self.forks = []
        self.alive = set()  # the signatures that were valid after the last call
        self.excused = set()  # those that a change to the history since then may have cost
        self.notes = set()  # every system message of its own that the application has had
        self.step_changes = 0  # consecutive tool steps with a new prompt
        self.last_prompt = self.chat.prompt
        self.idle = 0

    def word(self):
        self.count += 1
        return f"WORD{self.count:05}"

    def order(self):
        self.count += 1
        return "order-" + "".join("abcdefghij"[int(digit)] for digit in str(self.count)) + "."

    def answer(self, seen):
        if "Summarise the conversation" in seen.question:  # a summary by an ordinary call
            return " ".join(["Summary:", *CONTENT.findall(seen.text)])
        calls = [call(name, query=self.word()) for name in list(seen.tools)[: self.tool_calls]]
        thinks = seen.model != "claude-haiku-4-5"
        return {
            "plain": [text(self.word()), *calls],
            "no thinking": Reply([text(self.word()), *calls], think=False),
            "interleaved": [thinking(), redacted_thinking(), text(self.word()), thinking(), text("So."), *calls],
        }[self.shape if thinks else "plain"]

    def changed(self):
        self.events["step"] += 1
        self.idle += 1

    def disturbed(self, index):
        """The history is about to change at `index`, which may cost the thinking from there on."""
        self.changed()
        if index is not None:
            self.previous = None
            self.excused |= signatures(self.chat.dump()[index:])

    @invariant()
    def ask_after_a_step(self):
        """Now and then two changes meet before the next call."""
        if self.idle > (self.count % 4 == 0):
            self.converse(MODES[self.count % 3], ["plain"], 0, False, False)

    def indexes(self, *roles):
        return [index for index, message in enumerate(self.chat.messages) if self.chat.role(message) in roles]

    def pick(self, number, *roles):
        found = self.indexes(*roles)
        return found[number % len(found)] if found else None

    def operator_text_on_the_wire(self):
        return set(OPERATOR.findall(json.dumps([request.body for request in self.api.requests[-1:]])))

    @rule(
        mode=st.sampled_from(MODES),
        shapes=st.lists(st.sampled_from(["plain", "plain", "no thinking", "interleaved"]), min_size=1, max_size=3),
        parallel=st.integers(1, 2),
        clock=st.booleans(),
        restart=st.sampled_from([False] * 7 + [True]),
    )
    def turn(self, mode, shapes, parallel, clock, restart):
        self.changed()
        self.converse(mode, shapes, parallel, clock, restart)

    def converse(self, mode, shapes, parallel, clock, restart):
        """A question and its tool loop."""
        self.idle = 0
        chat = self.chat
        chat.mode = mode
        chat.messages.append(chat.user(self.word()))
        for step, self.shape in enumerate(shapes):
            self.tool_calls = parallel if step < len(shapes) - 1 else 0
            if clock:
                chat.prompt = re.sub(r"\nclock .*", "", chat.prompt or "") + f"\nclock {self.order()}"
            self.call(restart)
            if not (calls := chat.calls(chat.messages[-1])):
                break
            chat.messages += [chat.result(call_id, self.word()) for call_id, _ in calls]

    @rule()
    def tool_loop(self):
        self.turn("call", ["plain"] * 3, 1, False, False)

    @rule(line=place, how=st.sampled_from(["insert", "replace", "delete", "handoff", "none"]))
    def change_prompt(self, line, how):
        self.changed()
        lines = (self.chat.prompt or "").splitlines()
        at = line % (len(lines) + 1)
        lines[at : at + (how != "insert")] = [] if how == "delete" else [self.order()]
        self.chat.prompt = {"handoff": f"Another agent. {self.order()}", "none": None}.get(how, "\n".join(lines))

    @rule(tools=st.dictionaries(st.sampled_from("abcd"), st.sampled_from(["One.", "One.", "Two."])))
    def change_tools(self, tools):
        self.changed()
        self.chat.tools = [tool(name, description) for name, description in tools.items()]

    @precondition(lambda self: self.chat.messages)
    @rule()
    def add_system_message(self):
        self.changed()
        self.notes.add(note := f"Note: {self.word().lower()}")
        self.chat.messages.append(self.chat.system(note))

    @rule(number=place)
    def remove_system_message(self, number):
        self.changed()
        if (index := self.pick(number, "system")) is not None:
            del self.chat.messages[index]

    @rule(number=place)
    def edit(self, number):
        self.disturbed(index := self.pick(number, "user", "tool", "assistant"))
        if index is not None:
            self.chat.set_text(index, self.word())

    @rule(number=place, length=st.integers(1, 3))
    def delete(self, number, length):
        self.disturbed(start := number % (len(self.chat.messages) + 1))
        if self.pick(-1, "assistant") in range(start, start + length):
            self.barred.clear()  # only the last reply may know of a restart, so this is a rewind
        del self.chat.messages[start : start + length]
        self.tidy()

    @rule(keep=st.integers(0, 8))
    def trim(self, keep):
        self.disturbed(0)
        del self.chat.messages[: max(len(self.chat.messages) - keep, 0)]
        self.tidy()

    def tidy(self):
        while self.chat.messages and self.chat.role(self.chat.messages[0]) == "system":  # it would join the prompt
            del self.chat.messages[0]

    @rule(number=place, alter=st.booleans())
    def touch_thinking(self, number, alter):
        self.disturbed(index := self.pick(number, "assistant"))
        if index is not None:
            self.unpredictable = True  # in LlamaIndex the record goes with it; an unbound block isn't checked by us
            self.chat.edit_thinking(index, lambda _, signature: ("Altered.", signature) if alter else None)
            if index == self.pick(-1, "assistant") and not self.chat.stored(index):
                self.barred.clear()

    @rule(number=place)
    def fork(self, number):
        self.disturbed(0)
        self.alive, self.step_changes = set(), 2
        self.forks.append((list(self.chat.messages), self.unpredictable))
        self.chat.messages, self.unpredictable = self.forks[number % len(self.forks)]
        self.chat.messages = self.chat.messages[: number % 40]
        self.barred.clear()  # a rewind goes back to before the restart

    @rule(model=st.sampled_from([MODEL] * 4 + BOUND + UNBOUND))
    def switch_model(self, model):
        self.disturbed(len(self.chat.messages))
        self.chat.reconfigure(model=model)

    @rule(policy=st.sampled_from(POLICIES))
    def set_compaction(self, policy):
        self.changed()
        prunes = getattr(policy, "prune", False) and not isinstance(self.chat, LangChainChat)
        self.chat.reconfigure(compaction=POLICIES[1] if prunes else policy)

    @rule()
    def save_and_restart(self):
        self.changed()
        self.chat.save_and_load()
        self.chat.reconfigure()

    @rule(number=place, damage=st.booleans())
    def lose_record(self, number, damage):
        self.disturbed(index := self.pick(number, "assistant"))
        if index is not None and (stored := self.chat.stored(index)):
            self.unpredictable = True
            self.chat.set_stored(index, stored[:20] + stored[24:] if damage else None)
            self.barred.clear()

    @rule()
    def rotate_secret(self):
        self.changed()
        self.secrets.insert(0, f"{SECRET}-{self.order()}")
        self.chat.reconfigure(secret=list(self.secrets))

    @rule(how=st.sampled_from(["secret", "scope", "forget"]))
    def cut_off(self, how):
        self.disturbed(0)
        self.barred |= self.operator_text_on_the_wire()
        self.forks.clear()
        if how == "forget":
            self.chat.forget()
            return
        self.unpredictable = True
        if how == "secret":
            self.secrets = [f"{SECRET}-{self.order()}"]
        self.chat.reconfigure(secret=list(self.secrets), **({"scope": self.order()} if how == "scope" else {}))

    def call(self, restart):
        self.events["call"] += 1
        chat, api = self.chat, self.api
        for index, message in enumerate(chat.messages):
            if isinstance(chat, LangChainChat) and message.id is None:
                chat.messages[index] = message.model_copy(update={"id": self.order()[6:]})
        stored = json.dumps(chat.dump())
        del api.requests[:-1]
        first = len(api.requests)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            report = chat.step(**({"on_prompt_change": "restart"} if restart else {}))
        requests, seen = api.requests[first:], api.last
        sent = json.dumps([request.body for request in requests])
        causes = {loss.cause for loss in report.losses}
        reply = chat.messages.pop()
        assert json.dumps(chat.dump()) == stored, "the caller's messages were changed"
        chat.messages.append(reply)

        self.check_least_is_lost(seen, report, causes, restart)
        self.check_append_only(seen, report, causes)
        self.check_current(seen)
        self.holds(3, set(CONTENT.findall(sent)) <= set(CONTENT.findall(stored)), "removed content came back")
        assert set(CONTENT.findall(stored)) <= set(CONTENT.findall(seen.text)) or self.summarised(seen), "content lost"
        self.check_losses(requests, report, causes, caught)
        self.holds(5, not OPERATOR.search(json.dumps(chat.dump())), "a record can be read")
        self.holds(
            5,
            not set(OPERATOR.findall(sent)) & self.barred - set(OPERATOR.findall(chat.prompt or "")),
            "a prompt was sent across a restart, secret or scope",
        )
        self.check_plain(seen)

        if "restart" in causes:
            self.barred |= set(OPERATOR.findall(json.dumps(self.previous.body))) if self.previous else set()
        self.barred -= set(OPERATOR.findall(chat.prompt or ""))
        self.previous = seen
        self.prune()

    def summarised(self, seen):
        return "compaction" in json.dumps(seen.body["messages"][0]) or "Summary of the earlier" in seen.text

    def check_least_is_lost(self, seen, report, causes, restart):
        chat, api, undisturbed = self.chat, self.api, self.previous is not None
        at_step = not seen.question and (chat.prompt or "").strip() != (self.last_prompt or "").strip()
        self.step_changes = self.step_changes + 1 if at_step else 0
        reasons = {
            "restart": restart,
            "unsupported_change": api.platform != "api",
            "tool_step_changes": seen.model == "claude-sonnet-5-5" and self.step_changes >= 2,
            "plain_summary": api.platform == "bedrock" or seen.model in UNBOUND,
        }
        for cause in causes & reasons.keys():
            self.holds(4, reasons[cause], f"a needless restart: {cause}")

        sent = signatures(seen.body["messages"])
        replies = [
            message
            for message, index in zip(chat.dump(), range(len(chat.messages) - 1), strict=False)
            if chat.role(chat.messages[index]) == "assistant"
        ]
        on_wire = [m for m in seen.body["messages"] if m["role"] == "assistant" and "compaction" not in kinds(m)]
        missing = (self.alive & signatures(replies[len(replies) - len(on_wire) :])) - sent
        self.holds(4, report.lost >= len(missing), "a loss wasn't reported")
        if not causes & reasons.keys() and not report.retries:
            self.holds(4, missing <= self.excused, "valid thinking was given up")
        self.events.update(report.changes)
        self.events["thinking kept after an edit"] += not undisturbed and "history_edited" in causes and report.kept > 0
        self.events["thinking kept after a summary"] += report.compacted > 0 and report.kept > 0
        self.events["recovery"] += report.retries
        # After drop_block, the fake doesn't say which blocks are left.
        self.alive = (set() if seen.mismatch else sent) | signatures(seen.response["content"])
        self.excused, self.last_prompt = set(), chat.prompt

    def check_append_only(self, seen, report, causes):
        before = self.previous
        if before is None or seen.model not in BOUND or report.compacted:
            return
        allowed = {"restart", "unsupported_change", "tool_step_changes"}
        self.holds(4, causes <= allowed, "a loss without a cause, or reported twice")
        if causes & allowed:
            return
        self.holds(4, seen.thinking_kept == before.thinking_kept + before.thinking_made, "a silent loss")
        if before.thinking_made and not before.mismatch:  # blocks that the API dropped are left out next
            self.holds(1, seen.body.get("system") == before.body.get("system"), "system changed")
            self.holds(1, loaded(seen) == loaded(before), "tools changed")
            grown = [*unmarked(before.body["messages"]), {"role": "assistant", "content": before.response["content"]}]
            self.holds(1, unmarked(seen.body["messages"])[: len(grown)] == grown, "the messages didn't just grow")

    def check_current(self, seen):
        chat = self.chat
        own = [chat.text(chat.messages[index]) for index in self.indexes("system")]
        for note in self.notes:
            withdrawn = [i for i, block in enumerate(seen.instructions) if f'"{note}" no longer' in block]
            given = [i for i, block in enumerate(seen.instructions) if note in block and i not in withdrawn]
            in_force = max(given, default=-1) > max(withdrawn, default=-1)
            self.holds(2, in_force == (note in own), "a system message is in force, or isn't, and shouldn't be")
        if not (own and "Note:" in seen.system):
            self.holds(
                2, prompt_in_force(seen) == (chat.prompt or "").strip(), "the prompt in force isn't the current one"
            )
        self.holds(
            2, seen.tools == {item["name"]: item for item in chat.tools}, "the tools on offer aren't the current ones"
        )

    def check_losses(self, requests, report, causes, caught):
        seen = self.api.last
        self.holds(4, not any(request.thinking_stale for request in requests), "stale thinking was read")
        failed = [request.error for request in requests if request.status != 200]
        self.holds(4, self.unpredictable or not failed, f"a predictable failure: {failed}")
        self.holds(4, len(failed) == report.retries <= 2, "too many retries")
        self.holds(4, report.kept == seen.thinking_kept, "the report is wrong")
        warned = [item for item in caught if item.category is ThinkingLostWarning]
        self.holds(4, len(warned) == bool(causes - {"restart"}), "one warning for a loss, and none without")

    def check_plain(self, seen):
        if (seen.thinking_sent and seen.model in BOUND) or self.indexes("system") or self.summarised(seen):
            return
        plain = (
            seen.system.strip(),
            seen.body.get("tools", []),
            {m["role"] for m in seen.body["messages"]} & {"system"},
        )
        if self.api.last.thinking_dropped == 0 or seen.model in UNBOUND:
            self.holds(6, plain == ((self.chat.prompt or "").strip(), self.chat.tools, set()), "not a plain request")

    def prune(self):
        """As `CompactionMiddleware(prune=True)` does."""
        chat = self.chat
        handed = isinstance(chat, LangChainChat) and chat.messages[-1].response_metadata.pop(
            "keepthinking_handover", ""
        )
        if handed:
            first_kept, words, stored = json.loads(handed)
            cut = next(index for index, message in enumerate(chat.messages) if message.id == first_kept)
            own = [message for message in chat.messages[:cut] if message.type == "system"]
            chat.messages[:cut] = [chat.user(words, response_metadata={"keepthinking": stored}), *own]


def signatures(value):
    return set(re.findall(r'"(?:signature|data)": "([^"]+)"', json.dumps(value)))


def kinds(message):
    return [block["type"] for block in message["content"] if isinstance(block, dict)]


def loaded(seen):
    return [entry for entry in seen.body.get("tools", ()) if not entry.get("defer_loading")]


def unmarked(messages):
    """Where caching isn't automatic, a marker moves along the end of the messages."""
    result = []
    for message in messages:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        result.append({**message, "content": [{k: v for k, v in b.items() if k != "cache_control"} for b in blocks]})
    return result
