"""LlamaIndex's tools and tool choices in the API's form."""

from collections.abc import Iterator
from typing import Any

from llama_index.core.tools import ToolMetadata

from ...adapter import Cache, Json

_CHOICES = {"auto": "auto", "any": "any", "required": "any", "none": "none"}
_schemas: Cache[tuple[Any, Json | None]] = Cache(1_024)


def definition(tool: Any) -> Json:
    if isinstance(tool, dict):
        return tool
    metadata = tool.metadata
    described = {"description": metadata.description} if metadata.description else {}  # MCP tools may have None
    return {"name": metadata.get_name(), **described, "input_schema": _input_schema(metadata)}


def _input_schema(metadata: ToolMetadata) -> Json:
    """Pydantic takes half a millisecond over each schema, so one that can't change is worked out once."""
    model = metadata.fn_schema
    if model is None or getattr(metadata.get_parameters_dict, "__func__", None) is not ToolMetadata.get_parameters_dict:
        return metadata.get_parameters_dict()
    core = model.__pydantic_core_schema__  # rebuilding the model replaces it
    entry = _schemas.get(model)
    if entry is None or entry[0] is not core:
        schema = metadata.get_parameters_dict()
        fixed = isinstance(core, dict) and not any(map(_may_change, _nodes(core)))
        _schemas.put(model, (core, schema if fixed else None), 1)
        return schema
    return entry[1] or metadata.get_parameters_dict()


def _nodes(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _nodes(item)


def _may_change(node: Json) -> bool:
    """Whether the application's own code or mutable data goes into this part of the schema."""
    model = node.get("cls")
    hooks = [*node.get("pydantic_js_functions", ()), *node.get("pydantic_js_annotation_functions", ())]
    hooks += [model.model_json_schema] if hasattr(model, "model_json_schema") and model else []
    return bool(
        node.get("pydantic_js_extra")
        or getattr(model, "model_config", {}).get("json_schema_extra")
        or (node.get("type") == "default" and isinstance(node.get("default"), list | dict | set))
        or any(not getattr(hook, "__module__", "").startswith("pydantic.") for hook in hooks)
    )


def choice(given: str | Json, *, parallel: bool) -> Json:
    """Agents give `initial_tool_choice` as a bare name."""
    if isinstance(given, str):
        given = {"type": _CHOICES[given]} if given in _CHOICES else {"type": "tool", "name": given}
    return given if parallel or given.get("type") == "none" else {"disable_parallel_tool_use": True, **given}
