"""The six promises, as checks of what the fake saw in one call of the random application."""

import json
import re
from typing import NamedTuple

from keepthinking import Report, ThinkingLostWarning
from tests.chats import MODEL
from tests.promises.agents import markers
from tests.reader import lines_of, prompt_in_force

BOUND = [MODEL, "claude-fable-5-2", "claude-opus-5-5", "claude-sonnet-5-5"]
UNBOUND = ["claude-opus-5", "claude-sonnet-5", "claude-haiku-4-5"]
WARY = "claude-sonnet-5-5"
CONTENT = re.compile(r"WORD\d{5}")  # the fake's summaries quote such words
SUMMARY = re.compile(r"Summary (?:[a-z]{6} of|word\d+:)")


class Outcome(NamedTuple):
    requests: list
    report: Report
    warnings: list
    stored: str  # the history before the call, as JSON
    facts: list[str]  # in the memory's block

    @property
    def seen(self):
        return self.requests[-1]

    @property
    def causes(self):
        return {loss.cause for loss in self.report.losses}

    @property
    def is_paused(self):
        return next(m for m in reversed(self.seen.body["messages"]) if m["role"] != "system")["role"] == "assistant"


class Checks:
    """Mixed into the application, whose chat, agents and settings it reads."""

    only = None  # check this promise alone

    def holds(self, promise, condition, otherwise):
        assert condition or self.only not in (None, promise), f"promise {promise}: {otherwise}"

    def start_checking(self):
        self.unpredictable = False  # records have been lost, so the API may have to judge
        self.agents_are_apart = True  # each one's calls can be told from the others' by its prompt
        self.was_pruned = self.has_handed_over = self.reworded = self.has_lost_text = False
        self.last_agent, self.last_prompt, self.step_changes = self.agent, None, 0
        self.total_losses = 0  # calls that lost all their thinking; a trimmed history counts for three
        self.written_with = {}  # by a summary's first words or a signature, the markers that were there for good
        self.made_by = {}  # by signature
        self.unbound = set()  # signatures; no record says what was in view of those
        self.left_readable = set()  # by `append`
        self.ever_sent, self.barred = set(), set()

    def excuse(self, lost):
        self.agents_are_apart &= not lost
        for agent in self.agents:
            agent.previous, agent.excused = None, agent.excused | lost

    def bar_the_past(self):
        self.barred |= self.ever_sent
        self.left_readable.clear()

    def note_pruning(self):
        self.events["pruning"] += 1
        self.was_pruned = True
        self.excuse_the_others()

    def excuse_the_others(self):
        for agent in self.agents:
            if agent is not self.agent:
                agent.previous, agent.excused = None, agent.alive

    def own_messages(self):
        """The application's system messages: those that apply, and those that it has asked to have cleared."""
        chat, applying, lapsed = self.chat, [], []
        for index in self.indexes("system"):
            message, later = chat.messages[index], "".join(chat.role(m)[0] for m in chat.messages[index:])
            is_over = "clear_at" in message.additional_kwargs and re.search("a.*[ut]", later)
            (lapsed if is_over else applying).append(chat.text(message))
        return [*applying, *([self.reminder] if self.reminder else ())], lapsed

    def check(self, outcome):
        agent, seen = self.agent, outcome.seen
        applying, lapsed = self.own_messages()
        current = markers(" ".join([agent.prompt or "", *outcome.facts, *applying, *lapsed]))
        if self.on_prompt_change != "auto" or seen.model in UNBOUND or self.unpredictable:
            self.agents_are_apart = False
        if not self.agents_are_apart and (agent is not self.last_agent or "handoff" in outcome.report.changes):
            agent.previous, agent.alive = None, set()

        self.check_gone(outcome, current)
        self.check_least_is_lost(outcome, current)
        self.check_append_only(outcome)
        self.check_current(outcome, applying, lapsed)
        self.check_reported(outcome)
        self.check_plain(outcome, applying + lapsed)
        self.count_events(outcome)

        made = signatures(seen.response["content"])
        self.written_with |= dict.fromkeys(made, self.with_summaries(without_turn_scoped(seen), outcome))
        self.unbound |= made if seen.model in UNBOUND else set()
        self.made_by |= dict.fromkeys(made, agent)
        # After drop_block, the fake doesn't say which blocks are left.
        agent.alive = (set() if seen.mismatch else signatures(seen.body["messages"])) | made
        agent.previous, agent.excused, agent.lasting = seen, set(), markers(without_turn_scoped(seen))
        if self.may_skip_storing and outcome.report.lost and agent is not self.last_agent:
            self.excuse_the_others()  # it may have been taken for an agent whose prompt wasn't stored
        self.agents_are_apart &= bool(agent.alive)  # or nothing is stored to know it by
        self.has_handed_over |= "handoff" in outcome.report.changes
        self.last_agent, self.last_prompt = agent, agent.prompt

    def with_summaries(self, words, outcome):
        """The markers in these words, and those that a summary among them could quote, unless it is now content."""
        retirable = [name for name in SUMMARY.findall(words) if name not in outcome.stored]
        return markers(words).union(*(self.written_with[name] for name in retirable))

    def check_gone(self, outcome, current):
        sent = json.dumps([request.body for request in outcome.requests])
        for request in (request for request in outcome.requests if request.status == 200):
            readable = self.with_summaries(request.text, outcome)
            if self.on_prompt_change == "append":
                self.left_readable |= readable
            allowed = current | self.left_readable
            if request is not outcome.seen:
                self.written_with |= dict.fromkeys(SUMMARY.findall(json.dumps(request.response)), readable)
            if outcome.is_paused:  # a reminder lasts until a user message
                allowed |= markers(" ".join(re.findall(r"Note: \w+", request.text))) - markers(
                    without_turn_scoped(request)
                )
            self.holds(3, readable <= allowed, f"removed text can be read: {readable - allowed}")
        self.has_lost_text |= not self.ever_sent <= current
        self.ever_sent |= markers(sent)
        self.barred -= current
        self.holds(5, not markers(sent) & self.barred, "a prompt was sent across a secret, a scope or forget")
        self.holds(
            5,
            markers(outcome.stored) <= markers(" ".join(re.findall(r"Note: \w+", outcome.stored))),
            "a record can be read",
        )

        said = set(CONTENT.findall(outcome.stored))
        self.holds(3, set(CONTENT.findall(sent)) <= said, "removed content came back")
        assert said <= set(CONTENT.findall(outcome.seen.text)) or SUMMARY.search(outcome.seen.text), "content lost"
        if self.agents_are_apart:
            makers = [
                self.made_by[signature]
                for signature in signatures(outcome.seen.body["messages"])
                if signature in self.made_by
            ]
            self.holds(3, all(maker is self.agent for maker in makers), "another agent's thinking was sent")

    def check_least_is_lost(self, outcome, current):
        chat, agent, seen, report = self.chat, self.agent, outcome.seen, outcome.report
        more_than_time = re.sub(r"\d", "", agent.prompt or "") != re.sub(r"\d", "", self.last_prompt or "")
        at_step = not seen.question and (more_than_time or agent.previous is None)
        self.step_changes = self.step_changes + 1 if at_step else 0
        sent = signatures(seen.body["messages"])
        dump = chat.dump()
        replies = [dump[index] for index in self.indexes("assistant")]
        on_wire = [m for m in seen.body["messages"] if m["role"] == "assistant" and "compaction" not in kinds(m)]
        missing = (agent.alive & signatures(replies[max(len(replies) - len(on_wire), 0) :])) - sent
        # A reply whose record or base is gone may pass for another agent's, whose call then reports its loss.
        is_shared = self.has_handed_over or "handoff" in report.changes
        if is_shared and (self.unpredictable or self.was_pruned or self.may_skip_storing):
            missing -= agent.excused
        self.holds(4, report.lost >= len(missing), "a loss wasn't reported")

        # A summary that was written with a reminder in view goes when that does, and so does the thinking behind it.
        summaries = SUMMARY.findall(agent.previous.text) if agent.previous else []
        loses_summary = not self.with_summaries(" ".join(summaries), outcome) <= current

        def saw_removed(signature):
            return loses_summary or not self.written_with.get(signature, current) <= current

        # A summary can't be written without the last changing part in view, and a pause doesn't clear one.
        summarises = report.compacted or len(outcome.requests) > 1
        in_the_way = (summarises or outcome.is_paused) and (self.has_lost_text or self.reminder)
        # Where no message can be cleared, a removal may be a fresh start though no thinking has seen the text.
        starts_afresh = not self.clears and not agent.lasting <= current
        saw_it = any(map(saw_removed, signatures(replies) - sent))
        reasons = {
            "restart": self.on_prompt_change == "restart",
            "text_removed": in_the_way or self.reworded or starts_afresh or saw_it,
            "unsupported_change": self.api.platform != "api" or (outcome.is_paused and report.compacted),
            "tool_step_changes": seen.model == WARY and self.step_changes >= 1,
            # A summary's tool changes lead on from the tools in some record, and can't be sent without that one.
            "plain_summary": self.api.platform == "bedrock" or seen.model in UNBOUND or self.unpredictable,
            "prompt_not_stored": self.may_skip_storing,
        }
        for cause in outcome.causes & reasons.keys():
            self.holds(4, reasons[cause], f"a needless restart: {cause}")
        is_tracked = agent.previous and not (self.unpredictable or self.may_skip_storing)
        if not outcome.causes & reasons.keys() and not report.retries:
            self.holds(4, missing <= agent.excused, "valid thinking was given up")
        elif outcome.causes == {"text_removed"} and is_tracked and not (in_the_way or self.reworded):
            self.holds(
                4, all(map(saw_removed, missing - self.unbound)), "thinking from before the removed text was given up"
            )
        unstored = self.may_skip_storing and report.compacted  # then only the summary shows that text has left
        if "text_removed" in outcome.causes and agent.previous and self.can_send_parts(outcome) and not unstored:
            replaced = markers(" ".join(re.findall(r"Passage \w+", without_turn_scoped(agent.previous)))) - current
            lasting = markers(" ".join(agent.passages)) & markers(without_turn_scoped(seen))
            self.holds(4, not (replaced and lasting) or self.reworded, "the next passages will cost thinking too")
        self.total_losses += bool(report.lost and not report.kept) + 2 * ("history_trimmed" in outcome.causes)

    @property
    def may_skip_storing(self):
        return self.total_losses >= 3

    def can_send_parts(self, outcome):
        return self.clears and outcome.seen.model in BOUND and outcome.seen.model != WARY and not outcome.is_paused

    def check_append_only(self, outcome):
        before, seen = self.agent.previous, outcome.seen
        if before is None or seen.model not in BOUND or outcome.report.compacted:
            return
        allowed = {"restart", "text_removed", "unsupported_change", "tool_step_changes", "prompt_not_stored"}
        self.holds(4, outcome.causes <= allowed, "a loss without a cause, or reported twice")
        if outcome.causes & allowed:
            return
        self.holds(4, seen.thinking_kept == before.thinking_kept + before.thinking_made, "a silent loss")
        if before.thinking_made and not before.mismatch:  # blocks that the API dropped are left out next
            self.holds(1, seen.system == before.system, "system changed")
            self.holds(1, loaded(seen) == loaded(before), "tools changed")
            grown = [*unmarked(before.body["messages"]), {"role": "assistant", "content": before.response["content"]}]
            self.holds(1, unmarked(seen.body["messages"])[: len(grown)] == grown, "the messages didn't just grow")
            if seen.question and not outcome.is_paused and self.api.platform == "api" and not self.may_skip_storing:
                self.holds(
                    1, seen.body.get("output_config") == before.body.get("output_config"), "effort cost the cache"
                )

    def check_current(self, outcome, applying, lapsed):
        chat, seen = self.chat, outcome.seen
        waits = "change_waiting" in outcome.report.notices
        if waits and outcome.is_paused:
            return
        self.holds(2, not waits or (seen.model == WARY and not seen.question), "a change waits needlessly")
        since_withdrawal = "\n".join(seen.instructions).rpartition("The system messages given so far no longer apply")[
            2
        ]
        in_force = re.findall(r"Note: \w+", since_withdrawal)
        self.holds(2, set(applying) <= set(in_force), "a system message isn't in force")
        self.holds(2, set(in_force) <= set(applying) or outcome.is_paused, "a system message is still in force")
        if self.clears and seen.model in BOUND and self.reminder:
            self.holds(2, in_force.count(self.reminder) == 1, "a reminder has piled up")
        try:
            read = [line for line in lines_of(prompt_in_force(seen)) if not line.startswith("Note: ")]
        except AssertionError as unclear:
            self.holds(2, False, f"a change can't be followed: {unclear}")
            return
        before_the_time = slice(-1 if waits else None)
        self.holds(
            2,
            read[before_the_time] == lines_of(chat.prompt or "")[before_the_time],
            "the prompt in force isn't the current one",
        )
        self.holds(2, all(fact in seen.text for fact in outcome.facts), "the memory isn't the current one")
        self.holds(2, seen.tools == {item["name"]: item for item in chat.tools}, "the tools aren't the current ones")
        if seen.question and not outcome.is_paused:
            default = "medium" if seen.model in (MODEL, "claude-opus-5-5") else "high"
            self.holds(2, (seen.effort or default) == (self.effort or default), "the effort isn't the current one")

    def check_reported(self, outcome):
        requests, report = outcome.requests, outcome.report
        self.holds(4, not any(request.thinking_stale for request in requests), "stale thinking was read")
        failed = [request.error for request in requests if request.status != 200]
        self.holds(4, self.unpredictable or not failed, f"a predictable failure: {failed}")
        most = 4 if "srvtoolu" in outcome.stored else 2  # half of a search may have gone with its thinking
        self.holds(4, len(failed) == report.retries <= most, "too many retries")
        self.holds(4, report.kept == outcome.seen.thinking_kept, "the report is wrong")
        warned = [item for item in outcome.warnings if item.category is ThinkingLostWarning]
        self.holds(4, len(warned) == bool(outcome.causes - {"restart"}), "one warning for a loss, and none without")

    def check_plain(self, outcome, own):
        seen = outcome.seen
        has_reason = seen.model in BOUND and (seen.thinking_sent or seen.thinking_dropped or self.has_lost_text)
        if has_reason or own or outcome.facts or self.reworded or SUMMARY.search(seen.text):
            return
        plain = (seen.system.strip(), loaded(seen), {m["role"] for m in seen.body["messages"]} & {"system"})
        self.holds(6, plain == (self.chat.prompt or "", self.chat.tools, set()), "not a plain request")

    def count_events(self, outcome):
        report, causes, seen = outcome.report, outcome.causes, outcome.seen
        self.events.update([*report.changes, *causes, *report.notices])
        self.events["recovery"] += report.retries
        kept_despite = {
            "an edit": "history_edited" in causes,
            "a summary": report.compacted,
            "a removal": "text_removed" in causes,
            "a handoff": "handoff" in report.changes,
            "a pause": outcome.is_paused,
            "pruning": self.was_pruned and SUMMARY.search(outcome.stored),
            "a changing part": "For now, " in seen.text,
            "a reminder": self.reminder,
            "memory": outcome.facts,
        }
        self.events.update(f"thinking kept with {name}" for name, met in kept_despite.items() if met and report.kept)


def signatures(value):
    return set(re.findall(r'"(?:signature|data)": "([^"]+)"', json.dumps(value)))


def without_turn_scoped(seen):
    return json.dumps([seen.system, [message for message in seen.body["messages"] if "clear_at" not in message]])


def kinds(message):
    return [block["type"] for block in message["content"] if isinstance(block, dict)]


def loaded(seen):
    return [without_marker(entry) for entry in seen.body.get("tools", ()) if not entry.get("defer_loading")]


def without_marker(item):
    return {key: value for key, value in item.items() if key != "cache_control"}


def unmarked(messages):
    """Cache markers move along the end of the messages."""
    result = []
    for message in messages:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        result.append({**message, "content": list(map(without_marker, blocks))})
    return result
