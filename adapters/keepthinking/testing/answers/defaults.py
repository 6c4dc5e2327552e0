"""What the fake says when nothing is scripted: its answers and its summaries."""

import json
import re
from typing import Any

from ..api.blocks import Json, digest
from ..checks.request import Request
from ..script import Reply, call
from ..seen import Seen
from .context import Item

_NOTABLE = re.compile(r"\b(?=\w*\d|[A-Z_]+\b)\w{6,}\b", re.ASCII)
_QUOTED = re.compile(r"(?<!\w)['\"]([^'\"]+)['\"]")
_MAX_NOTABLE = 60
_FORMATS = {
    "date": "2026-01-01",
    "date-time": "2026-01-01T00:00:00Z",
    "time": "00:00:00",
    "email": "someone@example.com",
    "uri": "https://example.com",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def default_reply(request: Request, seen: Seen) -> Reply:
    """Call a tool after a question, else answer. The answer quotes nothing, so a test for leaks won't match it."""
    tools = {name: tool for name, tool in seen.tools.items() if "input_schema" in tool}
    last = [message for message in request.active if message.role != "system"][-1]
    asked = last.role == "user" and all(block["type"] != "tool_result" for block in last.blocks)
    choice = request.tool_choice
    if tools and (request.forces_tool or (asked and choice["type"] != "none")):
        mentioned = [name for name in tools if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", seen.question)]
        name = choice.get("name") or (mentioned or list(tools))[0]
        arguments = _Example(tools.get(name, {}).get("input_schema", {}), seen.question).value()
        return Reply(call(name, **(arguments if isinstance(arguments, dict) else {})))
    if form := request.output_config.get("format") or request.body.get("output_format"):
        return Reply(json.dumps(_Example(form.get("schema", {}), seen.question).value(), ensure_ascii=False))
    answer = f"This is answer {1 + sum(message.role == 'assistant' for message in request.messages)} from the fake."
    stops = [(answer.index(stop), stop) for stop in request.body.get("stop_sequences") or [] if stop in answer]
    if not stops:
        return Reply(answer)
    end, stop = min(stops)
    return Reply(answer[:end] or [], "stop_sequence", fields={"stop_sequence": stop})


def default_summary(items: list[Item]) -> str:
    """Short, but it quotes codes and words in capitals, so that a test can follow one into a summary."""
    text = "\n".join(item.text for item in items if item.section not in ("tools", "prompt"))
    words = [word[:40] for word in dict.fromkeys(_NOTABLE.findall(text))]
    if len(words) > _MAX_NOTABLE:
        words = words[: _MAX_NOTABLE // 2] + words[-_MAX_NOTABLE // 2 :]
    label = "".join(chr(ord("a") + byte % 26) for byte in digest(text, 6))
    return f"Summary {label} of the conversation so far." + (f" It mentions {', '.join(words)}." if words else "")


class _Example:
    """A value that fits a JSON schema. Numbers and quoted strings come from the question while it has any."""

    def __init__(self, root: Json, question: str) -> None:
        self._root = root
        self._numbers = iter(re.findall(r"(?<![\w.])\d{1,15}(?!\w)", question))
        self._strings = iter(_QUOTED.findall(question))

    def value(self) -> Any:
        return self._fit(self._root, 0)

    def _fit(self, schema: Any, depth: int) -> Any:
        if not isinstance(schema, dict) or depth > 16:
            return None
        if "$ref" in schema:
            target: Any = self._root
            for step in schema["$ref"].split("/")[1:]:
                target = target.get(step, {})
            return self._fit(target, depth + 1)
        if "const" in schema or schema.get("enum"):
            return schema["const"] if "const" in schema else schema["enum"][0]
        if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            return self._fit(options[-1 if depth > 6 else 0], depth + 1)
        kind = schema.get("type", "object" if "properties" in schema or not depth else "string")
        kind = kind[0] if isinstance(kind, list) else kind
        if kind == "object":
            # Deep down, only what is required, so that a recursive schema ends.
            fields = schema.get("properties", {})
            wanted = [name for name in fields if name in schema.get("required", ()) or depth < 3]
            return {name: self._fit(fields[name], depth + 1) for name in wanted}
        if kind == "array":
            count = max(schema.get("minItems", 0), int(depth < 6))
            return [self._fit(schema.get("items", {}), depth + 1) for _ in range(count)]
        if kind in ("integer", "number"):
            number: Any = int(next(self._numbers, "1"))
            number = max(number, schema.get("minimum", number), schema.get("exclusiveMinimum", number - 1) + 1)
            return min(number, schema.get("maximum", number), schema.get("exclusiveMaximum", number + 1) - 1)
        if kind == "string":
            string = _FORMATS.get(schema.get("format", "")) or next(self._strings, "example")
            return string.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
        return True if kind == "boolean" else None
