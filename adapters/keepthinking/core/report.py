"""What happened to a call's thinking. One `Report` feeds the warning, the error, the log, the trace and the timeline.

Reports travel unsealed with the reply, so they hold counts and fixed words only: no text and no tool names.
"""

import json
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any


class _Word(StrEnum):
    """Equals, prints and is stored as its name in lower case."""

    __repr__ = str.__repr__


class Cause(_Word):
    """Why thinking was lost. `ADVICE` explains each."""

    HISTORY_EDITED = auto()
    HISTORY_TRIMMED = auto()
    THINKING_EDITED = auto()
    RECORD_MISSING = auto()
    SECRET_OR_SCOPE_CHANGED = auto()
    MESSAGE_NOT_STORED = auto()
    REPLY_STRIPPED = auto()
    LEFT_OUT_BY_STOCK = auto()
    RESULTS_TOO_LARGE = auto()
    TEXT_REMOVED = auto()
    RESTART = auto()
    PROMPT_NOT_STORED = auto()
    PRUNED_BY_ANOTHER_AGENT = auto()
    SUPERSEDED_LIMIT = auto()
    TOOL_STEP_CHANGES = auto()
    UNSUPPORTED_CHANGE = auto()
    MCP_SERVER_REMOVED = auto()
    PLAIN_SUMMARY = auto()
    API_MISMATCH = auto()
    REMOTE_CONTENT_CHANGED = auto()
    CONTENT_REFUSED = auto()
    INVALID_SIGNATURE = auto()
    STALE_THINKING_READ = auto()
    MODEL_BINDING_MISMATCH = auto()
    ORGANIZATION_BINDING_MISMATCH = auto()
    END_USER_BINDING_MISMATCH = auto()
    DROPPED_BY_API = auto()


class Notice(_Word):
    """Something that happened in a call and need not have cost thinking."""

    COMPACTION_STARTED = auto()
    COMPACTION_FAILED = auto()
    SYSTEM_MESSAGES_SUMMARISED = auto()
    CHANGE_WAITING = auto()
    STILL_PAUSED = auto()
    SECRET_OR_SCOPE_CHANGED = auto()
    DROPS_UNREPORTED = auto()
    REQUEST_FAILED = auto()
    ASKED_AGAIN = auto()
    REPLIES_WITHOUT_RECORDS = auto()
    REPLY_STORE_NEEDS_SCOPE = auto()
    REPLY_STORE_FAILED = auto()
    REPAIRED = auto()
    """Reported as `repaired:<rule>`, and for a message as `repaired:<rule>:<its number>`."""
    REFUSED = auto()
    """Reported as `refused:<capability>`."""


_ROUTINE = (Notice.COMPACTION_STARTED, Notice.CHANGE_WAITING, Notice.DROPS_UNREPORTED, Notice.REPLIES_WITHOUT_RECORDS)

ADVICE: dict[str, str] = {
    Cause.HISTORY_EDITED: "an earlier message was edited, inserted or removed. Store messages as they were sent and "
    "append corrections; to shed old tool results, use the API's context editing",
    Cause.HISTORY_TRIMMED: "earlier messages were removed or replaced by a summary. Use compaction instead of trimming",
    Cause.THINKING_EDITED: "thinking, or text before it in its turn, was changed or removed. Store replies whole",
    Cause.RECORD_MISSING: "the record of an earlier reply is missing or damaged. Store replies with their metadata",
    Cause.SECRET_OR_SCOPE_CHANGED: "the records don't open, so the secret or scope changed or they are damaged. Keep "
    "the old secret in the list, and give each conversation one scope",
    Cause.MESSAGE_NOT_STORED: "a request ended with a user message that wasn't stored. Store it, or send it as a "
    "system message, which lapses after that request and costs no thinking",
    Cause.REPLY_STRIPPED: "an earlier reply came back with only its text and calls. Store replies whole, or give the "
    "model a reply_store=",
    Cause.LEFT_OUT_BY_STOCK: "the stock class sends back no thinking whose text is empty, as it is by default, and "
    "on_mismatch='monitor' does the same. Take that option away",
    Cause.RESULTS_TOO_LARGE: "old tool results had to be emptied, because the request was too large to upload. "
    "Send images by file id, or smaller",
    Cause.TEXT_REMOVED: "text left the prompt, the memory or your system messages, so what Claude wrote with it in "
    "view is no longer sent. on_prompt_change='append' keeps all thinking, and leaves removed text readable",
    Cause.RESTART: "the prompt changed under on_prompt_change='restart'",
    Cause.PROMPT_NOT_STORED: "the prompt or tools changed just after a call that lost all its thinking and, "
    "expecting the same of the next, didn't store the prompt. It will be stored again",
    Cause.PRUNED_BY_ANOTHER_AGENT: "one agent's summary replaced messages that another agent's thinking was bound to. "
    "Compact a shared thread without pruning it",
    Cause.SUPERSEDED_LIMIT: "too much replaced text and too many old tools had piled up, so only the current ones were "
    "sent. Turn compaction on, or move changing text into messages",
    Cause.TOOL_STEP_CHANGES: "the prompt changed on consecutive tool steps, and this model may ignore such updates. "
    "Change the prompt between turns, not within one",
    Cause.UNSUPPORTED_CHANGE: "the prompt or tools changed in a way that this endpoint can't take after thinking. "
    "Keep them fixed here, or see the platform table",
    Cause.MCP_SERVER_REMOVED: "a server left mcp_servers, and the API needs it listed while its toolset is on the "
    "wire. Keep it listed and disable its toolset instead",
    Cause.PLAIN_SUMMARY: "the summary had to go as text, or was made by a model that doesn't bind thinking",
    Cause.API_MISMATCH: "the API found that it was made under another prompt, other tools or other messages, as in a "
    "history written without keepthinking or under on_mismatch='monitor'",
    Cause.REMOTE_CONTENT_CHANGED: "the request is unchanged, so the bytes behind an image or document URL, or an MCP "
    "server's tool list, have changed. Send files by value or by file id, and pin MCP tool lists",
    Cause.CONTENT_REFUSED: "the API refused content in an earlier message, such as an image or a dead URL, so that is "
    "now left out or changed in each request. The report's notices say which",
    Cause.INVALID_SIGNATURE: "the API refused a thinking block as damaged or as another provider's. Store replies "
    "whole",
    Cause.STALE_THINKING_READ: "the prompt, tools or messages before it changed, and the API let it through "
    "unchecked. Use on_mismatch='recover', with an endpoint that takes block_binding",
    Cause.MODEL_BINDING_MISMATCH: "this model can't read another model's thinking. It is still sent, and works on "
    "return",
    Cause.ORGANIZATION_BINDING_MISMATCH: "it was made under another account. It is still sent, and works there",
    Cause.END_USER_BINDING_MISMATCH: "it was made for another end user",
    Cause.DROPPED_BY_API: "the API dropped it for a reason that this version doesn't know",
}


@dataclass(frozen=True)
class Loss:
    """`blocks` thinking blocks were lost to `cause`. `message` counts from 0, after the system prompt."""

    cause: str
    blocks: int
    message: int | None = None

    def __str__(self) -> str:
        where = "" if self.message is None else f" at message {self.message}"
        return f"Thinking was lost{where} ({self.cause}): {ADVICE.get(self.cause, ADVICE[Cause.DROPPED_BY_API])}."


@dataclass(frozen=True)
class Report:
    """One call's account. Each loss appears in one report only: that of the call that met it."""

    kept: int = 0
    """Earlier thinking blocks that Claude read."""
    losses: tuple[Loss, ...] = ()
    changes: tuple[str, ...] = ()
    """`prompt`, `data`, `system_message`, `withdrawal`, `tool_added`, `tool_removed`, `effort` or `handoff`."""
    retries: int = 0
    compacted: int = 0
    """Messages newly covered by a summary."""
    notices: tuple[str, ...] = ()
    """Events that need not cost thinking, such as `compaction_failed` or `refused:block_binding`."""
    input_tokens: int = 0
    cache_read_tokens: int = 0
    compaction_error: str = ""
    """With `compaction_failed`: the stop reason, or the error's class and status."""
    cache_write_tokens: int = 0
    cache_miss: str = ""
    """Why the last request's cache entry wasn't read, if it wasn't: `expired`, `changed` or `unknown`."""

    @property
    def lost(self) -> int:
        return sum(loss.blocks for loss in self.losses)

    @property
    def unwanted(self) -> tuple[Loss, ...]:
        """The losses that the application didn't ask for. Any other is neither a warning nor an error."""
        return tuple(loss for loss in self.losses if loss.cause != Cause.RESTART)

    @property
    def troubled(self) -> bool:
        return bool(self.unwanted) or any(notice not in _ROUTINE for notice in self.notices)

    def __str__(self) -> str:
        if self == Report():
            return "no report: this message isn't a reply with a keepthinking record"
        parts = [f"thinking blocks: {self.kept} kept, {self.lost} lost"]
        lists = {"causes": [loss.cause for loss in self.losses], "appended": self.changes, "notices": self.notices}
        parts += [f"{name}: {', '.join(items)}" for name, items in lists.items() if items]
        others = {"compacted": self.compacted, "retries": self.retries, "compaction error": self.compaction_error}
        parts += [f"{name}: {value}" for name, value in others.items() if value]
        return "; ".join(parts)

    def dump(self) -> str:
        losses = [[loss.cause, loss.blocks, loss.message] for loss in self.losses]
        values: list[Any] = [self.kept, self.input_tokens, self.cache_read_tokens, self.changes, losses]
        values += [self.retries, self.compacted, self.notices, self.compaction_error]
        values += [self.cache_write_tokens, self.cache_miss]
        while values and not values[-1]:
            values.pop()
        return json.dumps([value or 0 for value in values], separators=(",", ":"))

    @classmethod
    def load(cls, stored: object) -> "Report | None":
        """The report in a reply's stored string, or None if it has none that can be read."""
        try:
            values = json.loads(stored.split(".", 2)[-1]) if isinstance(stored, str) else None
            if not isinstance(values, list):
                return None
            padded: list[Any] = values + [0] * 11
            kept, tokens, read, changes, losses, retries, compacted, notices, error, written, miss = padded[:11]
            return cls(
                int(kept),
                tuple(Loss(str(why), int(n), None if at is None else int(at)) for why, n, at in losses or ()),
                tuple(map(str, changes or ())),
                int(retries),
                int(compacted),
                tuple(map(str, notices or ())),
                int(tokens),
                int(read),
                str(error or ""),
                int(written),
                str(miss or ""),
            )
        except (ValueError, TypeError, OverflowError, RecursionError):
            return None


def _explain(report: Report) -> str:
    return " ".join(dict.fromkeys(str(loss) for loss in report.losses))


class ThinkingLostWarning(UserWarning):
    """Some of Claude's earlier thinking couldn't be kept. The conversation carries on; `report` has the figures."""

    def __init__(self, report: Report | str) -> None:
        super().__init__(report if isinstance(report, str) else _explain(report))
        self.report = Report() if isinstance(report, str) else report


class PrefixMismatchError(Exception):
    """Raised under `on_mismatch="raise"` in place of losing thinking."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return _explain(self.report)
