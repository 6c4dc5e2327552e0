"""Tool definitions that the API would refuse, as MCP servers often give. One would take the whole request down."""

import json
import re
from collections.abc import Container
from hashlib import sha256

from ..api.content import Json, without
from ..api.params import tool_type

is_legal = re.compile(r"[a-zA-Z0-9_-]{1,128}").fullmatch
_is_legal_key = re.compile(r"[a-zA-Z0-9_.-]{1,64}").fullmatch
_COMBINATORS = ("oneOf", "anyOf", "allOf")
_TYPES = ("string", "number", "integer", "boolean", "array", "object")


def legal_name(name: str) -> str:
    """The hash keeps `a.b` apart from `a/b` and from a tool that is really called `a_b`."""
    if is_legal(name):
        return name
    return f"{re.sub(r'[^a-zA-Z0-9_-]', '_', name)[:55]}_{sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def _with_schema_as_text(tool: Json) -> Json:
    """Claude reads the whole schema in the description. The API gets only the names and types that it accepts."""
    schema = tool["input_schema"]
    parts = [schema, *(part for key in _COMBINATORS for part in schema.get(key) or () if isinstance(part, dict))]
    fields = {key: field for part in parts for key, field in (part.get("properties") or {}).items()}
    types = {key: field.get("type") if isinstance(field, dict) else None for key, field in fields.items()}
    plain = {key: {"type": kind} if kind in _TYPES else {} for key, kind in types.items() if _is_legal_key(key)}
    words = f"{tool.get('description', '')}\n\nThe input follows this JSON Schema, with all of its properties: "
    described = words.lstrip() + json.dumps(schema, ensure_ascii=False, sort_keys=True)
    return {**tool, "description": described, "input_schema": {"type": "object", "properties": plain}}


def sendable(tool: Json, refused: Container[str] = ()) -> tuple[Json, list[str]]:
    """The tool as it can be sent, and the names of the repairs. The API has `refused` the schemas of some, by name."""
    repairs: list[str] = []
    if tool_type(tool) != "custom" or not isinstance(tool.get("name"), str):
        return tool, repairs
    if not is_legal(tool["name"]):
        tool, repairs = {**tool, "name": legal_name(tool["name"])}, ["tool_name"]
    schema, given = tool.get("input_schema") or {}, tool
    if tool.get("description", "") is None:
        tool = without(tool, "description")
    if schema.get("type") != "object":
        tool = {**tool, "input_schema": {**schema, "type": "object"}}
    illegal = schema.keys() & _COMBINATORS or not all(map(_is_legal_key, schema.get("properties") or ()))
    # The API couldn't hold a strict tool to a schema that is only text.
    if (illegal or tool["name"] in refused) and not tool.get("strict"):
        tool = _with_schema_as_text(tool)
    return tool, repairs if tool is given else [*repairs, "tool_schema"]
