"""Each repair alone: what it gives, and that it leaves sound content as it is."""

import pytest

from keepthinking.core.api.blocks import unsendable
from keepthinking.core.repairs import content, refused, tools
from keepthinking.core.repairs.content import text
from keepthinking.core.repairs.refused import Fix
from tests.histories.kit import file, found, image, png

THINKING = {"type": "thinking", "thinking": "", "signature": "s"}
CALL = {"type": "tool_use", "id": "c", "name": "a", "input": {}}


def result(content, **fields):
    return {"type": "tool_result", "tool_use_id": "c", "content": content, **fields}


CASES = [
    ("invalid_json", "user", text("a\ud83d"), text("a?")),
    ("invalid_json", "assistant", {**CALL, "input": {"\udc00": [float("inf")]}}, {**CALL, "input": {"?": ["inf"]}}),
    ("blank_text", "user", result([text(" "), text("a")]), result([text("a")])),
    ("foreign_reasoning", "assistant", {"type": "reasoning_content"}, None),
    ("foreign_reasoning", "user", THINKING, None),
    ("wrong_role", "user", CALL, text('{"id": "c", "input": {}, "name": "a", "type": "tool_use"}')),
    ("image_type", "user", file(png(), "image/gif"), image()),
    (
        "error_result",
        "user",
        result([], status="failed"),
        result("The call failed, and gave no reason.", status="failed"),
    ),
    ("error_result", "user", result([image()], is_error=True), result([text("The call failed."), image()])),
    ("error_result", "user", result("a", is_error=False, status="running"), result("a", status="running")),
    (
        "mixed_search_results",
        "user",
        result([found("a"), text("b")]),
        result([found("a"), {**found("b"), "source": "tool", "title": "Note"}]),
    ),
    (
        "mixed_search_results",
        "user",
        result([{"type": "search_result", "content": [text("a")]}, image()]),
        result([text('{"content": [{"text": "a", "type": "text"}], "type": "search_result"}'), image()]),
    ),
    ("unsendable", "user", unsendable({"type": "audio", "data": b"a"}, "no"), text('{"data": "...", "type": "audio"}')),
    (
        "text_file",
        "user",
        {**file(b"a,b", "text/csv"), "type": "document"},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "a,b"}},
    ),
    ("call_input", "assistant", {**CALL, "input": '{"n": 1}'}, {**CALL, "input": {"n": 1}}),
    ("call_id", "assistant", {**CALL, "id": None}, {**CALL, "id": "call"}),
    ("tool_name", "reply", {**CALL, "name": "a.b"}, {**CALL, "name": "a_b_2e7336dc"}),
    (
        "tool_name",
        "system",
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a.b"}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a_b_2e7336dc"}},
    ),
]


@pytest.mark.parametrize(("rule", "place", "block", "expected"), CASES)
def test_a_rule_gives_exactly_this_because_stored_thinking_is_bound_to_it(rule, place, block, expected):
    blocks, names = content.repaired([block], place)
    assert (blocks, names) == ([expected] if expected else [], (rule,))
    assert content.repaired(blocks, place) == (blocks, ())
    assert rule == "invalid_json" or not content.is_ordinary([block], place.replace("reply", "assistant"))


def test_each_rule_has_a_case():
    assert {case[0] for case in CASES} == {rule.__name__ for rule in content.RULES}


@pytest.mark.parametrize(
    ("place", "block"),
    [
        ("user", text("Café 😀")),
        ("user", result("")),
        ("user", result([image(), text("a")], is_error=False)),
        ("user", {"type": "image", "source": {"type": "url", "url": "https://example.com/a"}}),
        ("assistant", text("\n\n")),
        ("assistant", {**CALL, "name": "functions.a"}),
        ("assistant", {"type": "hologram", "frames": [1]}),
    ],
)
def test_what_the_api_takes_is_left_alone(place, block):
    assert content.repaired([block], place) == ([block], ())


def test_a_schema_as_text_keeps_the_types_that_the_api_accepts():
    schema = {"properties": {"ids[]": {"type": "array"}}, "oneOf": [{"properties": {"n": {"type": "integer"}}}]}
    tool, names = tools.sendable({"name": "a", "input_schema": schema})
    assert (tool["input_schema"]["properties"], names) == ({"n": {"type": "integer"}}, ["tool_schema"])
    assert ('"ids[]"' in tool["description"], tools.sendable(tool)) == (True, (tool, []))


def test_a_strict_tool_is_not_loosened():
    tool = {"name": "a", "strict": True, "input_schema": {"type": "object", "anyOf": []}}
    assert tools.sendable(tool) == (tool, [])


def test_a_fix_finds_its_block_after_the_thinking_has_gone():
    blocks, fixes = [text("a"), {"type": "odd"}], [Fix(0, 1, "sent_as_text")]
    assert (
        refused.fixed([THINKING, *blocks], fixes)[1:]
        == refused.fixed(blocks, fixes)
        == [text("a"), text('{"type": "odd"}')]
    )


def test_guesses_go_from_one_block_to_all_and_spare_the_question():
    blocks = [found for position in range(4) for found in refused.located(position, [text("a"), image(position)])]
    tries = refused.guesses("Could not process image", blocks, [], spared=3)
    assert [[fix.position for fix in fixes] for fixes in tries] == [[2], [0], [1], [0, 1], [0, 1, 2]]
    assert refused.guesses("max_tokens: Field required", blocks, [], spared=3) == []
