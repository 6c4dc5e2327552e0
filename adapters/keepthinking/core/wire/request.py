"""Turns a plan into the arguments of the SDK's `messages.create`, with the beta headers that they need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..api import features
from ..api.blocks import is_signed, is_summary
from ..api.content import Json, without
from ..api.errors import Sent
from ..api.features import Feature
from ..api.params import caller_binding, edits_of, forced_choice, has_threshold, thinking_if_on, with_effort
from ..history.history import NOWHERE
from ..plan.plan import Plan
from ..plan.toolbox import may_need_beta
from ..records.record import Position
from .cache import markers
from .cache.planner import Caching, plan_cache
from .cache.traffic import Traffic
from .messages import Wire, WireIndex, write


@dataclass(frozen=True)
class Request(Sent):
    origins: Mapping[WireIndex, Position] = field(default_factory=dict)
    binding: str | None = None
    """The `prefix_mismatch_behavior` that is sent."""
    is_json: bool = False
    """`messages` holds no file or object for the SDK to read."""
    for_summary: bool = False
    repairs: Sequence[tuple[Position, str]] = ()
    caching: Caching | None = None

    def blocks_before(self, message: WireIndex, block: int) -> list[Json]:
        """Those of the same turn, which is several messages if it was paused."""
        messages, start = self.params["messages"], message
        while self.origins.get(previous := WireIndex(start - 1)) == self.origins[message]:
            start = previous
        earlier = [item for part in messages[start:message] for item in part["content"]]
        return [*earlier, *messages[message]["content"][:block]]


def build(
    plan: Plan, traffic: Traffic, *, binding: str | None = None, stop: Position | None = None, in_batch: bool = False
) -> Request:
    """The request for the positions before `stop`, by default all. `binding` replaces our usual setting."""
    history, desired, toolbox = plan.history, plan.desired, plan.delivered.toolbox
    wire = write(plan, history.end if stop is None else stop)
    params = without(desired.params, "system", "tools", "tool_choice", "betas")
    params["messages"] = wire.messages
    if system := markers.marked_system((plan.first_update.base or {})["system"], desired.system):
        params["system"] = system
    if tools := markers.marked_tools(toolbox.declared, desired.tools):
        params["tools"] = tools
    if desired.tool_choice and (tools or toolbox.offered):
        params["tool_choice"] = desired.tool_choice

    if effort := plan.delivered.request_effort:
        params = with_effort(params, effort)

    ours = set(plan.delivered.features)
    if thinking := _with_binding(plan, binding):
        params["thinking"] = thinking
        ours.add(features.BLOCK_BINDING)
    caching = plan_cache(plan, params, wire, traffic, stop=stop, in_batch=in_batch)
    if "cache_control" in caching.params and "cache_control" not in params:
        ours.add(features.AUTOMATIC_CACHING)
    params = caching.params
    if caching.is_repaired:
        marked = [at for at, turn in wire.unusual.items() if turn.has_marker]
        wire.repairs.append((max(marked, default=NOWHERE), "cache_markers"))

    callers = desired.params["betas"]
    betas = [beta for beta in _betas(plan, params, wire) if beta not in callers] if plan.caps.betas else []
    if callers or betas:
        params["betas"] = [*dict.fromkeys([*callers, *betas])]
    if features.COMPACTION.beta in betas or "compaction" in params:
        ours.add(features.COMPACTION)
    if desired.options.clearing:
        ours.add(features.CONTEXT_EDITING)
    if forced_choice(params):
        ours.add(features.FORCED_TOOL)
    if desired.options.instead_of_format and plan.caps.structured_output:
        ours.add(features.OUTPUT_FORMAT)
    return Request(
        params, frozenset(ours), frozenset(betas), bool(plan.past), wire.origins, caller_binding(params),
        is_json=history.is_json, for_summary=stop is not None, repairs=wire.repairs, caching=caching,
    )  # fmt: skip


def _with_binding(plan: Plan, binding: str | None) -> Json | None:
    """`thinking` with our `block_binding`, if that can be sent."""
    params, caps = plan.desired.params, plan.caps
    if not binding and plan.desired.options.on_mismatch != "monitor":
        binding = "drop_block" if plan.concessions.drop_block else "error"
    thinking = thinking_if_on(params)  # with thinking off, the field is a 400
    if not (binding and thinking and caps.prefix_check and caps.block_binding) or caller_binding(params):
        return None
    return {**thinking, "block_binding": {"prefix_mismatch_behavior": binding}}


def _betas(plan: Plan, params: Json, wire: Wire) -> list[str]:
    caps, delivered = plan.caps, plan.delivered
    blocks = [block for turn in wire.unusual.values() for block in turn.blocks]
    signed = [is_signed(block) for block in blocks if is_summary(block)]
    present = {*params, *(block.get("type") for block in blocks if not is_summary(block))}
    servers = bool(params.get("mcp_servers")) and features.MCP_WITHOUT_TOOLSETS.beta not in plan.desired.params["betas"]
    changes_tools = bool(delivered.features & features.TOOL_CHANGES)
    may_drop = caps.prefix_check or plan.thinking.may_be_from_another_model(params["model"])
    needed: dict[Feature, object] = dict.fromkeys(delivered.features, True) | {
        features.DROP_REPORTS: caller_binding(params) or (caps.drop_reports and may_drop),
        features.TOOLS_BY_VALUE: changes_tools and caps.tool_changes == "value",  # which allows references too
        features.TOOLS_BY_REFERENCE: changes_tools and caps.tool_changes != "value",
        features.COMPACTION: plan.delivered.summarised.signed_id or any(signed),
        features.THRESHOLD_COMPACTION: has_threshold(params) or not all(signed),
        features.CONTEXT_EDITING: edits_of(params, "clear"),
        features.MCP_LISTING: servers and caps.mcp_listing,
        features.MCP: servers and not caps.mcp_listing,
    }
    betas = [item.beta for item in features.ALL if item.beta and (needed.get(item) or present & {*item.used_by})]
    if features.MCP_WITH_IMAGES.beta in plan.desired.params["betas"]:  # which includes the older ones
        betas = [beta for beta in betas if not beta.startswith("mcp-client-")]
    if delivered.betas:  # a dated tool needs its header even after it has been removed
        toolbox = delivered.toolbox
        dated = {*toolbox.by_value, *(key for key, tool in toolbox.declared.items() if may_need_beta(tool))}
        betas += sorted(delivered.betas) if dated - plan.desired.toolbox.declared.keys() else []
    return betas
