"""Replays the API's prefix check over a series of requests, which may be from many conversations."""

from typing import Any

from ...core.api.blocks import after_fallback
from ...core.api.content import Json
from ...core.api.errors import BINDING_ERROR, PREFIX_MISMATCH
from ..findings import Finding, Totals
from ..reading.request import Message, Request, Unreadable, binds_thinking
from ..tracking.producers import Producers
from ..tracking.store import Store
from . import malformed
from .thinking import ThinkingCheck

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
        try:
            request = Request(body)
            reply = _reply_of(request, response)
            mismatched = _says_mismatch(response)
        except (AttributeError, KeyError, TypeError, RecursionError) as error:
            raise Unreadable(f"a block isn't in the form that the Messages API uses ({error!r})") from None
        number = self.totals.requests if number is None else number
        failed = isinstance(response, dict) and response.get("type") == "error"
        self.totals.responses += response is not None
        thinking = ThinkingCheck(self._store, self._producers, self.totals, request, number)
        thinking.read_history()
        findings = thinking.findings(mismatched)
        self.totals.breaks += sum(finding.kind == "break" for finding in findings)
        if reply is not None:
            thinking.read_reply(reply, binds_thinking(response.get("model") or body.get("model")))
        elif not failed:
            thinking.note_unknown_reply()
        return [*self._malformed(request, number), *findings] if failed or response is None else findings

    def _malformed(self, request: Request, number: int) -> list[Finding]:
        new = []
        for name, change in malformed.faults(self._store, request):
            if not self._store.get("fault", name):
                self._store.put(True, "fault", name)
                new.append(change)
        self.totals.malformed += bool(new)
        return [Finding("malformed", number, None, tuple(new), ())] if new else []


def _reply_of(request: Request, response: Any) -> Message | None:
    if not isinstance(response, dict) or not isinstance(response.get("content"), list):
        return None
    return request.message(len(request.messages), {"role": "assistant", "content": after_fallback(response["content"])})


def _says_mismatch(response: Json | None) -> bool:
    if not isinstance(response, dict):
        return False
    entries = response.get("input_transformations") or ()
    dropped = any(entry.get("reason") == PREFIX_MISMATCH for entry in entries)
    return dropped or BINDING_ERROR in str(response.get("error"))
