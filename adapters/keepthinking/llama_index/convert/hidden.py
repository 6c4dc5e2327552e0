"""Splits a reply into what LlamaIndex can show and the rest, and joins the two again.

The rest is plain JSON, so it outlives a lost secret. `blocks` lists the blocks that LlamaIndex has no type for, each
with the number of shown blocks before it. `fields` has the other fields of shown blocks and citations, under a digest
of the shown part. Nothing is held twice, so what the application edits or removes can't come back.
"""

from collections import Counter

from ...adapter import Json, name_of, without
from ...adapter import blocks as rules

_SHOWN = {"text": ("text",), "thinking": ("thinking", "signature"), "tool_use": ("id", "name", "input")}
_CITED = {"text": ("cited_text",), "source": ("source", "url"), "title": ("title", "document_title")}


class _Names:
    """Names each shown block by its digest and, to tell equal blocks apart, a count."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def of(self, shown: Json) -> str:
        # A call keeps its other fields, such as `caller`, when its name or input is edited.
        name = name_of(shown["id"] if shown["type"] == "tool_use" else without(shown, "cache_control"), 8)
        self._seen[name] += 1
        return f"{name}{self._seen[name]}"


def split(content: list[Json]) -> tuple[list[Json], Json]:
    """The shown blocks, each text followed by its citations as blocks of type `citation`, and the rest."""
    shown: list[Json] = []
    blocks: list[list[object]] = []
    fields: Json = {}
    names, count = _Names(), 0
    for block in content:
        keys = _SHOWN.get(block["type"])
        if keys is None:
            blocks.append([count, block])
        elif block["type"] != "text" or block["text"]:
            count += 1
            shown.append({"type": block["type"]} | {key: block.get(key, "") for key in keys})
            citations = block.get("citations") or ()
            name = names.of(shown[-1])
            visible_keys = (*keys, "citations") if citations else keys
            if extra := without(block, "type", *visible_keys):
                fields[name] = extra
            for citation in citations:
                visible, rest = _split_citation(citation)
                shown.append(visible)
                fields[names.of(visible)] = rest
    return shown, _packed(blocks, fields)


def _packed(blocks: list[list[object]], fields: Json) -> Json:
    return ({"blocks": blocks} if blocks else {}) | ({"fields": fields} if fields else {})


def _split_citation(citation: Json) -> tuple[Json, Json]:
    place = {key: value for key, value in citation.items() if type(value) is int}
    found = {part: key for part, keys in _CITED.items() for key in keys if isinstance(citation.get(key), str)}
    visible = {part: citation[found[part]] if part in found else "" for part in _CITED}
    rest = {"from": found, "other": without(citation, *place, *found.values())}
    return {"type": "citation", **visible, "place": place}, rest


def join(shown: list[Json], rest: Json) -> list[Json]:
    """The API's blocks. A citation that was edited, or that follows no text, is left out."""
    if not rest:
        return [block for block in shown if block["type"] != "citation"]
    fields, names = rest.get("fields", {}), _Names()
    content: list[Json] = []
    for block in shown:
        extra = fields.get(names.of(block), {}) if fields else {}
        if block["type"] != "citation":
            content.append(extra | block)
        elif extra and content and content[-1]["type"] == "text":
            citation = extra["other"] | block["place"] | {key: block[part] for part, key in extra["from"].items()}
            content[-1]["citations"] = [*(content[-1].get("citations") or ()), citation]
    count = len(content)
    for position, block in reversed(rest.get("blocks", ())):
        if block["type"] not in _SHOWN:
            content.insert(min(position, count), block)
    return content


def forgotten(rest: Json, thinks: list[bool]) -> Json:
    """Without thinking and summaries. `thinks` says of each shown block whether it is thinking, which also goes."""
    blocks: list[list[object]] = [
        [position - sum(thinks[:position]), block]
        for position, block in rest.get("blocks", ())
        if not rules.may_remember(block)
    ]
    return _packed(blocks, rest.get("fields", {}))
