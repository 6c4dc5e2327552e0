"""Reads a 400: is it about thinking, about something that we added, or none of our business?"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from . import features
from .blocks import tool_changes
from .content import Json, as_blocks
from .features import Feature

BINDING_ERROR = "The block is bound to a different conversation"  # the one part of that error which is promised
PREFIX_MISMATCH = "prefix_binding_mismatch"
MISMATCH_ALLOWED = "thinking_mismatch_allowed"
_DAMAGED = (
    "Invalid `signature` in `thinking` block",
    "Invalid `data` in `redacted_thinking` block",
    "cannot be modified",
    "final block in an assistant message cannot be",
)
MANY_IMAGES = r"(?i)many-images? requests|too (?:much media|many images)"
# By its words, because Bedrock has no error codes.
_DAMAGED_SUMMARY = r"(?i)compaction block \w+ does not match|invalid signature in compaction block"
_TOOL_CODES = ("tool_reference_unresolved", "tool_name_conflict", "available_tools_limit_exceeded")


class Problem(Enum):
    STALE_THINKING = auto()
    DAMAGED_THINKING = auto()
    DAMAGED_SUMMARY = auto()
    TOO_MANY_TOKENS = auto()
    TOO_MANY_BYTES = auto()
    TOO_MANY_IMAGES = auto()
    BAD_APPENDED_MESSAGE = auto()
    REFUSED_FEATURE = auto()


TOO_BIG = (Problem.TOO_MANY_TOKENS, Problem.TOO_MANY_BYTES, Problem.TOO_MANY_IMAGES)


class Trouble(NamedTuple):
    problem: Problem
    limits: Mapping[str, Any] = {}  # the entries of `Capabilities` that the error shows to be true


@dataclass(frozen=True)
class Sent:
    """A request, and the parts of it that are there because of us. Only an error about those is ours to put right."""

    params: Json
    features: frozenset[Feature] = field(default_factory=frozenset)
    betas: frozenset[str] = field(default_factory=frozenset)
    frozen_tools: bool = False  # `tools` is that of an earlier call


def message_in(error: BaseException) -> str:
    """Without the request's id, so that the same fault gives the same text. Bedrock has an envelope of its own."""
    body = getattr(error, "body", None)
    return str(getattr(error, "api_message", None) or (isinstance(body, dict) and body.get("message")) or error)


def classify(error: BaseException, sent: Sent) -> Trouble | None:
    status = getattr(error, "status_code", None)
    if status not in (400, 422):
        return Trouble(Problem.TOO_MANY_BYTES) if status == 413 else None
    message, code = message_in(error), getattr(error, "error_code", None) or ""
    if BINDING_ERROR in message:
        return Trouble(Problem.STALE_THINKING)
    if any(phrase in message for phrase in _DAMAGED) and "thinking" in message:
        return Trouble(Problem.DAMAGED_THINKING)
    if "prompt is too long" in message or "Input is too long" in message:
        window = re.search(r"> (\d+) maximum", message)
        return Trouble(Problem.TOO_MANY_TOKENS, {"window": int(window[1])} if window else {})
    if re.search(MANY_IMAGES, message):
        return Trouble(Problem.TOO_MANY_IMAGES)
    if re.search(_DAMAGED_SUMMARY, message):
        return Trouble(Problem.DAMAGED_SUMMARY)
    if code.startswith("compaction_"):
        return Trouble(Problem.DAMAGED_SUMMARY) if code.endswith(("_invalid", "_mismatch")) else None
    changes_tools = bool(sent.features & features.TOOL_CHANGES)
    if code in _TOOL_CODES or "Tool reference" in message:
        return Trouble(Problem.BAD_APPENDED_MESSAGE) if changes_tools or sent.frozen_tools else None
    if "input_schema" in message:  # about one tool, however it was sent
        return None
    if limits := _refused(complaint(message), sent):
        return Trouble(Problem.REFUSED_FEATURE, limits)
    about_a_change = re.search(r"tool_(addition|removal)", message) or _points_at_tool_change(message, sent)
    misplaced = features.SYSTEM_MESSAGES in sent.features and "'system' must" in message
    return Trouble(Problem.BAD_APPENDED_MESSAGE) if (changes_tools and about_a_change) or misplaced else None


def is_misuse(error: BaseException) -> bool:
    """Whether the endpoint has a feature, and refuses only the way that this request uses it."""
    return any(re.search(feature.misuse, message_in(error)) for feature in features.ALL if feature.misuse)


def _points_at_tool_change(message: str, sent: Sent) -> bool:
    path = re.search(r"messages\.(\d+)\.content", message)
    named = sent.params.get("messages", [])[int(path[1]) :][:1] if path else ()
    return any(tool_changes(as_blocks(item["content"])) for item in named)


def complaint(message: str) -> str:
    """A validator lists the tags that it would accept, so only the part before that list says what it met."""
    return re.split(r"does not match any|expected tags|Input should be|Allowed roles", message)[0] or message


def _refused(message: str, sent: Sent) -> Mapping[str, Any]:
    for feature in features.ALL:
        if feature in sent.features and feature.refusal and re.search(feature.refusal, message):
            return feature.fallback
    optional = [feature for feature in features.ALL if feature.fallback and feature.beta in sent.betas]
    if named := [feature for feature in optional if feature.beta in message]:
        return {key: value for feature in named for key, value in feature.fallback.items()}
    if optional and re.search(r"(?i)anthropic[-_]beta|beta (flag|header)", message):
        callers = [beta for beta in sent.params.get("betas", ()) if beta not in sent.betas]
        return {} if any(beta in message for beta in callers) else {"betas": False}
    return {}
