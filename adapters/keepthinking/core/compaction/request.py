"""Asks for one summary and reads the answer: on-demand compaction, an ordinary call, or another model."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ..api import features
from ..api.blocks import is_summary, is_thinking, unsigned_summary
from ..api.content import Json, as_blocks, is_turn_scoped, text_of, without
from ..api.params import forced_choice, takes_signed_summary, with_output_config
from ..history.history import positions
from ..plan.desired import Desired, has_app_text
from ..plan.plan import Plan
from ..policy import LONGEST_INSTRUCTIONS, Compaction, Summariser
from ..prompt.text import source_of
from ..records.record import TEXTS, Appended, Position, Seen
from ..wire.cache.traffic import Traffic
from ..wire.request import Request, build

SUMMARY_INSTRUCTIONS = (
    "Summarise the conversation so far, so that it can continue from the summary alone. Keep the user's goals, the "
    "decisions, the facts and tool results that still matter, and what remains to be done."
)
_NO_TOOLS = " Do not call any tool. Reply with the summary only."
_LEAST_OUTPUT = 8_192  # hidden thinking counts towards it


class Ask(NamedTuple):
    """A prompt for the application's own summariser."""

    summariser: Summariser
    prompt: str


class Asking(NamedTuple):
    step: Request | Ask
    base_id: str
    saw: Seen
    keeps_thinking: bool  # the kept turns' thinking can survive it


def asking(
    plan: Plan, cut: Position, policy: Compaction, traffic: Traffic, replan: Callable[[Desired], Plan]
) -> Asking:
    """For a summary of the messages before `cut`, with as little in view as may later be taken away."""
    history, desired = plan.history, plan.desired
    private = desired.options.on_prompt_change != "append"
    nothing_seen = history.retirable_summary is None or history.retirable_summary.saw == Seen()
    if private and history.summaries_were_retired and nothing_seen and not plan.thinking.needs_protection:
        # This prompt loses text, and with no thinking at stake the summary can do without it.
        bare = replace(desired, system=None, memory_blocks=[], texts=dict.fromkeys(TEXTS, ""), can_clear=False)
        plan = replan(replace(bare, app_messages=(), joined=()))
    failures = plan.concessions.compacting.failures
    signed = _can_be_signed(plan, cut, has_instructions=bool(policy.instructions or failures))
    request, saw, keeps_thinking = build(plan, traffic, stop=cut), plan.seen(cut), True
    messages, in_view = request.params["messages"], _turn_scoped_in_view(plan, cut) if signed else []
    if not private or all(_may_be_seen(message, plan) for message in in_view):
        saw = saw._replace(turn_scoped=sorted({*saw.turn_scoped, *(message.target for message in in_view)}))
    elif messages[-1]["role"] == "assistant":
        messages.append({"role": "user", "content": "Go on."})  # which clears them
    else:
        while is_turn_scoped(messages[-1]):
            messages.pop()
        keeps_thinking = False
    return Asking(
        _step(request, policy, signed=signed, failures=failures), plan.first_update.base_id, saw, keeps_thinking
    )


def _can_be_signed(plan: Plan, cut: Position, *, has_instructions: bool) -> bool:
    history, caps = plan.history, plan.caps
    if plan.delivered.toolbox.can_wait and any(None in t.results for _, t in history.between(history.start, cut)):
        return False  # the API refuses async calls
    possible = caps.compaction and takes_signed_summary(plan.desired.params)
    return possible and (caps.summary_instructions or not has_instructions)


def _turn_scoped_in_view(plan: Plan, cut: Position) -> list[Appended]:
    """The application's texts that no user message has cleared by then."""
    history = plan.history
    last_user = max((at for at in positions(history.start, cut) if history.turn(at).role == "user"), default=cut)
    messages = [message for at, items in plan.appended().items() if last_user < at <= cut for message in items]
    return [message for message in messages if message.is_turn_scoped and has_app_text(message)]


def _may_be_seen(message: Appended, plan: Plan) -> bool:
    """Not if it has left. A changing part also needs pruning, or the summary would have to go at its next change."""
    desired = plan.desired
    if message.kind not in TEXTS:
        return message.target in desired.app_message_ids
    is_current = all(source_of(part, str(message.content)) in desired.texts[message.kind] for part in message.splices)
    return is_current and desired.prunes and not plan.history.summaries_were_retired


def _step(request: Request, policy: Compaction, *, signed: bool, failures: int) -> Request | Ask:
    """Turn the request for the messages before a cut into one for their summary."""
    params = without(request.params, "context_management", "stop_sequences", "stream", "fallbacks")
    params = with_output_config(params, "format", "task_budget")
    # The usual causes of a failure are too few tokens and a tool call.
    params["max_tokens"] = max(params["max_tokens"], _LEAST_OUTPUT << min(failures, 2))
    if forced_choice(params):
        del params["tool_choice"]
    request, instructions = replace(request, params=params), policy.instructions

    if signed:
        if failures and len(instructions or "") + len(_NO_TOOLS) <= LONGEST_INSTRUCTIONS:
            instructions = (instructions or SUMMARY_INSTRUCTIONS) + _NO_TOOLS
        params["compaction"] = {"type": "summarize", **({"instructions": instructions} if instructions else {})}
        missing = {features.COMPACTION.beta} - {*params.get("betas", ())}
        params["betas"] = [*params.get("betas", ()), *missing]
        ours = {features.COMPACTION, features.SUMMARY_INSTRUCTIONS}
        return replace(request, features=request.features | ours, betas=request.betas | missing)
    ask = (instructions or SUMMARY_INSTRUCTIONS) + _NO_TOOLS
    if summariser := getattr(policy, "summariser", None):
        return Ask(summariser, f"{_transcript(params['messages'])}\n\n{ask}")
    while params["messages"][-1]["role"] == "system":
        params["messages"].pop()
    params["messages"].append({"role": "user", "content": ask})
    if failures and ("tools" in params or features.TOOLS_BY_VALUE in request.features):  # this misses the cache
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

    def line(message: Json) -> str:
        said = [readable(block) for block in as_blocks(message["content"]) if not is_thinking(block)]
        return json.dumps({message["role"]: said}, ensure_ascii=False, default=str)

    lines = [line(message) for message in messages if message["role"] != "system"]
    return "\n".join(["A conversation follows, one message on each line.", *lines])
