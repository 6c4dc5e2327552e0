"""Why a fake's conversations didn't keep their thinking. The verdict is the fake's; the diagnosis says what changed."""

from collections.abc import Sequence

from ..diagnosis import Checker, Finding, Unreadable
from ..diagnosis.explaining.render import Renderer
from ..diagnosis.words import counted, inert
from .seen import Seen

_SHOWN = 5
_ABOUT_THINKING = ("in `thinking` block", "in `redacted_thinking` block", "cannot be modified")


def losses(requests: Sequence[Seen]) -> str:
    """What thinking was lost and why. Empty if none was."""
    numbered = [(number, seen) for number, seen in enumerate(requests, 1) if seen.kind != "count_tokens"]
    last_success = {_retry_key(seen): number for number, seen in numbered if seen.status == 200}
    verdicts = [
        f"Request {number} {verdict}"
        for number, seen in numbered
        if (verdict := _verdict(seen, retried=last_success.get(_retry_key(seen), 0) > number))
    ]
    findings = _diagnose(numbered)
    if not verdicts and all(finding.kind != "left_out" for finding in findings):
        return ""
    renderer = Renderer()
    more = [f"(and {counted(len(verdicts) - _SHOWN, 'more request')})"] * (len(verdicts) > _SHOWN)
    parts = ["\n".join([*verdicts[:_SHOWN], *more]), *map(renderer.finding, findings[:_SHOWN])]
    return "\n\n".join(filter(None, ["Claude's thinking was not kept.", *parts]))


def nothing_replayed(requests: Sequence[Seen]) -> str:
    """Why no thinking was sent back, in which case the test proves nothing. Empty if some was."""
    if any(seen.thinking_kept for seen in requests if seen.kind in ("message", "batch")):
        return ""
    if not requests:
        reason = "No request reached the fake. Does the code under test use another client or a cache?"
    elif not any(seen.thinking_made for seen in requests):
        reason = "No reply had any. Use a model that thinks, such as claude-opus-5-6, and leave thinking on."
    else:
        reason = (
            "No request sent any back. Continue the conversation for another "
            "turn, and check that its history is passed on with the replies whole."
        )
    return f"No thinking was replayed, so this test proves nothing. {reason}"


def _retry_key(seen: Seen) -> str:
    """What a retry of the request would have in common with it: the model and the last user message."""
    messages = seen.body["messages"] if isinstance(seen.body.get("messages"), list) else []
    questions = [m for m in messages if isinstance(m, dict) and m.get("role") == "user"]
    return f"{seen.model} {questions[-1:]}"


def _verdict(seen: Seen, *, retried: bool) -> str:
    if seen.status == 400 and (not retried or any(phrase in str(seen.error) for phrase in _ABOUT_THINKING)):
        return f"was refused with a 400: {inert(seen.mismatch or str(seen.error))}"
    entries = (seen.response or {}).get("input_transformations") or ()
    reason = (
        seen.mismatch or ", ".join(dict.fromkeys(e["reason"] for e in entries)) or "another model or account made it."
    )
    if seen.thinking_stale:
        return f"made Claude read {counted(seen.thinking_stale, 'stale thinking block')}: {reason}"
    if seen.thinking_dropped:
        return f"had {counted(seen.thinking_dropped, 'thinking block')} dropped: {reason}"
    return ""


def _diagnose(numbered: list[tuple[int, Seen]]) -> list[Finding]:
    checker, findings = Checker(), []
    for number, seen in numbered:
        response = seen.response or {"type": "error", "error": {"message": seen.error}}
        try:
            findings += checker.check({"model": seen.model, **seen.body}, response, number)
        except Unreadable:
            continue  # the fake has refused it too, and says why
    return findings
