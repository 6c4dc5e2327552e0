"""The API's prefix check on one request.

A block is valid if `system`, `tools` and the content before it are as they were when it was made, and if the valid
block before it, where there is one, is the same one too. Each request costs time in proportion to its size.
"""

from dataclasses import replace

from ..explaining import causes
from ..findings import Change, Finding, Totals
from ..reading.request import Message, Request, Thought
from ..tracking import origins, summaries
from ..tracking.cursor import Trail
from ..tracking.origins import Origin
from ..tracking.producers import Producer, Producers
from ..tracking.store import START, Store


class Walk:
    def __init__(self, store: Store, producers: Producers, totals: Totals, request: Request, number: int) -> None:
        self._store, self._producers, self._totals = store, producers, totals
        self._request, self._number = request, number
        self._trail = Trail(store, request)
        self._any_invalid = False
        self._found: dict[str, Finding] = {}
        self._blocks: dict[str, list[str]] = {"break": [], "left_out": []}

    def read_history(self) -> None:
        trail = self._trail
        messages, first = self._request.messages, self._request.first
        new = {
            m.index for m in messages[first:] if any(origins.find(self._store, t.signature) is None for t in m.thoughts)
        }
        # With two turns that are new to us, the request between them isn't in the log.
        exact_only = len(new) > 1
        for message in messages:
            if message.summary:
                exact_only |= not trail.open_summary(message)
                if message.empty:
                    continue
            if trail.summary and not trail.steps:
                trail.merged = summaries.merging(self._store, trail.compaction, message)
            if message.index in new:
                self._adopt(message, exact_only=exact_only or message.restarts)
            if message.restarts:
                trail.restart(START)
                trail.sent = trail.valid = None
            if message.role == "assistant" and message.index >= first:
                self._judge_turn(message)
            trail.advance(message.content, message.index)
            if message.role != "system":
                trail.asked = message.content.key

    def _adopt(self, message: Message, *, exact_only: bool) -> None:
        trail = self._trail
        match = self._producers.claim(trail.position(), trail.path, exact_only=exact_only)
        if match is None:
            self._totals.unchecked += len(message.thoughts)
        producer = match.producer if match else Producer(self._number, self._request.checked, trail.position())
        origins.bind(self._store, message, producer, guessed=bool(match and match.guessed))

    def _judge_turn(self, message: Message) -> None:
        trail = self._trail
        place, steps, sent = trail.place, len(trail.steps), trail.sent
        leads = []
        turn = None
        for thought in message.thoughts:
            for content in thought.lead:
                trail.advance(content, message.index)
                leads.append(trail.place)
            if origin := origins.find(self._store, thought.signature):
                turn = origin.turn
                self._judge(thought, origin, message.index)
        for lead in leads:
            del trail.path[lead]
        del trail.steps[steps:]
        trail.place = place
        if turn is None:
            key = message.content.key
            keys = [("turn", place, key, sent), ("turn", key), ("reply", place), ("reply", trail.asked, sent)]
            known = (self._store.get(*k) for k in keys)
            turn = next((found for found in known if found is not None), ())
        present = {thought.signature for thought in message.thoughts}
        if present.issuperset(turn):
            return
        for run in origins.runs(self._store, turn):
            partly_sent = not present.isdisjoint(run)
            for signature, origin in run.items():
                if signature not in present and not origin.reported:
                    self._left_out(origin, message, partly_sent=partly_sent)

    def _judge(self, thought: Thought, origin: Origin, index: int) -> None:
        trail = self._trail
        trail.sent = thought.signature
        self._totals.replayed += not origin.replayed
        origin.replayed = True
        same = (origin.setup, origin.place) == (trail.setup, trail.place) and causes.survives(trail, origin)
        chained = origin.follows == trail.valid or (trail.valid is None and not origin.joined)
        if thought.text == origin.text and (not origin.bound or (same and chained)):
            trail.valid = thought.signature
            return
        self._any_invalid = True
        if origin.reported or not self._request.checked:
            return
        path = f"messages.{index}.content.{thought.at}"
        if "break" not in self._found:
            if thought.text != origin.text:
                found = [Change("thinking_edited", path, "the text of this thinking block changed")]
            else:
                what = "the thinking block that came before this one is missing, or another is in its place"
                found = causes.differences(trail, origin, index) or [Change("thinking_missing", path, what)]
            self._open("break", origin, found)
        elif origin.place != trail.place:
            self._add_later_edit(origin, index)
        self._count("break", origin, path)

    def _add_later_edit(self, origin: Origin, index: int) -> None:
        """A new prompt or tool list fails the first block, which would hide an edit further on."""
        found = self._found["break"]
        if all(change.place in ("system", "tools") for change in found.changes):
            since = "" if origin.request == found.made_by else f" (since request {origin.request})"
            later = [replace(c, what=c.what + since) for c in causes.edits(self._trail, origin, index)]
            self._found["break"] = replace(found, changes=tuple(dict.fromkeys([*found.changes, *later])))

    def _left_out(self, origin: Origin, message: Message, *, partly_sent: bool) -> None:
        path = f"messages.{message.index}"
        if partly_sent:
            what = "only part of a run of adjacent thinking blocks went back"
            self._open("break", origin, [Change("thinking_missing", path, what)])
            self._count("break", origin, path)
            return
        if "left_out" not in self._found:
            self._open("left_out", origin, causes.why_left_out(self._trail, origin, message.index))
        self._count("left_out", origin, path)

    def _open(self, kind: str, origin: Origin, found: list[Change]) -> None:
        self._found.setdefault(kind, Finding(kind, self._number, origin.request, tuple(found), (), origin.guessed))

    def _count(self, kind: str, origin: Origin, path: str) -> None:
        origin.reported = True
        self._blocks[kind].append(path)
        self._totals.invalid += kind == "break"
        self._totals.left_out += kind == "left_out"

    def findings(self, refused: bool) -> list[Finding]:
        findings = [replace(found, thinking=tuple(self._blocks[kind])) for kind, found in self._found.items()]
        if refused and not self._any_invalid and "break" not in self._found:
            what = "the API found a mismatch, but nothing that this log shows has changed"
            findings.append(Finding("break", self._number, None, (Change("outside_request", "request", what),), ()))
        return findings

    def await_reply(self) -> None:
        if self._request.compacts:
            self._trail.summarised(self._number)
        else:
            self._producers.add(Producer(self._number, self._request.checked, self._trail.position()))

    def read_reply(self, reply: Message, checked: bool) -> None:
        trail = self._trail
        if reply.summary:
            self._store.put(trail.summarised(self._number), "summary", reply.summary)
            summaries.note_returned(self._store, reply)
        elif not self._request.compacts:
            origins.bind(self._store, reply, Producer(self._number, checked, trail.position()))
            # By these, a reply is recognised even if it comes back without thinking and something was edited.
            turn = tuple(thought.signature for thought in reply.thoughts)
            self._store.put(turn, "turn", reply.content.key)
            self._store.put(turn, "reply", trail.place)
            if trail.sent:
                self._store.put(turn, "reply", trail.asked, trail.sent)
