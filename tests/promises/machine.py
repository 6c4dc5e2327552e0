"""A random application. After each call, `checks.py` holds what the fake saw against the six promises."""

import json
import re
import warnings
from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from keepthinking import Compaction
from keepthinking.testing import FakeClaude, Reply, call, redacted_thinking, text, thinking
from tests.chats import CHATS, MODEL, MODES, SECRET, LangChainChat, tool
from tests.promises.agents import ROLES, Agent
from tests.promises.checks import BOUND, CONTENT, UNBOUND, Checks, Outcome, signatures
from tests.promises.pruning import Pruner

PRUNE = "prune"
POLICIES = [
    None,
    Compaction(("messages", 6), keep=("messages", 2)),
    Compaction(("messages", 9), keep=0),
    Compaction(2_500),
    PRUNE,
    PRUNE,
]
SHAPES = ["plain", "plain", "plain", "no thinking", "interleaved", "paused", "paused at a result"]
CHANGES = [
    "tick",
    "tick",
    "add a fact",
    "drop a fact",
    "drop the last fact",
    "new passages",
    "new passages",
    "add a rule",
]
RARE_CHANGES = ["replace a rule", "drop a rule", "move a rule", "drop or restore the prompt"]
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
place = st.integers(0, 200)


class Application(Checks, RuleBasedStateMachine):
    events: Counter  # what the run has covered
    pruner: Pruner

    @initialize(
        kind=st.sampled_from(CHATS),
        platform=st.sampled_from(["api", "api", "api", "vertex", "bedrock"]),
        clears=st.sampled_from([True] * 5 + [False]),
    )
    def begin(self, kind, platform, clears):
        self.api = FakeClaude(self.answer, platform=platform, enforce=False)
        self.count = self.idle = 0
        self.agents = [Agent(f"You are {role} of {self.marker()}.", self.lines("Rule", 4)) for role in ROLES]
        self.agent = self.agents[0]
        self.chat = kind(self.api, capabilities={"clear_at": clears})
        self.clears, self.on_prompt_change, self.effort, self.prunes = clears, "auto", None, False
        self.reminder, self.reminder_changes = None, False
        self.remembered = []  # by the memory's block
        self.secrets, self.forks = [SECRET], []
        self.start_checking()

    def word(self):
        self.count += 1
        return f"WORD{self.count:05}"

    def marker(self):
        return "mark_" + "".join("abcdefghij"[int(digit)] for digit in self.word()[4:].lstrip("0")) + "_"

    def lines(self, start, count=1):
        return [f"{start} {self.marker()} is worth knowing." for _ in range(count)]

    def answer(self, seen):
        if "Summarise the conversation" in seen.question:  # a summary by an ordinary call
            return " ".join([f"Summary {self.word().lower()}:", *CONTENT.findall(seen.text)])
        last = next(message for message in reversed(seen.body["messages"]) if message["role"] != "system")
        waiting = last["role"] == "assistant" and last["content"][-1]["type"] == "server_tool_use"
        blocks = [found(last["content"][-1])] if waiting else []
        if self.shape.startswith("paused"):
            search = {"type": "server_tool_use", "id": f"srvtoolu_{self.count}", "name": "web_search", "input": {}}
            blocks += [text(self.word()), search, *[found(search)] * (self.shape != "paused")]
            return Reply(blocks, stop_reason="pause_turn")
        names = [name for name in seen.tools if name != SEARCH["name"]]
        blocks += [text(self.word()), *(call(name, query=self.word()) for name in names[: self.tool_calls])]
        if self.shape == "interleaved" and seen.model != "claude-haiku-4-5" and not waiting:
            return [thinking(), redacted_thinking(), blocks[0], thinking(), text("So."), *blocks[1:]]
        return Reply(blocks, think=self.shape != "no thinking")

    def changed(self):
        self.events["step"] += 1
        self.idle += 1

    def disturbed(self, index):
        """The history is about to change at `index`, which may cost the thinking from there on."""
        self.changed()
        if index is not None:
            self.excuse(signatures(self.chat.dump()[index:]))

    @invariant()
    def ask_after_a_step(self):
        """Now and then two changes meet before the next call."""
        if self.idle > (self.count % 4 == 0):
            self.converse(MODES[self.count % 3], ["plain"], 0, [])

    def indexes(self, *roles):
        return [index for index, message in enumerate(self.chat.messages) if self.chat.role(message) in roles]

    def pick(self, number, *roles):
        matching = self.indexes(*roles)
        return matching[number % len(matching)] if matching else None

    @rule(
        mode=st.sampled_from(MODES),
        shapes=st.lists(st.sampled_from(SHAPES), min_size=1, max_size=3),
        parallel=st.integers(1, 2),
        changes=st.lists(st.sampled_from([*CHANGES, "hand over"]), max_size=2),
    )
    def turn(self, mode, shapes, parallel, changes):
        self.changed()
        self.converse(mode, shapes, parallel, changes)

    def converse(self, mode, shapes, parallel, changes):
        """A question with its tool loop and its pauses, and these changes before each call."""
        self.idle = 0
        chat = self.chat
        chat.mode = mode
        chat.messages.append(chat.user(self.word()))
        for step, self.shape in enumerate([*shapes, "plain"]):
            self.tool_calls = parallel if step < len(shapes) - 1 else 0
            for how in changes:
                self.change(how, self.count)
            self.call()
            calls = chat.calls(chat.messages[-1])
            chat.messages += [chat.result(call_id, self.word()) for call_id, _ in calls]
            if not calls and not self.shape.startswith("paused"):
                break

    @rule(how=st.sampled_from(["nothing", "tick", "new passages"]))
    def tool_loop(self, how):
        self.agent.tools = self.agent.tools or [tool("a")]
        self.turn("call", ["plain"] * 3, 1, [how])

    @rule(how=st.sampled_from(CHANGES), number=place)
    def change_prompt(self, how, number):
        self.changed()
        self.change(how, number)

    @rule(how=st.sampled_from(RARE_CHANGES), number=place)
    def rewrite_prompt(self, how, number):
        self.change_prompt(how, number)

    @rule(number=place)
    def hand_over(self, number):
        self.change_prompt("hand over", number)

    def change(self, how, number):
        agent, rules = self.agent, self.agent.rules
        at = number % max(len(rules), 1)
        match how:
            case "tick":
                agent.minutes += 1
            case "add a fact":
                agent.facts += self.lines("- Fact")
            case "drop a fact" | "drop the last fact" if agent.facts:
                del agent.facts[number % len(agent.facts) if how == "drop a fact" else -1]
            case "new passages":
                agent.passages = [line + " And so on." * 8 for line in self.lines("Passage", number % 4)]
            case "add a rule" | "replace a rule" | "drop a rule":
                rules[at : at + (how != "add a rule")] = self.lines("Rule", how != "drop a rule")
            case "move a rule" if rules:
                agent.facts.append(rules.pop(at).replace("Rule", "- Now"))
                self.reworded = True
            case "drop or restore the prompt":
                agent.has_prompt, self.agents_are_apart = not agent.has_prompt, False
            case "hand over":
                self.agent = self.agents[number % len(self.agents)]

    @rule(number=place, add=st.sampled_from([True, True, False]))
    def change_memory(self, number, add):
        self.changed()
        at = number % (len(self.remembered) + 1)
        self.remembered[at : at + (not add)] = self.lines("Memory", add)

    @rule(tools=st.dictionaries(st.sampled_from("abcd"), st.sampled_from(["One.", "One.", "Two."])))
    def change_tools(self, tools):
        self.changed()
        self.agent.tools = [tool(name, description) for name, description in tools.items()]

    @precondition(lambda self: self.chat.messages)
    @rule(one_turn=st.sampled_from([False, False, True]))
    def add_system_message(self, one_turn):
        self.changed()
        self.chat.messages.append(message := self.chat.system(f"Note: {self.marker()}"))
        message.additional_kwargs |= {"clear_at": "next_user_message"} if one_turn else {}

    @rule(number=place)
    def remove_system_message(self, number):
        self.changed()
        if (index := self.pick(number, "system")) is not None:
            del self.chat.messages[index]

    @rule(how=st.sampled_from(["none", "none", "the same", "changing"]))
    def set_reminder(self, how):
        """It ends each request, and isn't stored."""
        self.changed()
        self.reminder, self.reminder_changes = None if how == "none" else f"Note: {self.marker()}", how == "changing"

    @rule(effort=st.sampled_from([None, "low", "medium", "high"]))
    def set_effort(self, effort):
        self.changed()
        self.effort = effort

    @rule(option=st.sampled_from(["auto"] * 4 + ["append", "restart"]))
    def set_on_prompt_change(self, option):
        self.changed()
        self.on_prompt_change = option

    @rule(number=place)
    def edit(self, number):
        self.disturbed(index := self.pick(number, "user", "tool", "assistant"))
        if index is not None:
            self.chat.set_text(index, self.word())

    @rule(number=place, length=st.integers(1, 3))
    def delete(self, number, length):
        self.disturbed(start := number % (len(self.chat.messages) + 1))
        del self.chat.messages[start : start + length]
        while "srvtoolu" in str(self.chat.dump()[start - 1 : start]) and start in self.indexes("assistant"):
            del self.chat.messages[start]  # only its own continuation may follow a paused reply
        self.tidy()

    @rule(keep=st.integers(0, 8))
    def trim(self, keep):
        self.disturbed(0)
        del self.chat.messages[: max(len(self.chat.messages) - keep, 0)]
        self.tidy()

    @rule(turns=st.integers(3, 5))
    def slide_a_window(self, turns):
        for _ in range(turns):
            self.trim(3)
            self.converse("call", ["plain"], 0, [])

    def tidy(self):
        """The API refuses the result of a search that isn't there, and an opening system message joins the prompt."""
        chat, searches, kept = self.chat, set(), []
        for message, dumped in zip(chat.messages, map(json.dumps, chat.dump()), strict=True):
            made = set(re.findall(r'"id": "(srvtoolu_\d+)', dumped))
            answered = set(re.findall(r'"tool_use_id": "(srvtoolu_\d+)', dumped))
            if answered <= searches | made and (kept or chat.role(message) != "system"):
                kept.append(message)
                searches = searches if chat.role(message) == "system" else made
        if len(kept) < len(chat.messages):
            self.excuse(signatures(chat.dump()))
        chat.messages = kept

    @rule(number=place, alter=st.booleans())
    def touch_thinking(self, number, alter):
        self.disturbed(index := self.pick(number, "assistant"))
        if index is not None:
            self.unpredictable = True  # in LlamaIndex the record goes with it; an unbound block isn't checked by us
            self.chat.edit_thinking(index, lambda _, signature: ("Altered.", signature) if alter else None)

    @rule(number=place)
    def fork(self, number):
        self.disturbed(0)
        self.step_changes = 2
        self.forks.append((list(self.chat.messages), self.unpredictable))
        self.chat.messages, self.unpredictable = self.forks[number % len(self.forks)]
        self.chat.messages = self.chat.messages[: number % 40]
        for agent in self.agents:
            agent.alive = set()

    @rule(model=st.sampled_from([MODEL] * 4 + BOUND + UNBOUND))
    def switch_model(self, model):
        self.disturbed(len(self.chat.messages))
        self.chat.reconfigure(model=model)

    @rule(policy=st.sampled_from(POLICIES))
    def set_compaction(self, policy):
        self.changed()
        self.prunes = policy == PRUNE
        self.chat.reconfigure(compaction=None if self.prunes else policy)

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

    @rule()
    def rotate_secret(self):
        self.changed()
        self.secrets.insert(0, f"{SECRET}-{self.word()}")
        self.chat.reconfigure(secret=list(self.secrets))

    @rule(how=st.sampled_from(["secret", "scope", "forget"]))
    def cut_off(self, how):
        self.disturbed(0)
        self.forks.clear()
        self.bar_the_past()
        if how == "forget":
            self.chat.forget()
            return
        self.unpredictable = True
        if how == "secret":
            self.secrets = [f"{SECRET}-{self.word()}"]
        self.chat.reconfigure(secret=list(self.secrets), **({"scope": self.word()} if how == "scope" else {}))

    def call(self):
        self.events["call"] += 1
        chat, api, is_langchain = self.chat, self.api, isinstance(self.chat, LangChainChat)
        for index, message in enumerate(chat.messages):
            if is_langchain and message.id is None:
                chat.messages[index] = message.model_copy(update={"id": self.word().lower()})
        chat.prompt, chat.tools = self.agent.prompt, [*self.agent.tools, SEARCH]
        if self.reminder_changes:
            self.reminder = f"Note: {self.marker()}"
        facts = self.remembered if self.prunes and not is_langchain else []
        before, stored = chat.messages, json.dumps(chat.dump())
        api.requests.clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            after = self.pruner.call(chat, self.send, facts) if self.prunes else [*before, self.send(before)]
        assert json.dumps(chat.dump()) == stored, "the caller's messages were changed"
        self.check(Outcome(list(api.requests), chat.adapter.report(after[-1]), caught, stored, facts))
        chat.messages = after
        if len(after) <= len(before) or CONTENT.findall(chat.text(after[0])) != CONTENT.findall(chat.text(before[0])):
            self.note_pruning()

    def send(self, messages):
        chat, stored = self.chat, self.chat.messages
        chat.messages = [*messages, *([chat.system(self.reminder)] if self.reminder else ())]
        chat.step(
            on_prompt_change=self.on_prompt_change, **{"output_config": {"effort": self.effort}} if self.effort else {}
        )
        reply, chat.messages = chat.messages[-1], stored
        return reply


def found(search):
    return {"type": "web_search_tool_result", "tool_use_id": search["id"], "content": []}
