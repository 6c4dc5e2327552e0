"""Reads the arguments that the application gives for `messages.create`."""

from collections.abc import Mapping
from typing import Any

from .content import Json, without

DEFAULT_EFFORT = "default"

# The parameters that we read or change. In `extra_body`, they would overwrite ours unseen.
_READ = (
    "system", "tools", "tool_choice", "thinking", "cache_control", "context_management", "metadata", "mcp_servers",
    "output_config", "stop_sequences", "max_tokens", "model", "compaction", "fallbacks", "container", "resumption",
)  # fmt: skip


def normalised(params: Json) -> Json:
    """The caller's arguments with what we must see taken out of `extra_body` and `extra_headers`."""
    if extra := params.get("extra_body"):
        params = params | {key: extra[key] for key in _READ if key in extra} | {"extra_body": without(extra, *_READ)}
    params = {key: value for key, value in params.items() if value is not None}
    if "max_tokens" not in params:
        raise TypeError("max_tokens must be a number of tokens: the API has no default.")
    betas = params.pop("betas", [])
    if isinstance(betas, str):
        raise TypeError(f"betas must be a list of strings, such as [{betas!r}].")
    if headers := params.get("extra_headers"):
        listed, params["extra_headers"] = split_betas(headers)
        betas = [*betas, *listed]
    return params | {"betas": list(betas)}


def split_betas(headers: Mapping[str, Any]) -> tuple[list[str], Json]:
    """The values of the beta header, and the other headers."""
    names = [name for name in headers if name.lower() == "anthropic-beta" and isinstance(headers[name], str)]
    betas = [beta.strip() for name in names for beta in headers[name].split(",") if beta.strip()]
    return betas, without(dict(headers), *names)


def takes_signed_summary(params: Json) -> bool:
    budget = (params.get("output_config") or {}).get("task_budget") or {}
    return not has_threshold(params) and budget.get("remaining") is None


def thinking_if_on(params: Json) -> Json | None:
    """Leaving `thinking` out equals adaptive on the models that bind it."""
    thinking: Json = params.get("thinking") or {"type": "adaptive"}
    return thinking if thinking.get("type") in ("enabled", "adaptive") else None


def caller_binding(params: Json) -> str | None:
    """The application's `prefix_mismatch_behavior`."""
    binding = (params.get("thinking") or {}).get("block_binding") or {}
    setting: str | None = binding.get("prefix_mismatch_behavior") or binding.get("mismatch_behavior")  # Bedrock's alias
    return setting


def tool_type(tool: Json) -> str:
    """`custom` for one of the application's own, which needn't say so."""
    return str(tool.get("type") or "custom")


def forced_choice(params: Json) -> Json | None:
    choice = params.get("tool_choice")
    return choice if isinstance(choice, dict) and choice.get("type") in ("any", "tool") else None


def with_output_config(params: Json, *gone: str, **more: Any) -> Json:
    """With these entries of `output_config` left out or set. An empty one isn't sent."""
    config = without(params.get("output_config", {}), *gone) | more
    return without(params, "output_config") | ({"output_config": config} if config else {})


def with_output_tool(params: Json, tool: Json) -> Json:
    """With a forced call to `tool` in place of the output format."""
    choice = {"type": "tool", "name": tool["name"], "disable_parallel_tool_use": True}
    return with_output_config(params, "format") | {"tools": [*params.get("tools", ()), tool], "tool_choice": choice}


def edits_of(params: Json, kind: str) -> list[Json]:
    """The entries of `context_management` whose type starts with `kind`."""
    edits = (params.get("context_management") or {}).get("edits") or ()
    return [edit for edit in edits if edit.get("type", "").startswith(kind)]


def has_threshold(params: Json) -> bool:
    return bool(edits_of(params, "compact"))


def with_edit(params: Json, edit: Json) -> Json:
    management = params.get("context_management") or {}
    others = [other for other in management.get("edits") or () if other.get("type") != edit["type"]]
    return params | {"context_management": {**management, "edits": [*others, edit]}}  # `clear_thinking` must be first


def user_profile_id(params: Json) -> Any:
    """The SDK sends this argument as a header."""
    headers = {name.lower(): value for name, value in params.get("extra_headers", {}).items()}
    given = params.get("user_profile_id") or params.get("extra_body", {}).get("user_profile_id")
    return given or headers.get("anthropic-user-profile-id")


def effort_of(params: Json) -> str:
    return str((params.get("output_config") or {}).get("effort") or DEFAULT_EFFORT)


def with_effort(params: Json, effort: str) -> Json:
    given = {} if effort == DEFAULT_EFFORT else {"effort": effort}
    return params if effort == effort_of(params) else with_output_config(params, "effort", **given)
