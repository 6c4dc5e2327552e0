"""Replays the API's prefix check over a series of requests, which may be from many conversations.

A block is valid if `system`, `tools` and the content before it are as they were when it was made, and if the valid
block before it, where there is one, is the same one too. Each request costs time in proportion to its size.
"""

from dataclasses import replace
from typing import Any

from ...core.api.blocks import after_fallback
from ...core.api.errors import BINDING_ERROR, PREFIX_MISMATCH
from ..explaining import causes
from ..findings import Change, Finding, Totals
from ..reading.request import Message, Request, ThinkingBlock, Unreadable, binds_thinking
from ..tracking import origins
from ..tracking.cursor import Cursor
from ..tracking.origins import Origin, Producer, Producers
from ..tracking.store import START, Store
from . import malformed

BUDGET = 64_000_000
"""A conversation is remembered until about this many bytes of other conversations have gone by."""


class Checker:
    def __init__(self, budget: int = BUDGET) -> None:
        self.totals = Totals()
        self._store = Store(budget)
        self._producers = Producers(self._store)

    def check(self, body: Any, response: Any = None, number: int | None = None) -> list[Finding]:
        """Judge the next request. `response` is the API's message or error, if known; `number` names the request."""
        self.totals.requests += 1
        answer = response if isinstance(response, dict) else {}
        try:
            request, reply = Request(body), None
            if isinstance(answer.get("content"), list):
                turn = {"role": "assistant", "content": after_fallback(answer["content"])}
                reply = request.message(len(request.messages), turn)
            dropped = any(entry.get("reason") == PREFIX_MISMATCH for entry in answer.get("input_transformations") or ())
        except (AttributeError, KeyError, TypeError, RecursionError) as error:
            raise Unreadable(f"a block isn't in the form that the Messages API uses ({error!r})") from None
        number = self.totals.requests if number is None else number
        failed = answer.get("type") == "error"
        self.totals.responses += response is not None
        thinking = _ThinkingCheck(self._store, self._producers, self.totals, request, number)
        thinking.read_history()
        findings = thinking.findings(mismatched=dropped or BINDING_ERROR in str(answer.get("error")))
        if reply is not None:
            thinking.read_reply(reply, binds_thinking(answer.get("model") or body.get("model")))
        elif not failed:
            thinking.note_unknown_reply()
        if (failed or response is None) and (faults := malformed.new_faults(self._store, request)):
            findings.insert(0, Finding("malformed", number, None, faults, ()))
            self.totals.malformed += 1
        self.totals.breaks += sum(finding.kind == "break" for finding in findings)
        return findings


class _ThinkingCheck:
    """The check of one request."""

    def __init__(self, store: Store, producers: Producers, totals: Totals, request: Request, number: int) -> None:
        self._store, self._producers, self._totals = store, producers, totals
        self._request, self._number = request, number
        self._cursor = Cursor(store, request)
        self._any_invalid = False
        self._findings: dict[str, Finding] = {}
        self._paths: dict[str, list[str]] = {"break": [], "left_out": []}

    def read_history(self) -> None:
        cursor = self._cursor
        messages, start = self._request.messages, self._request.start
        new = {m.index for m in messages[start:] for b in m.thinking if not origins.find(self._store, b.signature)}
        # If two turns have thinking that is new here, the log lacks the request between them, so don't guess.
        exact_only = len(new) > 1
        for message in messages:
            if message.summary:
                exact_only |= not cursor.open_summary(message)
                if message.only_summary:
                    continue
            if cursor.summary and not cursor.steps:
                cursor.merged = cursor.merge_with_summary(message)
            if message.index in new:
                self._find_origin(message, exact_only=exact_only or message.has_threshold_summary)
            if message.has_threshold_summary:
                cursor.restart(START)
                cursor.last_sent = cursor.last_valid = None
            if message.role == "assistant" and message.index >= start:
                self._judge_turn(message)
            cursor.advance(message.content, message.index)
            if message.role != "system":
                cursor.last_message = message.content.key

    def _find_origin(self, message: Message, *, exact_only: bool) -> None:
        cursor = self._cursor
        producer, guessed = self._producers.claim(cursor.position(), cursor.passed, exact_only=exact_only)
        if producer is None:
            self._totals.unchecked += len(message.thinking)
            producer = Producer(self._number, self._request.binds_thinking, cursor.position())
        origins.record(self._store, message, producer, guessed=guessed)

    def _judge_turn(self, message: Message) -> None:
        cursor = self._cursor
        history, steps, sent = cursor.history, len(cursor.steps), cursor.last_sent
        within_turn = []
        turn = None
        for block in message.thinking:
            for content in block.preceding:
                cursor.advance(content, message.index)
                within_turn.append(cursor.history)
            if origin := origins.find(self._store, block.signature):
                turn = origin.turn
                self._judge(block, origin, message.index)
        # Go back to the start of the turn, because for later turns the whole message is one step.
        for passed in within_turn:
            del cursor.passed[passed]
        del cursor.steps[steps:]
        cursor.history = history
        if turn is None:  # it has no known thinking, so look up what it had when it was made
            key, question = message.content.key, cursor.last_message
            keys = [("turn", history, key, sent), ("turn", key), ("reply", history), ("reply", question, sent)]
            turn = next((found for k in keys if (found := self._store.get(*k)) is not None), ())
        present = {block.signature for block in message.thinking}
        if present.issuperset(turn):
            return
        for run in origins.runs(self._store, turn):
            partly_sent = not present.isdisjoint(run)
            for signature, origin in run.items():
                if signature not in present and not origin.reported:
                    self._left_out(origin, message, partly_sent=partly_sent)

    def _judge(self, block: ThinkingBlock, origin: Origin, index: int) -> None:
        cursor = self._cursor
        cursor.last_sent = block.signature
        self._totals.replayed += not origin.replayed
        origin.replayed = True
        same = (origin.setup, origin.history) == (cursor.setup, cursor.history) and causes.survives(cursor, origin)
        chained = origin.predecessor == cursor.last_valid or (cursor.last_valid is None and not origin.joins_previous)
        if block.text == origin.text and (not origin.binds_thinking or (same and chained)):
            cursor.last_valid = block.signature
            return
        self._any_invalid = True
        if origin.reported or not self._request.binds_thinking:
            return
        path = f"messages.{index}.content.{block.block_index}"
        if "break" not in self._findings:
            if block.text != origin.text:
                found = [Change("thinking_edited", path, "the text of this thinking block changed")]
            else:
                what = "the thinking block that came before this one is missing, or another is in its place"
                found = causes.differences(cursor, origin, index) or [Change("thinking_edited", path, what)]
            self._start_finding("break", origin, found)
        elif origin.history != cursor.history:
            self._add_later_edit(origin, index)
        self._count("break", origin, path)

    def _add_later_edit(self, origin: Origin, index: int) -> None:
        """A new prompt or tool list fails the first block, which would hide an edit further on."""
        found = self._findings["break"]
        if all(change.place in ("system", "tools") for change in found.changes):
            since = "" if origin.request == found.made_by else f" (since request {origin.request})"
            later = [replace(c, what=c.what + since) for c in causes.edits(self._cursor, origin, index)]
            self._findings["break"] = replace(found, changes=tuple(dict.fromkeys([*found.changes, *later])))

    def _left_out(self, origin: Origin, message: Message, *, partly_sent: bool) -> None:
        path = f"messages.{message.index}"
        if partly_sent:
            what = "only part of a run of adjacent thinking blocks went back"
            self._start_finding("break", origin, [Change("thinking_edited", path, what)])
        elif "left_out" not in self._findings:
            self._start_finding("left_out", origin, causes.why_left_out(self._cursor, origin, message.index))
        self._count("break" if partly_sent else "left_out", origin, path)

    def _start_finding(self, kind: str, origin: Origin, found: list[Change]) -> None:
        self._findings.setdefault(kind, Finding(kind, self._number, origin.request, tuple(found), (), origin.guessed))

    def _count(self, kind: str, origin: Origin, path: str) -> None:
        origin.reported = True
        self._paths[kind].append(path)
        self._totals.invalid += kind == "break"
        self._totals.left_out += kind == "left_out"

    def findings(self, mismatched: bool) -> list[Finding]:
        """`mismatched` says whether the API's response reports a prefix mismatch."""
        findings = [replace(found, thinking=tuple(self._paths[kind])) for kind, found in self._findings.items()]
        if mismatched and not self._any_invalid and "break" not in self._findings:
            what = "the API found a mismatch, but nothing that this log shows has changed"
            cause = "remote_content_changed" if self._request.has_remote_content() else "api_mismatch"
            findings.append(Finding("break", self._number, None, (Change(cause, "request", what),), ()))
        return findings

    def note_unknown_reply(self) -> None:
        if self._request.compacts:
            self._cursor.note_compaction(self._number)
        else:
            self._producers.add(Producer(self._number, self._request.binds_thinking, self._cursor.position()))

    def read_reply(self, reply: Message, binds_thinking: bool) -> None:
        cursor = self._cursor
        if reply.summary:
            self._store.put(cursor.note_compaction(self._number), "summary", reply.summary)
            malformed.note_summary(self._store, reply)
        elif not self._request.compacts:
            origins.record(self._store, reply, Producer(self._number, binds_thinking, cursor.position()))
            # These let `_judge_turn` recognise the reply if it comes back without thinking and after an edit.
            turn = tuple(block.signature for block in reply.thinking)
            self._store.put(turn, "turn", reply.content.key)
            self._store.put(turn, "reply", cursor.history)
            if cursor.last_sent:
                self._store.put(turn, "reply", cursor.last_message, cursor.last_sent)
