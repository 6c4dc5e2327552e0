"""`keepthinking probe`: invalidates one thinking block on purpose, and sees what the API does by default."""

import textwrap
from typing import Any

import anthropic

from ..core.api import capabilities
from ..core.api.blocks import is_thinking
from ..core.api.content import Json
from ..core.api.errors import BINDING_ERROR, MISMATCH_ALLOWED
from ..core.api.features import DROP_REPORTS
from ..diagnosis.words import inert
from .api import api_errors, live_client, message_of

_SYSTEM = "You are a careful assistant. Answer briefly."
_QUESTION = "Think it through: how many whole numbers below 500 are divisible by 7 or 11, but not by both?"
_MAX_TOKENS = 4_096


def run(model: str) -> int:
    with api_errors(), live_client() as client:
        print(f"Making up to three billed calls to {inert(model)} at {client.base_url.host}.", flush=True)
        outcome, reason = _probe(client, model)
    print(textwrap.fill(f"{outcome}: {reason}", 100))
    return 1 if outcome == "inconclusive" else 0


def _probe(client: Any, model: str) -> tuple[str, str]:
    def ask(system: str, messages: list[Json], **more: Any) -> Json:
        raw = client.messages.with_raw_response.create(
            model=model, max_tokens=_MAX_TOKENS, system=system, messages=messages, **more
        )
        response: Json = raw.json()
        return response

    messages: list[Json] = [{"role": "user", "content": _QUESTION}]
    first = ask(_SYSTEM, messages)
    if not any(map(is_thinking, first["content"])):
        row = capabilities.of_model(model)
        advice = "This model isn't known to run the check." if row and not row.prefix_check else "Try again."
        return "inconclusive", f"the reply had no thinking, so there was nothing to invalidate. {advice}"
    if first["stop_reason"] != "end_turn":
        return "inconclusive", f"the reply stopped early ({inert(str(first['stop_reason']))}). Try again."
    messages += [{"role": "assistant", "content": first["content"]}, {"role": "user", "content": "And below 50?"}]
    changed = f"{_SYSTEM} Use digits."
    # Setting `block_binding` would turn the check on. The header alone only makes the API report what it did.
    try:
        ask(changed, messages)
        entries = ask(changed, messages, extra_headers={"anthropic-beta": DROP_REPORTS.beta}).get(
            "input_transformations"
        )
    except anthropic.BadRequestError as error:
        if BINDING_ERROR in message_of(error):
            return "enforced", "after the system prompt changed, the API refused the earlier thinking with a 400."
        return "inconclusive", f"the request was refused for another reason: {message_of(error)}"
    if any(entry.get("type") == MISMATCH_ALLOWED for entry in entries or ()):
        return "silent", (
            "after the system prompt changed, the API answered 200 and Claude read the stale thinking. "
            "Another request or model may get the 400, so handle both."
        )
    if entries is None:
        return "inconclusive", "the API answered 200 with no report. A gateway may have removed the beta header."
    return "inconclusive", "the API answered 200 and reported no stale thinking. This model may not run the check."
