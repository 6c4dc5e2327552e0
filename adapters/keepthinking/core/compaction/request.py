"""Asks for one summary and reads the answer: on-demand compaction, an ordinary call, or another model."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

from ..api import features
from ..api.blocks import is_summary, is_thinking, unsigned_summary
from ..api.content import Json, as_blocks, text_of, without
from ..api.params import FORCED
from ..policy import LONGEST_INSTRUCTIONS, Compaction, Summariser
from ..wire.request import Request

_INSTRUCTIONS = (
    "Summarise the conversation so far, so that it can continue from the summary alone. Keep the user's goals, the "
    "decisions, the facts and tool results that still matter, and what remains to be done."
)
_NO_TOOLS = " Do not call any tool. Reply with the summary only."
_LEAST_OUTPUT = 8_192  # hidden thinking counts towards it


class Ask(NamedTuple):
    """A prompt for the application's own summariser."""

    summariser: Summariser
    prompt: str


def asking(request: Request, policy: Compaction, *, signed: bool, failures: int) -> Request | Ask:
    """Turn the request for the messages before a cut into one for their summary."""
    params = without(request.params, "context_management", "stop_sequences", "stream", "fallbacks")
    config = without(params.pop("output_config", {}), "format", "task_budget")
    params |= {"output_config": config} if config else {}
    # The usual causes of a failure are too few tokens and a tool call.
    params["max_tokens"] = max(params["max_tokens"], _LEAST_OUTPUT << min(failures, 2))
    if (params.get("tool_choice") or {}).get("type") in FORCED:
        del params["tool_choice"]
    request, instructions = replace(request, params=params), policy.instructions

    if signed:
        if failures and len(instructions or "") + len(_NO_TOOLS) <= LONGEST_INSTRUCTIONS:
            instructions = (instructions or _INSTRUCTIONS) + _NO_TOOLS
        params["compaction"] = {"type": "summarize", **({"instructions": instructions} if instructions else {})}
        missing = {features.COMPACTION.beta} - {*params.get("betas", ())}
        params["betas"] = [*params.get("betas", ()), *missing]
        return replace(request, features=request.features | {features.COMPACTION}, betas=request.betas | missing)
    ask = (instructions or _INSTRUCTIONS) + _NO_TOOLS
    if summariser := getattr(policy, "summariser", None):
        return Ask(summariser, f"{_transcript(params['messages'])}\n\n{ask}")
    while params["messages"][-1]["role"] == "system":
        params["messages"].pop()
    params["messages"].append({"role": "user", "content": ask})
    if "tools" in params or features.TOOLS_BY_VALUE in request.features:
        params["tool_choice"] = {"type": "none"}
    return request


def block_in(outcome: Any, step: Request | Ask) -> Json | None:
    """The summary in a response or a summariser's string, as a compaction block. It may be empty."""
    if isinstance(outcome, str):
        return unsigned_summary(outcome.strip())
    if not isinstance(outcome, dict):
        return None
    if isinstance(step, Request) and "compaction" in step.params:
        return next(filter(is_summary, outcome["content"]), None)
    whole = outcome.get("stop_reason") == "end_turn"
    return unsigned_summary(text_of(outcome["content"])) if whole else None


def failure_in(outcome: Any) -> str:
    """Without the error's message, which may quote the conversation."""
    if isinstance(outcome, Exception):
        parts = [type(outcome).__name__, getattr(outcome, "status_code", None), getattr(outcome, "error_code", None)]
        return " ".join(str(part) for part in parts if part)
    return f"stop_reason {outcome.get('stop_reason')}" if isinstance(outcome, dict) else "empty summary"


def _transcript(messages: list[Json]) -> str:
    """The conversation as text, for a summariser that may be any model. Each message is one line of JSON."""

    def readable(block: Json) -> Any:
        if isinstance(block.get("source"), dict) and block["source"].get("type") == "base64":
            return f"({block['type']})"
        if isinstance(block.get("content"), list):
            return {**block, "content": [readable(item) for item in block["content"]]}
        return block.get("text", without(block, "signature", "encrypted_content", "cache_control"))

    lines = [
        json.dumps(
            {m["role"]: [readable(b) for b in as_blocks(m["content"]) if not is_thinking(b)]}, ensure_ascii=False
        )
        for m in messages
        if m["role"] != "system"
    ]
    return "\n".join(["A conversation follows, one message on each line.", *lines])
