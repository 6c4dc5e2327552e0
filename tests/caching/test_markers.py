"""Where the cache markers go, judged by what the fake's cache then reads and writes."""

import json
from itertools import pairwise

import pytest

from keepthinking.core.wire.cache.traffic import Memory
from keepthinking.sending import endpoints
from keepthinking.testing import FakeClaude, call, text, thinking
from keepthinking.timeline import timeline
from tests.benchmarks import workload
from tests.benchmarks.traffic import stories
from tests.benchmarks.traffic.stories import LONG_PROMPT, MCP_TOOLS, TOOLS
from tests.benchmarks.traffic.world import World
from tests.chats import RULES, LangChainChat, tool

PLATFORMS = ["api", "vertex", "bedrock"]


def read(seen):
    return seen.usage["cache_read_input_tokens"]


def written(seen, lifetime):
    return seen.usage["cache_creation"][f"ephemeral_{lifetime}_input_tokens"]


def assert_each_reads_the_last(requests):
    assert [read(seen) for seen in requests[1:]] == [seen.input_tokens for seen in requests[:-1]]


def test_conversations_share_the_prompt_up_to_its_personal_line(world):
    threads = {number: [] for number in range(5)}
    for _ in range(2):
        for number, messages in threads.items():
            world.turn(messages, f"{LONG_PROMPT}\nCustomer: C-{number}{number}7\nNotes: none.", TOOLS)
    first, second = world.api.requests[:5], world.api.requests[5:]

    assert all(read(seen) > seen.input_tokens - 200 for seen in first[2:])
    assert (
        "".join(block["text"] for block in first[4].body["system"]) == f"{LONG_PROMPT}\nCustomer: C-447\nNotes: none."
    )
    assert [(seen.thinking_kept, read(seen)) for seen in second] == [(1, seen.input_tokens) for seen in first]


def test_thinking_made_under_a_split_prompt_is_kept_by_a_process_that_knows_no_split(world):
    for number in range(3):
        world.turn(messages := [], f"{LONG_PROMPT}\nCustomer: C-{number}", TOOLS)
    assert len(world.api.last.body["system"]) == 2
    endpoints.TRAFFIC = Memory()
    world.turn(messages, f"{LONG_PROMPT}\nCustomer: C-2", TOOLS, prompt_cache=False)
    assert (world.api.last.thinking_kept, world.api.failed) == (1, [])


def test_thinking_that_is_stored_without_its_record_keeps_its_split(kind, api):
    for number in range(3):
        chat = kind(api, prompt=f"{LONG_PROMPT}\nCustomer: C-{number}")
        chat.ask()
    chat.set_stored(-1, None)
    chat.ask()
    assert (len(api.last.body["system"]), api.last.thinking_kept, api.failed) == (2, 1, [])


def test_one_off_calls_read_their_prompt_and_stop_writing_their_questions(world):
    for _ in range(8):
        world.turn([], LONG_PROMPT, question=1_000)
    assert all(read(seen) >= 5_000 for seen in world.api.requests[1:])
    assert [seen.usage["cache_creation_input_tokens"] for seen in world.api.requests[3:]] == [0] * 5


def test_prompts_that_never_return_stop_being_written(world):
    stories.one_offs(world, shared=False)
    assert sum(seen.usage["cache_creation_input_tokens"] > 0 for seen in world.api.requests) <= 4


@pytest.mark.parametrize("forgets", [False, True], ids=["one process", "a new process each time"])
def test_after_a_pause_entries_last_an_hour(world, forgets):
    messages = []
    for pause in (30, 900, 900, 900, 0):
        endpoints.TRAFFIC = Memory() if forgets else endpoints.TRAFFIC
        world.turn(messages, RULES, TOOLS)
        world.wait_until(world.now + pause)
    requests = world.api.requests

    assert [bool(written(seen, "1h")) for seen in requests] == [False, False, True, True, True]
    assert_each_reads_the_last(requests[2:])
    reports = [world.framework.adapter.report(message) for message in messages[1::2]]
    assert [report.cache_miss for report in reports] == ["", "", "expired", "", ""]
    assert reports[2].cache_write_tokens == requests[2].input_tokens
    assert "cache missed: expired" in str(timeline(messages))


def test_a_new_conversation_learns_from_the_pauses_of_others(world):
    for messages in ([], []):
        for _ in range(3):
            world.turn(messages, RULES, TOOLS)
            world.wait_until(world.now + 900)
    assert_each_reads_the_last(world.api.requests[3:])


def test_a_short_entry_that_is_alive_is_not_written_again_for_an_hour(world):
    quick, slow = [], []
    world.turn(slow, RULES, TOOLS)
    for _ in range(4):
        world.turn(quick, LONG_PROMPT)
        world.wait_until(world.now + 200)
    world.turn(slow, RULES, TOOLS)
    world.turn(quick, LONG_PROMPT)
    assert (read(world.api.last) > 6_000, written(world.api.last, "1h")) == (True, 0)


def test_one_pause_after_many_quick_steps_is_enough(world):
    messages = []
    for steps in (60, 0, 0):
        world.turn(messages, RULES, TOOLS, steps=steps)
        world.wait_until(world.now + 900)
    assert_each_reads_the_last(world.api.requests[-2:])


def test_one_pause_among_quick_conversations_doesnt_have_their_prompt_written_again(world):
    world.turn(slow := [], LONG_PROMPT, TOOLS)
    for _ in range(3):
        messages = []
        for _ in range(2):
            world.turn(messages, LONG_PROMPT, TOOLS)
            world.wait_until(world.now + 60)
    world.turn(slow, LONG_PROMPT, TOOLS)
    assert (read(world.api.last) > 7_000, written(world.api.last, "1h")) == (True, 0)


def test_pauses_of_over_an_hour_end_the_writes_for_an_hour(world):
    messages = []
    for pause in (900, *[9_000] * 7):
        world.turn(messages, LONG_PROMPT, TOOLS)
        world.wait_until(world.now + pause)
    assert [written(seen, "1h") for seen in world.api.requests[4:]] == [0] * 4


@pytest.mark.parametrize(
    "prompt",
    [
        lambda number: [text(LONG_PROMPT), text(f"\n\nCustomer: C-{number}")],
        lambda number: [text(LONG_PROMPT.replace("\n", " ")), text(f"Customer: C-{number}")],
        lambda number: LONG_PROMPT + "\n" * (1 + number // 2) + f"Customer: C-{number}",
    ],
    ids=["a block that opens with blank lines", "blocks of one line", "more blank lines"],
)
def test_a_shared_start_is_found_at_a_blocks_edge_and_leaves_no_blank_block(api, prompt):
    for number in range(4):
        LangChainChat(api, prompt=prompt(number)).ask()
    assert all(block["text"].strip() for seen in api.requests for block in seen.body["system"])
    assert ([read(seen) >= 5_000 for seen in api.requests[2:]], api.failed) == ([True, True], [])


def test_a_line_that_two_users_have_in_common_is_no_shared_start(kind, api):
    for number, name in enumerate(["Bob", "Carol", "Alice", "Alice", "Alice"]):
        kind(api, prompt=f"{LONG_PROMPT}\nName: {name}\nCard: {number}").ask()
    assert api.last.body["system"][-1]["text"] == "Name: Alice\nCard: 4"


@pytest.mark.parametrize("others", [0, 2], ids=["alone", "beside an application that keeps them"])
def test_once_records_are_seen_to_be_lost_any_worker_keeps_a_new_conversations_thinking(kind, api, monkeypatch, others):
    for number in range(3):
        other = kind(api, prompt="Another application.")
        for _ in range(others):
            other.ask()
        chat = kind(api, prompt=f"{LONG_PROMPT}\nCustomer: C-{number}")
        chat.ask()
        chat.set_stored(-1, None)
        if number == 2:
            monkeypatch.setattr(endpoints, "TRAFFIC", Memory())
        chat.ask()
    assert (api.last.thinking_kept, api.failed) == (1, [])


def test_a_history_whose_old_thinking_the_api_clears_stops_being_written(kind, api):
    chat = kind(api, prompt=LONG_PROMPT)
    for _ in range(8):
        chat.ask(RULES, context_management={"edits": [{"type": "clear_thinking_20251015"}]})
    assert [seen.usage["cache_creation_input_tokens"] for seen in api.requests[5:]] == [0] * 3


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("between", ["tools come and go", "parallel calls", "a long reply"])
def test_the_last_entry_is_found_however_many_blocks_came_between(kind, platform, between):
    if (platform, between) == ("bedrock", "tools come and go"):
        platform = "bedrock-mantle"
    chat = kind(api := FakeClaude(platform=platform), tools=list(TOOLS))
    chat.ask()
    if between == "parallel calls":
        chat.ask("Go", [call("tool_1", query=str(number)) for number in range(18)])
        chat.run_tools()
    elif between == "a long reply":
        chat.ask("Go", [block for number in range(13) for block in (thinking(), text(f"Part {number}."))])
    else:
        for chat.tools in (TOOLS + MCP_TOOLS, TOOLS):
            chat.ask()
    chat.ask()
    assert all(read(seen) > before.input_tokens - 700 for before, seen in pairwise(api.requests))
    assert api.last.thinking_kept == sum(seen.thinking_made for seen in api.requests[:-1])


def test_each_agent_finds_its_own_entry(world):
    stories.two_agents(world)
    requests = world.api.requests
    assert [read(seen) for seen in requests[4::2]] == [seen.input_tokens for seen in requests[1:-4:2]]


def test_the_last_tool_leaves_without_a_miss(kind, api):
    chat = kind(api, tools=[tool("a")])
    chat.ask()
    chat.tools = []
    chat.ask()
    assert (api.last.tools, api.last.thinking_kept) == ({}, 1)
    assert_each_reads_the_last(api.requests)


@pytest.mark.filterwarnings("ignore::keepthinking.ThinkingLostWarning")
def test_a_sliding_window_stops_being_written(world):
    messages = []
    for _ in range(10):
        del messages[:-6]
        world.turn(messages, LONG_PROMPT, question=500)
    assert [(read(seen), seen.usage["cache_creation_input_tokens"]) for seen in world.api.requests[6:]] == [
        (5_000, 0)
    ] * 4


def test_changing_passages_are_never_written(world):
    stories.passages(world)
    assert all(seen.usage["cache_creation_input_tokens"] < 500 for seen in world.api.requests[2:])
    assert world.api.last.thinking_kept == 14


@pytest.mark.parametrize("ttl", [{}, {"ttl": "1h"}])
def test_the_applications_marker_stays_and_the_conversation_is_cached_too(kind, api, ttl):
    marked = tool("a", RULES, cache_control={"type": "ephemeral", **ttl})
    chat = kind(api, tools=[marked])
    for _ in range(4):
        chat.ask()
    assert api.last.body["tools"] == [marked]
    assert_each_reads_the_last(api.requests)


def test_with_four_markers_of_the_applications_we_add_none(kind, api):
    kind(api, tools=[tool(name, RULES, cache_control={"type": "ephemeral"}) for name in "abcd"]).ask()
    assert (json.dumps(api.last.body).count("cache_control"), api.failed) == (4, [])


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("setting", [False, "5m", "1h"])
def test_an_explicit_setting_does_what_it_says(framework, platform, setting):
    with World(framework, seed=1, platform=platform, prompt_cache=setting) as world:
        messages = []
        for _ in range(3):
            world.turn(messages, RULES, TOOLS)
            world.wait_until(world.now + 900)
    for lifetime in ("5m", "1h"):
        assert [bool(written(seen, lifetime)) for seen in world.api.requests] == [setting == lifetime] * 3


def test_questions_on_one_document_share_it(api):
    chat = LangChainChat(api, prompt=None)
    for number in range(6):
        chat.messages = []
        chat.ask([text(LONG_PROMPT), text(f"Question {number}?")])
    assert [read(seen) > 5_000 for seen in api.requests[2:]] == [True] * 4


def test_quick_tool_steps_dont_hide_the_pauses_that_a_new_conversation_can_expect(world):
    for pauses in ((120, 720, 60, 1_000, 0), (900, 0)):
        messages = []
        for pause in pauses:
            world.turn(messages, RULES, TOOLS, steps=3)
            world.wait_until(world.now + pause)
    assert_each_reads_the_last(world.api.requests[-8:])
    assert world.api.last.thinking_kept == 7


def test_an_agent_whose_user_stays_away_for_hours_still_caches_each_tool_loop(world):
    messages = []
    for _ in range(5):
        world.turn(messages, RULES, TOOLS, steps=2)
        world.wait_until(world.now + 9_000)
        assert_each_reads_the_last(world.api.requests[-3:])
    assert not any(written(seen, "1h") for seen in world.api.requests)


def test_a_rare_tool_loop_is_cached_once_it_is_under_way(world):
    for steps in (*[0] * 30, 5):
        world.turn([], RULES, TOOLS, steps=steps)
    assert_each_reads_the_last(world.api.requests[-5:])


def test_a_start_that_is_first_shared_after_a_pause_is_written_for_an_hour(world):
    for number in range(3):
        world.turn([], f"{LONG_PROMPT}\nCustomer: C-{number}")
        world.wait_until(world.now + 600)
    assert read(world.api.last) >= 5_000


def test_the_last_request_of_conversations_that_always_end_there_stops_being_written(world):
    for _ in range(40):
        messages = []
        for _ in range(2):
            world.turn(messages, RULES, question=1_000)
    first, last = world.api.requests[-2:]
    assert (read(last), last.usage["cache_creation_input_tokens"]) == (first.input_tokens, 0)


def test_where_only_text_is_stored_questions_are_kept_for_an_hour_and_tool_steps_are_not(world):
    messages = []
    for _ in range(5):
        world.turn(messages, RULES, TOOLS, steps=2)
        messages[:] = map(world.framework.text_only, messages)
        world.wait_until(world.now + 900)
    requests = world.api.requests[3:]
    assert_each_reads_the_last(requests[::3])
    assert [bool(written(seen, "1h")) for seen in requests[3:]] == [True, False, False] * 3
    assert [seen.thinking_kept for seen in requests] == [0, 1, 2] * 4


def test_agents_whose_prompts_end_with_the_same_details_each_find_their_own_entry(world):
    messages = []
    for prompt in (LONG_PROMPT, stories.OTHER_PROMPT) * 3:
        world.turn(messages, f"{prompt}\nCustomer: C-1041", TOOLS)
    for first in (0, 1):
        assert_each_reads_the_last(world.api.requests[first::2])
    assert [seen.thinking_kept for seen in world.api.requests] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("setting", [True, "1h"])
def test_the_applications_plain_marker_doesnt_keep_a_conversation_from_lasting_an_hour(framework, setting):
    tools = [tool("a", RULES, cache_control={"type": "ephemeral"})]
    with World(framework, seed=1, prompt_cache=setting) as world:
        messages = []
        for _ in range(5):
            world.turn(messages, RULES, tools)
            world.wait_until(world.now + 900)
    assert_each_reads_the_last(world.api.requests[1:])
    assert world.api.last.body["tools"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert framework.adapter.report(messages[-1]).notices == ()


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_long_marker_on_the_request_after_a_short_one_is_repaired(kind, platform):
    chat = kind(api := FakeClaude(platform=platform), tools=[tool("a", RULES, cache_control={"type": "ephemeral"})])
    report = chat.ask(cache_control={"type": "ephemeral", "ttl": "1h"})
    assert (api.failed, report.notices) == ([], ("repaired:cache_markers",))
    assert written(api.last, "1h") == api.last.input_tokens


def test_a_clock_that_goes_back_fails_no_call(world):
    for number, step in enumerate([10, 10, -1, 10, -4_000, 10, 10]):
        world.now += step
        world.turn(messages := [], f"{LONG_PROMPT}\nCustomer: C-{number}")
        world.now += step
        world.turn(messages, f"{LONG_PROMPT}\nCustomer: C-{number}")
    assert ([seen.thinking_kept for seen in world.api.requests], world.api.failed) == ([0, 1] * 7, [])


def test_the_cache_figures_dont_confirm_a_guess_at_one_other_users_prompt(kind):
    def figures(guess):
        endpoints.clear()
        api = FakeClaude()
        users = [("ann", "Initech"), ("bob", "Umbrella"), ("cy", "Acmeco"), *[("guesser", guess)] * 3]
        for number, (user, employer) in enumerate(users):
            notes = workload.prose(number, 1_500)
            kind(api, prompt=f"{RULES}Employer: {employer}\n{RULES}\n{notes}", scope=user).ask()
        return [(read(seen), written(seen, "5m")) for seen in api.requests[3:]]

    assert figures("Acmeco") == figures("Globex")
    assert figures("Acmeco")[0][0] > 500


def test_named_users_share_a_start_once_two_others_have_sent_it(kind, api):
    for number in range(5):
        kind(api, prompt=f"{LONG_PROMPT}\nCustomer: C-{number}", scope=f"user {number}").ask()
    assert [read(seen) >= 5_000 for seen in api.requests] == [False, False, False, True, True]


def test_a_context_edit_may_have_nulls(world):
    edit = {"type": "clear_tool_uses_20250919", "trigger": {"type": "input_tokens", "value": 4_000}}
    world.turn([], RULES, TOOLS, steps=6, context_management={"edits": [edit | {"exclude_tools": None}]})
    assert world.api.last.response["context_management"]["applied_edits"]
    assert world.api.last.thinking_kept == 6


def test_named_users_share_the_starts_of_many_prompts(api):
    for number in range(48):
        prompt = f"{workload.prose(number % 12, 1_000)}\nCustomer: C-{number}"
        LangChainChat(api, prompt=prompt, scope=f"user {number}").ask()
    assert [read(seen) >= 1_000 for seen in api.requests[36:]] == [True] * 12


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize(("setting", "ttl"), [("5m", {}), ("1h", {"ttl": "1h"})])
def test_markers_inside_a_tool_result_stay_where_they_are(platform, setting, ttl):
    chat = LangChainChat(api := FakeClaude(platform=platform), tools=[tool("a")], prompt_cache=setting)
    chat.ask("Go.", call("a"))
    [(call_id, _)], inner = chat.calls(chat.messages[-1]), text(RULES) | {"cache_control": {"type": "ephemeral"}}
    chat.ask([{"type": "tool_result", "tool_use_id": call_id, "content": [inner, text("The rest.")]}])
    report = chat.ask()
    [result] = api.last.body["messages"][2]["content"]
    found = [block.get("cache_control") for block in (*result["content"], result)]
    assert (found, report.notices, api.failed) == ([{"type": "ephemeral", **ttl}, None, None], (), [])


@pytest.mark.parametrize("platform", PLATFORMS)
def test_two_lifetimes_for_the_requests_end_become_the_longer(platform):
    question = [text("Hello.") | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    report = LangChainChat(api := FakeClaude(platform=platform)).ask(question, cache_control={"type": "ephemeral"})
    assert (api.failed, report.notices) == ([], ("repaired:cache_markers:0",))
    assert written(api.last, "1h") == api.last.input_tokens
