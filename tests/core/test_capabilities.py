import pytest

from keepthinking.core.api.capabilities import lookup


@pytest.mark.parametrize(
    ("name", "like"),
    [
        ("global.anthropic.claude-opus-5-6-v1:0", "claude-opus-5-6"),
        ("claude-opus-4-5@20251101", "claude-opus-4-5"),
        ("claude-opus-4-20250514", "claude-3-opus-20240229"),
        ("claude-opus-5-20260601", "claude-opus-5"),
        ("anthropic/claude-sonnet-5.5", "claude-sonnet-5-5"),
        ("claude-haiku-6", "claude-haiku-5-5"),
        ("claude-sonnet-5-10", "claude-sonnet-5-6"),
        ("claude-saga-6", "claude-fable-5-2"),
        ("some-other-model", "claude-3-5-haiku-latest"),
    ],
)
def test_names(name, like):
    assert lookup(name) == lookup(like)


def test_the_models_that_bind_thinking():
    names = [f"{family}-{version}" for family in ("fable", "mythos") for version in ("5", "5-1", "5-2")]
    names += [f"{family}-{version}" for family in ("opus", "sonnet") for version in ("4-6", "5", "5-5", "5-6")]
    assert [name for name in [*names, "haiku-4-5", "haiku-5-5"] if lookup(f"claude-{name}").prefix_check] == [
        *("fable-5-1", "fable-5-2", "mythos-5-1", "mythos-5-2"),
        *("opus-5-5", "opus-5-6", "sonnet-5-5", "sonnet-5-6", "haiku-5-5"),
    ]


def test_a_platform_only_takes_away_and_an_override_has_the_last_word():
    assert lookup("claude-sonnet-4-6", "vertex").tool_changes == "none"
    assert lookup("claude-opus-5-6", "vertex").tool_changes == "reference"
    assert lookup("claude-opus-5-6", "bedrock", {"compaction": True}).compaction
    assert lookup("claude-opus-5-6", "api", {"platform": "bedrock"}) == lookup("claude-opus-5-6", "bedrock")
