import pytest

from keepthinking.testing import text
from keepthinking.testing.api import betas
from tests.fake.chat import DROP, MARKER, Chat, add, refused, system, tool, user

PROMPT = "word" * 1000
HOUR = {**MARKER, "ttl": "1h"}


def read(seen):
    return seen.usage["cache_read_input_tokens"]


def test_each_turn_reads_what_the_last_one_wrote():
    chat = Chat(betas=[betas.INLINE_TOOLS], system=PROMPT, tools=[tool("a")], cache_control=MARKER)
    first = chat.say()
    assert first.cost == 1.25 * first.input_tokens
    second = chat.say("Now.", system(add(tool("b"))))
    assert read(second) == first.input_tokens
    assert second.cost == pytest.approx(0.05 * read(second) + 1.25 * (second.input_tokens - read(second)))


def test_nothing_is_cached_without_a_marker_or_under_the_minimum():
    for chat in (Chat(system=PROMPT), Chat(cache_control=MARKER)):
        seen = chat.talk(1).say()
        assert seen.cost == seen.usage["input_tokens"] == seen.input_tokens


def test_a_change_loses_the_cache_from_its_level_on():
    chat = Chat(system=[text(PROMPT, cache_control=MARKER)], cache_control=MARKER).talk(1)
    assert read(chat.say(tool_choice={"type": "none"})) == 1000
    assert read(chat.say(tools=[tool("a")], thinking=DROP)) == 0


@pytest.mark.parametrize(("added", "hit"), [(19, True), (20, False)])
def test_a_read_looks_back_twenty_positions(added, hit):
    chat = Chat(system=PROMPT, cache_control=MARKER)
    chat.send([user("Hi.")])
    assert bool(read(chat.send([user([text("Hi.")] + [text("More.")] * added)]))) == hit


def test_entries_expire_unless_they_are_read():
    chat = Chat(system=[text(PROMPT, cache_control=HOUR)], cache_control=MARKER)
    first = chat.send([user("Hi.")])
    assert first.cost == 2 * 1000 + 1.25 * (first.input_tokens - 1000)
    for seconds, expected in [(299, first.input_tokens), (299, first.input_tokens), (301, 1000), (3601, 0)]:
        chat.api.advance(seconds)
        assert read(chat.send([user("Hi.")])) == expected


@pytest.mark.parametrize(
    ("markers", "automatic", "words"),
    [
        ([MARKER] * 5, None, "maximum of 4"),
        ([MARKER] * 4, MARKER, "maximum of 4"),
        ([MARKER, HOUR], None, "must not come after"),
        ([HOUR], MARKER, "ttl differs"),
    ],
)
def test_bad_markers(markers, automatic, words):
    with refused(words):
        Chat().send([user([text("Hi.", cache_control=marker) for marker in markers])], cache_control=automatic)
