"""The rules for a request's top-level parameters."""

from ..api import betas
from ..api.blocks import Json
from ..api.errors import ApiError, expect, expect_only, extra_input, unexpected_betas, unknown_tag
from .request import Request

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_SAMPLING = ("temperature", "top_p", "top_k")
_NO_SAMPLING_SINCE = "2026-10-21"
_PARAMETERS = {
    *_SAMPLING,
    *("anthropic_beta", "anthropic_version", "billing_policy", "cache_control", "compaction", "container"),
    *("context_management", "diagnostics", "fallback_credit_token", "fallbacks", "inference_geo", "max_tokens"),
    *("mcp_servers", "messages", "metadata", "model", "output_config", "output_format", "resumption"),
    *("server_timeout_minutes", "service_tier", "speed", "stop_sequences", "stream", "system", "thinking"),
    *("tool_choice", "tools", "user_profile_id"),
}
_OBJECTS = ("cache_control", "compaction", "context_management", "metadata", "output_config", "thinking", "tool_choice")
_LISTS = ("mcp_servers", "stop_sequences", "tools")
_NEEDS_BETA = {
    "context_management": frozenset({betas.EDITING, betas.THRESHOLD}),
    "fallbacks": betas.FALLBACK,
    "mcp_servers": betas.MCP,
}
_EDITS = {
    "clear_thinking_20251015": betas.EDITING,
    "clear_tool_uses_20250919": betas.EDITING,
    "compact_20260112": betas.THRESHOLD,
}


def check_parameters(request: Request) -> None:
    body = request.body
    if lacking := request.platform.lacks & request.betas:
        raise unexpected_betas(lacking)
    for name, value in body.items():
        if name not in _PARAMETERS or (name in _NEEDS_BETA and value and not _NEEDS_BETA[name] & request.betas):
            raise extra_input(name)
        if name in _OBJECTS + _LISTS and value is not None:
            expect(value, dict if name in _OBJECTS else list, name)
        if name in _SAMPLING and request.version >= _NO_SAMPLING_SINCE:
            raise ApiError(f"`{name}` is not supported in API version {request.version}.")
    if request.kind != "count_tokens":
        expect(body.get("max_tokens"), int, "max_tokens")
    elif name := next((name for name in ("max_tokens", "stream", "metadata", "stop_sequences") if name in body), ""):
        raise extra_input(name)
    if body.get("cache_control") and not request.platform.automatic_cache:
        raise extra_input("cache_control")
    check_effort(request.output_config, "output_config")
    if body.get("thinking") is not None:
        _check_thinking(request, body["thinking"])
    _check_tool_choice(request)
    _check_edits(request)
    if form := request.output_config.get("format"):
        _check_format(request, form)
    if request.compacts:
        _check_compaction(request)


def check_effort(output_config: Json, path: str) -> None:
    if output_config.get("effort") not in (None, *_EFFORTS):
        raise ApiError(f"{path}.effort: Input should be 'low', 'medium', 'high', 'xhigh' or 'max'")


def _check_thinking(request: Request, thinking: Json) -> None:
    kind, model = thinking.get("type"), request.model
    if kind not in ("adaptive", "enabled", "disabled", "between_tools"):
        raise unknown_tag("thinking", kind, "'adaptive', 'between_tools', 'disabled', 'enabled'")
    allowed = {"type"}
    if request.thinking_on:
        allowed |= {"display", "budget_tokens"} if kind == "enabled" else {"display"}
        if betas.BINDING in request.betas:
            allowed.add("block_binding")
    expect_only(thinking, allowed, f"thinking.{kind}")
    if (binding := thinking.get("block_binding")) is not None:
        path = f"thinking.{kind}.block_binding"
        expect(binding, dict, path)
        is_alias = request.platform.is_bedrock and "prefix_mismatch_behavior" not in binding
        expect_only(binding, {"mismatch_behavior" if is_alias else "prefix_mismatch_behavior"}, path)
        if binding.get("prefix_mismatch_behavior") not in (None, "error", "drop_block"):
            raise ApiError(f"{path}.prefix_mismatch_behavior: Input should be 'error' or 'drop_block'")
    if kind not in model.thinking_types:
        if kind == "adaptive":
            raise ApiError("adaptive thinking is not supported on this model")
        if kind == "disabled" and "between_tools" in model.thinking_types:
            raise ApiError('To turn thinking off on this model, send `thinking: {"type": "between_tools"}`.')
        raise ApiError(f'"thinking.type.{kind}" is not supported for this model.')
    if kind == "enabled":
        expect(thinking.get("budget_tokens"), int, "thinking.enabled.budget_tokens")
        if thinking["budget_tokens"] < 1024:
            raise ApiError("thinking.enabled.budget_tokens: Input should be greater than or equal to 1024")
    effort = request.output_config.get("effort")
    if not request.thinking_on and model.message_effort and effort in ("xhigh", "max"):
        raise ApiError(f"output_config.effort: '{effort}' is not supported when thinking is off on this model")


def _check_tool_choice(request: Request) -> None:
    kind = request.tool_choice.get("type")
    if kind not in ("auto", "any", "tool", "none"):
        raise unknown_tag("tool_choice", kind, "'any', 'auto', 'none', 'tool'")
    if kind == "tool":
        expect(request.tool_choice.get("name"), str, "tool_choice.tool.name")
    if request.forces_tool and not request.model.forced_tool:
        raise ApiError('tool_choice: type "tool" and "any" are not supported for this model.')
    if request.forces_tool and request.thinking["type"] == "enabled":
        raise ApiError("Thinking may not be enabled when tool_choice forces tool use.")


def _check_format(request: Request, form: Json) -> None:
    if request.settings.platform == "vertex" and not request.settings.vertex_structured_output:
        raise ApiError(
            "constraints/vertexai.allowedPartnerModelFeatures violated: disallowed feature structured_outputs"
        )
    schema = form.get("schema") or {}
    objects = [schema, *schema.get("$defs", {}).values()]
    fields = [
        (field, name in o.get("required", ())) for o in objects for name, field in o.get("properties", {}).items()
    ]
    if (optional := sum(not required for _, required in fields)) > 24:
        raise ApiError(f"Schemas contains too many optional parameters ({optional}). The limit is 24.")
    if (unions := sum("anyOf" in field or isinstance(field.get("type"), list) for field, _ in fields)) > 16:
        raise ApiError(f"Schemas contains too many parameters with union types ({unions}). The limit is 16.")


def _check_edits(request: Request) -> None:
    expect(request.edits, list, "context_management.edits")
    for n, edit in enumerate(request.edits):
        path = f"context_management.edits.{n}"
        expect(edit, dict, path)
        kind = edit.get("type", "")
        if _EDITS.get(kind) not in request.betas:
            expected = ", ".join(f"'{name}'" for name, beta in _EDITS.items() if beta in request.betas)
            raise unknown_tag(path, kind, expected)
        if kind == "clear_thinking_20251015":
            if n:
                raise ApiError(f"{path}: `clear_thinking_20251015` must be the first edit")
            if isinstance(edit.get("keep"), dict) and edit["keep"].get("value", 1) < 1:
                raise ApiError(f"{path}.keep.value: Input should be greater than 0")
        elif kind == "compact_20260112":
            if not request.model.compaction:
                raise ApiError(f"{path}: compaction is not supported on this model")
            if (edit.get("trigger") or {}).get("value", 50_000) < 50_000:
                raise ApiError(f"{path}.trigger.value: Input should be greater than or equal to 50000")


def _check_compaction(request: Request) -> None:
    body, config = request.body, request.output_config
    if betas.ON_DEMAND not in request.betas:
        raise ApiError(f"compaction: this parameter requires anthropic-beta: {betas.ON_DEMAND}")
    if not request.model.compaction:
        raise (
            extra_input("compaction")
            if request.platform.is_bedrock
            else ApiError("compaction: not supported on this model")
        )
    compaction = body["compaction"]
    if compaction.get("type") != "summarize":
        raise unknown_tag("compaction", compaction.get("type"), "'summarize'")
    expect_only(compaction, {"type", "instructions"}, "compaction")
    if len(compaction.get("instructions") or "") > 16_384:
        raise ApiError("compaction.instructions: String should have at most 16384 characters")
    conflicts = {
        "context_management": body.get("context_management") is not None,
        "stop_sequences": body.get("stop_sequences") is not None,
        "output_config.format": config.get("format") is not None,
        "a forced tool_choice": request.forces_tool,
        "output_config.task_budget.remaining": (config.get("task_budget") or {}).get("remaining") is not None,
    }
    for name, present in conflicts.items():
        if present:
            raise ApiError(f"compaction: cannot be combined with {name}")
