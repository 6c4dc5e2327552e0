"""Applications that send the same turns again without going on from them, or that write their histories themselves."""

import pytest

from keepthinking.core.wire.cache.traffic import Memory
from keepthinking.sending import endpoints
from tests.benchmarks.traffic.world import World
from tests.chats import RULES


def ask(world, messages, *, pause=30, **arguments):
    reply = world.framework.answer(world.model, [world.framework.system(RULES), *messages], [], **arguments)
    world.wait_until(world.now + pause)
    return reply


def question(world, tokens=30):
    return world.framework.user(world.text(tokens))


def examples(world):
    """Gives a function that makes up turns, as an application does for its few-shot examples."""
    reply = world.framework.adapter.to_stock([ask(world, [question(world)], pause=0)])[0]
    world.api.requests.clear()
    return lambda: [question(world, 1_500), reply, question(world, 1_500), reply]


def read(world):
    return [seen.usage["cache_read_input_tokens"] for seen in world.api.requests]


def written(world):
    return [seen.usage["cache_creation_input_tokens"] for seen in world.api.requests]


@pytest.mark.parametrize("pause", [60, 900])
def test_many_questions_from_one_stored_reply_read_all_before_it(world, pause):
    world.turn(stored := [], RULES, question=10_000)
    document = world.api.last.input_tokens
    replies = [ask(world, [*stored, question(world)], pause=pause) for _ in range(30)]

    assert min(read(world)[4:]) >= document
    assert {world.framework.adapter.report(reply).cache_miss for reply in replies[3:]} == {""}
    assert world.api.last.thinking_kept == 1


def test_several_samples_of_each_long_problem_read_the_first(world):
    for _ in range(12):
        problem = question(world, 3_000)
        for _ in range(5):
            ask(world, [problem], pause=4)
    assert read(world)[-4:] == [world.api.last.input_tokens] * 4


def test_fixed_examples_are_kept_through_pauses_for_all_users(world):
    fixed = examples(world)()
    for number in range(6):
        ask(world, [*fixed, question(world)], pause=900, scope=f"user {number}")
    assert min(read(world)[3:]) > 3_000


def test_examples_that_differ_each_time_stop_being_written(world):
    chosen = examples(world)
    for _ in range(60):
        ask(world, [*chosen(), question(world)])
    assert written(world)[-10:] == [0] * 10


def test_text_only_conversations_stay_cached_where_no_worker_sees_one_twice(framework):
    workers = [Memory() for _ in range(6)]
    with World(framework, seed=1) as world:
        for number in range(60):
            messages = []
            for turn in range(6):
                world._memories = [workers[(number + turn) % 6]]
                endpoints.TRAFFIC = world._memories[0]
                world.turn(messages, RULES, question=500)
                messages[:] = map(framework.text_only, messages)
    assert read(world)[-5:] == [seen.input_tokens for seen in world.api.requests[-6:-1]]


def test_small_one_off_calls_dont_decide_for_chats_that_open_with_a_document(world):
    for _ in range(40):
        world.turn([], "", question=150)
    messages = [question(world, 3_000)]
    for _ in range(2):
        world.turn(messages, "")
    assert read(world)[-1] == world.api.requests[-2].input_tokens
