"""The fake's memory between requests, and the choice of each request's reply or fault."""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..api.blocks import Json, is_summary
from ..api.errors import ApiError
from ..api.models import PLATFORMS, find_model
from ..api.streams import cut_in_last_call, events_of, replay
from ..checks.order import ending_digest
from ..checks.request import Request
from ..script import Fault, Reply, as_step
from ..seen import Seen
from ..settings import Settings
from .cache import Cache
from .defaults import default_reply
from .exchange import Exchange

_FAULT_MESSAGES = {429: "Rate limited", 500: "Internal server error", 529: "Overloaded"}


@dataclass
class Outcome:
    """What goes back for one request, whatever carries it."""

    body: Json | None = None
    error: ApiError | None = None
    events: list[Json] | None = None
    delay: float = 0.0
    cut: bool = False  # the connection breaks before the response is complete
    on_delivery: Callable[[], None] = lambda: None  # called if the client is still there after the delay


def _error_of(fault: Fault, *, compacting: bool = False) -> ApiError:
    status = fault.status or 529
    code = fault.code or ("compaction_unavailable" if compacting and status == 529 else None)
    return ApiError(fault.message or _FAULT_MESSAGES.get(status, "A scripted error"), status=status, code=code)


def _delay_or_fail(fault: Fault, seen: Seen, outcome: Outcome) -> None:
    """Apply what a fault does before there is a response."""
    outcome.delay += fault.delay
    if fault.status and not fault.breaks_stream:
        raise _error_of(fault, compacting=seen.kind == "compaction")


def _break_response(fault: Fault, seen: Seen, outcome: Outcome) -> None:
    if fault.cut_after is not None:
        outcome.cut, seen.error = True, "The connection was cut."
        if outcome.events is not None:
            del outcome.events[fault.cut_after :]
        return
    error = _error_of(fault)
    if outcome.events is None:
        raise error
    outcome.events[fault.error_after :] = [error.body()]
    seen.error = error.message


class Engine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.requests: list[Seen] = []
        self.script: deque[Reply | Fault] = deque()
        self.summaries: deque[str | Reply | Fault | None] = deque()
        self.cache = Cache()
        self._paused: set[bytes] = set()
        self._serials = itertools.count()
        self._lock = threading.Lock()

    def serve(self, seen: Seen, version: str, *, stream: bool) -> Outcome:
        gateway, sent = self.settings.gateway, seen.betas
        if gateway and gateway.strips_betas:
            seen.betas = set()
        with self._lock:
            self.requests.append(seen)
            serial = next(self._serials)
            fault = self.script[0] if self.script and isinstance(self.script[0], Fault) else None
            if fault:
                self.script.popleft()
        outcome = Outcome()
        try:
            if fault:
                _delay_or_fail(fault, seen, outcome)
            if gateway:
                gateway.check(seen.body, sent)
            exchange = Exchange(self._request(seen, version), seen, self.cache, self._paused, serial)
            self._respond(exchange, seen, fault, outcome, stream=stream)
        except ApiError as error:
            seen.status, seen.error, seen.response, outcome.error = error.status, error.message, None, error
            seen.thinking_kept = seen.thinking_stale = seen.thinking_dropped = seen.thinking_made = 0
        return outcome

    def _request(self, seen: Seen, version: str) -> Request:
        settings, platform = self.settings, PLATFORMS[self.settings.platform]
        if seen.size > platform.body_limit:
            raise ApiError("Request exceeds the maximum allowed number of bytes.", status=413)
        if not seen.model:
            raise ApiError("model: Field required")
        model = find_model(settings.aliases.get(seen.model, seen.model))
        if model is None or model.name in platform.missing_models:
            raise ApiError(f"model: {seen.model}", status=404)
        model = replace(model, prefix_check=None) if model.name in platform.unchecked_models else model
        return Request(seen.kind, seen.body, seen.betas, version, seen.model, model, settings)

    def _respond(self, exchange: Exchange, seen: Seen, fault: Fault | None, outcome: Outcome, *, stream: bool) -> None:
        recorded = cut_call = None
        message: Json | None
        if seen.kind == "count_tokens":
            message = exchange.count()
        elif exchange.request.compacts:
            message, fault = self._summarise(exchange, seen, fault, outcome)
        elif (message := exchange.compact_at_threshold()) is None:
            step = self._next_step(seen, fault, outcome)
            if isinstance(step, Fault):
                fault = step
                _delay_or_fail(fault, seen, outcome)
            reply = step if isinstance(step, Reply) else default_reply(exchange.request, seen)
            message, cut_call = exchange.answer(reply), reply.cut_call
            if reply.events and len(message["content"]) == len(reply.blocks()):
                recorded = replay(reply.events, message)
            if message["stop_reason"] == "pause_turn":
                self._paused.add(ending_digest(message["content"]))
        seen.response, seen.usage, outcome.body = message, message.get("usage", {}), message
        if stream:
            outcome.events = list(recorded or events_of(message, exchange.before_fallback))
            if cut_call:
                outcome.events = cut_in_last_call(outcome.events, ends=message["stop_reason"] != "tool_use")
        if fault and fault.breaks_stream:
            _break_response(fault, seen, outcome)

    def _next_step(self, seen: Seen, fault: Fault | None, outcome: Outcome) -> Reply | Fault | None:
        """A reply that a fault breaks, or that the client doesn't wait for, stays in the script for the next try."""
        with self._lock:
            step = self.script[0] if self.script else None
            if step and not fault:
                return self.script.popleft()
            if fault and isinstance(step, Fault):
                step = next((later for later in self.script if isinstance(later, Reply)), None)
            elif fault and step and not fault.breaks_stream:
                outcome.on_delivery = lambda: self._use_up(step)
        if step is None and self.settings.rule and (ruled := self.settings.rule(seen)) is not None:
            return as_step(ruled)
        return step

    def _use_up(self, step: Reply | Fault | None) -> None:
        with self._lock:
            if self.script and self.script[0] is step:
                self.script.popleft()

    def _summarise(
        self, exchange: Exchange, seen: Seen, fault: Fault | None, outcome: Outcome
    ) -> tuple[Json, Fault | None]:
        outcome.delay += self.settings.compaction_delay
        with self._lock:
            step = self.summaries.popleft() if self.summaries else Fault()
        if isinstance(step, Fault):
            _delay_or_fail(step, seen, outcome)
            return exchange.summarise(exchange.default_summary()), step if step.breaks_stream else fault
        if isinstance(step, Reply):
            summary = next((block["content"] for block in step.blocks() if is_summary(block)), None)
            return exchange.summarise(summary, step.stop_reason or "end_turn"), fault
        return exchange.summarise(step), fault
