"""Sends each `Report` to the log, to the call's OpenTelemetry span and, if thinking was lost, to `warnings`."""

import logging
import warnings
from typing import Any

from opentelemetry import trace

from ..core.report import Cause, Report, ThinkingLostWarning

logger = logging.getLogger("keepthinking")
logger.addHandler(logging.NullHandler())
_shown: dict[Any, Any] = {}
_ON_EVERY_CALL = {Cause.HISTORY_TRIMMED, Cause.REPLY_STRIPPED, Cause.LEFT_OUT_BY_STOCK}
_NAME = "keepthinking.report"
_IN_LANGFUSE = "langfuse.observation.metadata.keepthinking_report"  # where its SDK puts what is shown as metadata


class Publisher:
    """Made when a call begins. By the end of a stream, another span may be the current one."""

    def __init__(self, thread: str | None) -> None:
        # The id can be a user's text, which mustn't be able to start a line of the log.
        self._thread = thread if thread is None or thread.isprintable() else thread.encode("unicode_escape").decode()
        span = trace.get_current_span()
        # OpenInference's is a proxy, which turns to the parent span as soon as a stream has been opened.
        self._span: trace.Span = getattr(span, "__wrapped__", span)

    def log(self, level: int, what: object, **attributes: object) -> None:
        line = ("%s; thread: %r", what, self._thread) if self._thread else ("%s", what)
        logger.log(level, *line, extra={"keepthinking_thread": self._thread, **attributes})

    def publish(self, report: Report, *, warn: bool = True) -> None:
        self.log(logging.WARNING if report.troubled else logging.INFO, report, keepthinking_report=report)
        span = self._span if self._span.is_recording() else trace.get_current_span()
        if span.is_recording():
            _add_to(span, report)
        if report.unwanted and warn:
            # Without a registry, Python shows every loss. Those that come on every call are shown once.
            registry = _shown if {loss.cause for loss in report.losses} <= _ON_EVERY_CALL else None
            warnings.warn_explicit(ThinkingLostWarning(report), None, "keepthinking", 0, "keepthinking", registry)


def _add_to(span: trace.Span, report: Report) -> None:
    tracer = getattr(getattr(span, "instrumentation_scope", None), "name", None)
    span.set_attribute(_IN_LANGFUSE if tracer == "langfuse-sdk" else _NAME, str(report))
    span.add_event(
        _NAME,
        {
            "keepthinking.kept": report.kept,
            "keepthinking.lost": report.lost,
            "keepthinking.causes": [loss.cause for loss in report.losses],
            "keepthinking.changes": report.changes,
            "keepthinking.retries": report.retries,
            "keepthinking.compacted": report.compacted,
            "keepthinking.notices": report.notices,
            "keepthinking.compaction_error": report.compaction_error,
            "keepthinking.cache_read_tokens": report.cache_read_tokens,
            "keepthinking.cache_write_tokens": report.cache_write_tokens,
            "keepthinking.cache_miss": report.cache_miss,
        },
    )
