"""One call to Claude, from the application's history to a reply with its record.

The API binds each thinking block to the `system`, `tools` and messages before it. The application says what it wants
now, but a request may only grow at the end. So each call takes the same steps, with a folder for each:

1. `history/` opens the records on earlier replies, keeps those that still hold, and finds the valid thinking.
2. `plan/` finds the agent, gives up what holds removed text, and appends the remaining difference or starts afresh.
3. `compaction/` gets a summary, if a policy asks for one.
4. `wire/` writes the request, and from the reply a record and a report.

Those steps are functions with frozen results. `Call` alone holds state: chiefly its `Concessions`, which
`remedies.py` replaces after an error so that the next attempt is planned differently.

Nothing here does I/O. `Call.attempt` yields what it needs done, and `sending/exchange.py` does it.
"""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .api import capabilities, pauses, usage
from .api.blocks import after_fallback
from .api.content import Json, as_blocks, without
from .api.errors import Problem, classify, is_misuse
from .api.params import forced_choice, has_threshold, with_edit, with_output_tool
from .api.stream import Assembler
from .compaction.jobs import Jobs
from .compaction.pruning import Pruning, pruning_of
from .compaction.runner import Compactor, Step
from .history.history import History
from .history.read import Histories
from .history.shedding import shed
from .history.stripped import is_stripped
from .history.thinking import Thinking, predict
from .history.turn import Turn
from .options import Options
from .plan import agents, planner
from .plan.concessions import Compacting, Concessions
from .plan.delivered import Caches
from .plan.desired import Desired, desire
from .plan.plan import Plan
from .plan.removal.review import review
from .records.record import Flag
from .remedies import culprit, remedy
from .report import Cause, Loss, Notice, PrefixMismatchError, Report
from .seal import Sealer
from .wire import output
from .wire.cache import visits
from .wire.cache.traffic import Lesson, Traffic
from .wire.drops import mismatch_cause, read_drops
from .wire.reply import View, record_of, report_of
from .wire.request import Request, build

_MOST_RETRIES = 32  # each gives up a feature, some thinking or some content, so this is only a backstop
_NOT_ONLY_TEXT = ("tools", "mcp_servers", "context_management", "fallbacks")
_COUNTED = (
    "model", "messages", "system", "tools", "tool_choice", "thinking", "context_management", "mcp_servers",
    "output_config", "speed", "betas", "extra_headers", "extra_query", "timeout", "user_profile_id", "workspace_id",
)  # fmt: skip


@dataclass(frozen=True)
class Endpoint:
    """Where a call goes, and what this process remembers of it. The core adds to `caches`, and only reads the rest."""

    name: tuple[str, ...]
    platform: str
    refused: Mapping[str, Any]
    jobs: Jobs
    caches: Caches
    traffic: Traffic


@dataclass(frozen=True)
class Result:
    content: list[Json]  # for the application
    stored: str  # to keep with it: the sealed record and the report
    turn: Turn  # both, as the next call will have them
    needed: bool  # False if a later call loses nothing without `stored`
    report: Report
    usage: Json  # with what compaction cost
    pruning: Pruning | None
    header: Json  # the response as the API sent it, without its content
    missing: str  # says what the application demands and the reply lacks
    jobs: tuple[Hashable, ...]  # whose cost is in `usage`
    lesson: Lesson  # for the process's knowledge of its traffic


class Call:
    def __init__(
        self,
        turns: Sequence[Turn],
        params: Json,
        options: Options,
        endpoint: Endpoint,
        sealer: Sealer,
        *,
        view: View | None = None,
        cleared: Callable[[], Sequence[Turn]] | None = None,
    ) -> None:
        """`params` are the arguments of `messages.create` but for `messages`.

        `cleared` gives the turns with `options.clearing` carried out, for an endpoint that refuses to do that.
        """
        if options.compaction and has_threshold(params):
            raise ValueError("The API can't combine compaction= with a compact edit in context_management. Use one.")
        if "compaction" in params:  # the application compacts by hand
            options = replace(options, compaction=None)
        self._turns, self._params, self._options, self._endpoint = turns, params, options, endpoint
        self._sealer, self._view, self._cleared = sealer, view, cleared
        self._retries, self._misused = 0, False
        self._paused: list[Json] = []  # the responses that have been resumed
        self._discarded: list[Json] = []  # the usage of a reply that lacked a forced call
        self._last: tuple[Request, Plan]  # the request that a response or an error is about

    def begin(self, restored: Mapping[int, Turn], notices: Sequence[Notice]) -> None:
        """`restored` has, by index, the whole form of replies that a front end had stripped."""
        # Keyed by the stripped turn too, so that one that is later cleared isn't restored.
        self._restored = {(index, self._turns[index]): whole for index, whole in restored.items()}
        self._notices = dict.fromkeys(notices)
        self._start()

    def _capabilities(self, concessions: Concessions | None) -> capabilities.Capabilities:
        caps = capabilities.lookup(self._params["model"], self._endpoint.platform, self._options.capabilities)
        if refused := {**self._endpoint.refused, **(concessions.refused if concessions else {})}:
            caps = capabilities.limited(caps, refused)
        no_tool_changes = concessions and concessions.no_tool_changes
        return capabilities.limited(caps, {"tool_changes": "none"}) if no_tool_changes else caps

    def _desire(self, history: History) -> Desired:
        params = with_edit(self._params, self._options.clearing) if self._options.clearing else self._params
        if self._options.instead_of_format and not self._caps.structured_output:
            params = with_output_tool(params, self._options.instead_of_format)
        return desire(history, params, self._options, self._caps, self._endpoint.caches.tools)

    def _start(self, earlier: Concessions | None = None) -> None:
        """Read the history, and give up what has been taken away. `earlier` are from a reading with other turns."""
        self._caps, caches = self._capabilities(earlier), self._endpoint.caches
        if self._options.clearing and self._cleared and not self._caps.context_editing:
            self._options, self._turns = replace(self._options, clearing=None), self._cleared()
        turns = self._turns
        if self._restored:
            turns = [self._restored.get((index, turn), turn) for index, turn in enumerate(turns)]
        given = turns
        if self._options.clearing:
            turns = shed(turns, self._options.clearing, self._caps.body_limit)
        histories = Histories(turns, self._sealer, caches.opened)
        self._desired = self._desire(histories.latest)
        history = agents.choose(histories, self._desired, self._caps, caches)
        if history.fixes != histories.latest.fixes:
            self._desired = self._desire(history)
        last = history.latest_in_place
        backoff = last.backoff if last and self._options.compaction else ()
        dropping = last is not None and Flag.KEEP_DROPPING in last.flags
        thinking = predict(history) if turns is given else predict(history).blaming(Cause.RESULTS_TOO_LARGE)
        if self._options.on_mismatch == "monitor" and self._options.stock_needs_thinking_text and not history.updates:
            thinking = thinking.without_blank(Cause.LEFT_OUT_BY_STOCK)
        fresh = Concessions(self._counting_stripped(thinking), compacting=Compacting(backoff), drop_block=dropping)
        reviewed = review(self._desired, self._caps, fresh, caches)
        self._concessions = earlier.carried_to(reviewed) if earlier else reviewed
        self._stored_summary_id = reviewed.thinking.history.summary_id
        self._stored_start, self._handed_over = reviewed.thinking.history.start, history is not histories.latest

    def _counting_stripped(self, thinking: Thinking) -> Thinking:
        """Only the process that made a reply can tell it, once stripped, from an example or another provider's."""
        history, at = thinking.history, thinking.history.last_reply_at
        if at is None or not self._caps.prefix_check or not is_stripped(history.turn(at)):
            return thinking
        if known := visits.remembered(history, at, self._options.scope, self._endpoint.traffic):
            return thinking.missing(known.thinking_blocks, Cause.REPLY_STRIPPED, at)
        if history.latest is None:
            self._notices[Notice.REPLIES_WITHOUT_RECORDS] = None
        return thinking

    def _concede(self, concessions: Concessions) -> None:
        """Take these concessions, and work out again what depends on them."""
        self._concessions, self._caps = concessions, self._capabilities(concessions)
        if self._options.clearing and not self._caps.context_editing:
            self._start(concessions)
        else:
            self._desired = self._desire(concessions.thinking.history)

    def _plan(self, concessions: Concessions, desired: Desired | None = None, **mode: bool) -> Plan:
        return planner.plan(desired or self._desired, self._caps, concessions, self._endpoint.caches, **mode)

    def attempt(self) -> Generator[Step, Any, Request]:
        """Yields each step of a compaction, to be sent its response or its error. Returns the main request."""
        if self._paused:
            request, _ = self._last
            return replace(request, params=pauses.resuming(request.params, self._paused))
        self._check_losses(self._concessions.thinking)
        if (policy := self._options.compaction) and not self._concessions.compacting.finished:
            owner = (self._sealer.name, self._endpoint.name, policy.instructions, self._stored_summary_id)
            plan = partial(self._plan, before_compaction=True)
            compactor = Compactor(policy, self._endpoint.jobs, self._endpoint.traffic, owner, plan, remedy)
            self._concessions, failure = yield from compactor.run(self._concessions)
            if failure:
                error, self._last = failure
                raise error
        return self._request()

    def _request(self, binding: str | None = None, *, in_batch: bool = False) -> Request:
        """The main request, without compacting first."""
        plan = self._plan(self._concessions)
        summary = plan.history.summary
        if summary and summary.signed and not plan.delivered.summarised.signed_id and plan.caps.prefix_check:
            plan = self._plan(plan.concessions.with_summary_as_text())
        self._concessions = plan.concessions
        self._check_losses(plan.thinking)
        self._last = build(plan, self._endpoint.traffic, binding=binding, in_batch=in_batch), plan
        return self._last[0]

    def batch_request(self) -> Request:
        """A batch item can't be retried, so it carries the setting of a retry, unless a loss is to be an error."""
        request = self._request("drop_block" if self._options.on_mismatch == "recover" else None, in_batch=True)
        blocks = (block for message in request.params["messages"] for block in as_blocks(message["content"]))
        if self._last[1].delivered.toolbox.can_wait or any("status" in b for b in blocks if b["type"] == "tool_result"):
            raise ValueError("A batch takes no `wait` tool and no result with a status. Make an ordinary call.")
        return request

    def count_request(self) -> Json:
        """The arguments of `messages.count_tokens`. Counting loses nothing, so it never fails over a mismatch."""
        plan = self._plan(self._concessions, counting_only=True)
        self._last = build(plan, self._endpoint.traffic, binding="drop_block"), plan
        return {key: value for key, value in self._last[0].params.items() if key in _COUNTED}

    def _check_losses(self, thinking: Thinking) -> None:
        # A reply store that is down costs thinking, never the answer.
        excused = Cause.REPLY_STRIPPED if Notice.REPLY_STORE_FAILED in self._notices else None
        losses = tuple(loss for loss in Report(losses=thinking.losses).unwanted if loss.cause != excused)
        if losses and self._options.on_mismatch == "raise":
            raise PrefixMismatchError(Report(thinking.blocks_read, losses))

    def recover(self, error: BaseException) -> bool:
        """Prepare another attempt after `error`, if it is one that we can put right."""
        # What a paused turn has said so far is bound to the request as it was.
        concessions = None if self._paused or self._retries >= _MOST_RETRIES else remedy(error, *self._last)
        if concessions:
            self._retries += 1
            self._misused |= is_misuse(error)
            self._concede(concessions)
        return concessions is not None

    def failure(self, error: BaseException) -> Report | None:
        """The report for a binding 400 that is reaching the caller. Under `on_mismatch="raise"`, it is raised."""
        request, plan = self._last
        trouble = classify(error, request)
        if trouble is None or trouble.problem != Problem.STALE_THINKING:
            return None
        loss = Loss(mismatch_cause(plan, plan.thinking.read), plan.thinking.blocks_read)
        report = Report(losses=(loss,), retries=self._retries, notices=(Notice.REQUEST_FAILED,))
        if self._options.on_mismatch == "raise":
            raise PrefixMismatchError(report) from error
        return report

    def culprit(self, error: BaseException) -> str:
        return culprit(error, *self._last)

    @property
    def endpoint_lacks(self) -> Mapping[str, Any]:
        """The refusals that later calls should expect too. One request's own fault mustn't cost others a feature."""
        return {} if self._misused else self._concessions.refused

    @property
    def expects_only_text(self) -> bool:
        kind = (self._params.get("thinking") or {}).get("type")
        thinks = kind != "disabled" if kind else self._caps.thinks_by_default
        if thinks or any(map(self._desired.params.get, _NOT_ONLY_TEXT)):
            return False
        turns = self._concessions.thinking.history.turns
        return not any(block.get("citations") for turn in turns if turn.role == "user" for block in turn.blocks)

    @property
    def may_fall_back(self) -> bool:
        return "fallbacks" in self._params

    @property
    def demands_output(self) -> bool:
        return bool(output.missing(self._last[1], [], None))

    def _forced_in_words(self) -> bool:
        """Whether the application forces a call that the latest request could only ask for."""
        request, plan = self._last
        return output.forces_call(plan) and not forced_choice(request.params)

    def assembler(self) -> Assembler:
        """For the reply to the latest request."""
        _, plan = self._last
        awaited = partial(output.is_forced_call, plan) if self._forced_in_words() else None
        return Assembler(partial(output.shown, plan), hold_calls=self.may_fall_back, awaited=awaited)

    def resume(self, response: Json) -> bool:
        """Whether there is to be another attempt: to carry on a paused turn, or to ask again for a forced call."""
        stop_reason, (_, plan) = response.get("stop_reason"), self._last
        if stop_reason == "pause_turn" and len(self._paused) < self._options.max_continuations:
            self._paused.append(response)
            return True
        is_first_try = not (self._paused or self._discarded)
        if not (stop_reason in ("end_turn", "stop_sequence", "tool_use") and is_first_try and self._forced_in_words()):
            return False
        if any(output.is_forced_call(plan, output.shown(plan, b, "tool_use")) for b in response["content"]):
            return False
        self._discarded.append(response.get("usage") or {})
        self._options, self._retries = replace(self._options, insist=True), self._retries + 1
        self._start(self._concessions)
        return True

    def finish(self, response: Json) -> Result:
        """The reply to the main request, with its record."""
        request, plan = self._last
        history, compacting = plan.history, plan.concessions.compacting
        response = pauses.joined([*self._paused, response]) if self._paused else response
        drops = read_drops(plan, request, response)
        self._check_losses(drops.thinking)

        assert request.caching is not None
        _, _, visit, previous, lesson = request.caching
        miss = visits.miss_of(previous, visit, history, response)
        visit = visits.completed(visit, response)
        stop_reason = response.get("stop_reason")
        notices = [*self._notices, *compacting.notices, *[Notice.ASKED_AGAIN] * len(self._discarded)]
        notices += [Notice.STILL_PAUSED] if self._paused and stop_reason == "pause_turn" else []
        refusals = [f"{Notice.REFUSED}:{name}" for name in self._concessions.refused]
        so_far = Report(
            changes=("handoff",) * self._handed_over,
            retries=self._retries,
            compacted=history.start - self._stored_start,
            notices=(*notices, *refusals),
            cache_miss=miss,
        )
        report = report_of(plan, request, response, drops, so_far)
        record, updates = record_of(plan, response, drops, visit, self._view)
        remembers = record.thinking_ids or record.state or record.summary_id or record.given_up or record.reported_until
        remembers_more = record.agent or plan.concessions.retired or record.threshold_saw or record.fixes
        noticed = {*report.notices} - {Notice.REPLIES_WITHOUT_RECORDS}
        eventful = report.kept or report.losses or report.retries or noticed or self._options.compaction
        other_usage = [*compacting.usage, *self._discarded, *(paused.get("usage") or {} for paused in self._paused)]
        content = [output.shown(plan, block, stop_reason) for block in after_fallback(response["content"])]
        stored = self._sealer.seal(record.dump(), report.dump())
        reply = Turn.of("assistant", content, stored)
        return Result(
            content=content,
            stored=stored,
            turn=reply,
            needed=bool(remembers or remembers_more or eventful),
            report=report,
            usage=usage.billed(response.get("usage") or {}, other_usage),
            pruning=pruning_of(plan, updates, self._sealer, self._endpoint.caches) if plan.desired.prunes else None,
            header=without(response, "content"),
            missing=output.missing(plan, content, stop_reason),
            jobs=compacting.jobs,
            lesson=visits.with_reply(lesson, plan, reply, record, report),
        )
