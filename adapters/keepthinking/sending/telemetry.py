"""Sends each `Report` to the log, to the current OpenTelemetry span and, if thinking was lost, to `warnings`."""

import logging
import warnings
from typing import Any

from opentelemetry import trace

from ..core.report import Report, ThinkingLostWarning

logger = logging.getLogger("keepthinking")
logger.addHandler(logging.NullHandler())
_shown: dict[Any, Any] = {}


def publish(report: Report, *, warn: bool = True) -> None:
    level = logging.WARNING if report.troubled else logging.INFO
    logger.log(level, "%s", report, extra={"keepthinking_report": report})

    span = trace.get_current_span()
    if span.is_recording():
        span.add_event(
            "keepthinking.report",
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
    if report.unwanted and warn:
        # Without a registry, Python shows every loss. Those that come on every call are shown once.
        registry = _shown if {loss.cause for loss in report.losses} <= {"history_trimmed", "reply_stripped"} else None
        warnings.warn_explicit(ThinkingLostWarning(report), None, "keepthinking", 0, "keepthinking", registry)
