"""What the application gets of a reply: which calls it may run, and whether the output that it demands is there."""

from ..api.blocks import CALLS
from ..api.content import Json
from ..api.not_run import UNAVAILABLE, UNFINISHED, not_offered
from ..api.params import forced_choice
from ..api.stream import GOES_ON
from ..plan.placement import ending
from ..plan.plan import Plan
from ..repairs.tools import legal_name


def shown(plan: Plan, block: Json, stop_reason: str | None) -> Json:
    """An agent runs any call to a tool that it has, so one that must not run gets a name that no tool has."""
    if block.get("type") != "tool_use":
        return block
    desired, wire, name = plan.desired, plan.delivered.toolbox, block["name"]
    if "tool_name" in desired.tool_repairs:
        given = (tool.get("name") or "" for tool in desired.params["tools"])
        name = next((own for own in given if legal_name(own) == name), name)
    if desired.options.on_mismatch != "monitor":
        in_play = desired.tools or wire.declared or wire.named or name in plan.history.called_tools
        if stop_reason != "tool_use":
            name += UNFINISHED
        elif in_play and not desired.may_run({**block, "name": legal_name(name)}):
            name = not_offered(name, desired.toolbox.offered)
    elif block["name"] in wire.removed:  # the stock class wouldn't have sent its definition
        name += UNAVAILABLE
    return block if name == block["name"] else {**block, "name": name}


def forces_call(plan: Plan) -> bool:
    """The rest of a paused turn needn't repeat the call."""
    checked = plan.desired.options.on_mismatch != "monitor" and forced_choice(plan.desired.params)
    return bool(checked) and "compaction" not in plan.desired.params and ending(plan.history) != "paused"


def is_forced_call(plan: Plan, block: Json) -> bool:
    """`block` is as shown."""
    is_call = block.get("type") in CALLS and not block["name"].endswith(UNAVAILABLE)
    return is_call and plan.desired.params["tool_choice"].get("name") in (None, block["name"])


def missing(plan: Plan, content: list[Json], stop_reason: str | None) -> str:
    """An error's text, if a reply lacks a forced call or breaks off within an output format. `content` is as shown."""
    params = plan.desired.params
    if stop_reason in GOES_ON or plan.desired.options.on_mismatch == "monitor":
        return ""
    if forces_call(plan) and not any(is_forced_call(plan, block) for block in content):
        lacks = f"call to {params['tool_choice'].get('name', 'a tool')}"
    elif (params.get("output_config") or {}).get("format") and stop_reason not in ("end_turn", "tool_use"):
        lacks = "answer in the output format"
    else:
        return ""
    advice = {"max_tokens": " Raise max_tokens.", "end_turn": " For structured output, prefer the API's output format."}
    return f"Claude stopped ({stop_reason}) without a complete {lacks}.{advice.get(str(stop_reason), '')}"
