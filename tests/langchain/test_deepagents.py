"""Real deep agents."""

from itertools import pairwise

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from deepagents.middleware import SkillsMiddleware, SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from langgraph.checkpoint.memory import InMemorySaver

from keepthinking import ThinkingLostWarning
from keepthinking.langchain import CompactionMiddleware
from keepthinking.testing import Fault, call
from tests.langchain.apps import (
    Thread,
    agent,
    assert_all_kept,
    blocks,
    claude,
    make_tool,
    sent,
    told,
    tool_changes,
    weather,
)

SKILL = "---\nname: booking\ndescription: How to book a trip.\nmetadata:\n  include_tools: book\n---\nCall book.\n"
SCOUT = {"name": "scout", "description": "Finds places.", "system_prompt": "You are the scout.", "tools": [weather]}


@pytest.fixture
def backend(tmp_path):
    (tmp_path / "skills" / "booking").mkdir(parents=True)
    (tmp_path / "skills" / "booking" / "SKILL.md").write_text(SKILL)
    (tmp_path / "AGENTS.md").write_text("The user likes trains.\n")
    return FilesystemBackend(root_dir=tmp_path, virtual_mode=True)


def deep_agent(api, *middleware, mode="invoke", model=None, **options):
    options = {"system_prompt": "You are a travel agent.", "checkpointer": InMemorySaver(), **options}
    return Thread(create_deep_agent(model or claude(api), [weather], middleware=middleware, **options), mode)


def test_the_default_agent(api, mode):
    thread = deep_agent(api, mode=mode)
    thread.ask("The weather?")
    thread.ask("The weather?")
    assert_all_kept(api, 3)
    assert blocks(api.last, "system") == []


@pytest.mark.parametrize("prune", [False, True])
def test_memory_skills_subagents_and_compaction_together(api, mode, backend, prune):
    runs = []
    skills = SkillsMiddleware(backend=backend, sources=["/skills/"], tools=[make_tool("book", runs=runs)])
    policy = CompactionMiddleware(trigger=("messages", 15), keep=("messages", 4), prune=prune)
    thread = deep_agent(api, policy, skills, mode=mode, backend=backend, memory=["/AGENTS.md"], subagents=[SCOUT])

    api.script(call("read_file", file_path="/skills/booking/SKILL.md"), call("book", text="Oslo"), "Booked.")
    thread.ask("Book Oslo.")
    assert tool_changes(api.last) == [("addition", "book")]  # deepagents' own, not repeated
    api.script(
        call("task", description="The weather?", subagent_type="scout"),
        call("weather", text="Oslo"),
        "Rain.",
        "It rains.",
    )
    thread.ask("Ask the scout.")
    api.script("Noted.")
    thread.ask("I fly now.")
    thread.graph.update_state(thread.config, {"memory_contents": {"/AGENTS.md": "The user likes planes.\n"}})
    for _ in range(3):
        thread.ask("The weather?")

    main = [seen for seen in api.requests if "You are the scout." not in seen.system]
    (at,) = [index for index, seen in enumerate(main) if seen.kind == "compaction"]
    assert_all_kept(api, 6, main[:at])
    assert_all_kept(api, 1, [seen for seen in api.requests if seen not in main])
    assert [seen.thinking_kept for seen in main[at + 1 :]] == [2, 3, 4, 5, 6]
    assert runs == [("book", "Oslo")]
    assert "likes trains" in api.last.system
    assert "likes planes" in told(api.last)
    assert ("book" in api.last.tools) != prune  # deepagents offers it while the skill's read is in the state
    assert len(thread.messages) == (14 if prune else 24)
    for before, seen in pairwise(main):
        if "compaction" not in (before.kind, seen.kind):
            assert seen.usage["cache_read_input_tokens"] == before.input_tokens
    assert main[at + 1].usage["cache_read_input_tokens"] > 2000  # the prompt and tools


def test_our_middleware_replaces_the_built_in_summariser(api):
    api.rule = lambda seen: "Noted."
    model = claude(api, profile={"max_input_tokens": 6000})  # the built-in one acts at 85% of this
    thread = deep_agent(api, CompactionMiddleware(trigger=("tokens", 9000)), model=model)
    for _ in range(8):
        thread.ask("word " * 600)
    assert [seen.kind for seen in api.requests if seen.kind != "message"] == ["compaction"]
    assert len(api.requests) == 9
    assert api.failed == []
    assert api.last.thinking_kept == len([block for block in blocks(api.last, "assistant") if "text" in block]) > 0


def test_the_built_in_summariser_strips_thinking_and_the_agent_goes_on(api, mode, backend):
    writer = FakeListChatModel(responses=["They asked."])
    summariser = SummarizationMiddleware(writer, backend=backend, trigger=("messages", 11), keep=("messages", 4))
    thread = deep_agent(api, summariser, mode=mode, backend=backend)
    for city in ["PRIVATE", "Rome", "Bern", "Oslo"]:
        thread.ask(f"The weather in '{city}'?")
    assert "PRIVATE" not in sent(api.last)
    assert (api.failed, api.last.thinking_kept) == ([], 2)


def test_old_arguments_are_truncated(api, mode, backend):
    settings = {"trigger": ("messages", 7), "keep": ("messages", 4), "max_length": 50}
    summariser = SummarizationMiddleware(claude(api), backend=backend, truncate_args_settings=settings)
    thread = deep_agent(api, summariser, mode=mode, backend=backend)
    api.script(call("write_file", file_path="/plan.txt", content="x" * 100 + "PRIVATE"), "Saved.")
    thread.ask("Save it.")
    with pytest.warns(ThinkingLostWarning, match="history_edited"):
        thread.ask("The weather?")
    thread.ask("The weather?")
    assert "PRIVATE" not in sent(api.last)
    assert (api.failed, api.last.thinking_kept) == ([], 3)


def test_a_call_left_open_is_patched(api, mode):
    thread = deep_agent(api, mode=mode, interrupt_on={"weather": True})
    api.script(call("weather", text="Oslo"), "Fine.", "Bye.")
    for question in ["The weather?", "Never mind.", "Thanks."]:
        thread.ask(question)
    assert [message.type for message in thread.messages[:4]] == ["human", "ai", "tool", "human"]
    assert_all_kept(api, 2)


def test_a_result_is_patched_into_the_middle_of_an_older_thread(api, mode):
    saver = InMemorySaver()
    api.script(call("weather", text="Oslo"), "Fine.", "Bye.")
    earlier = agent(api, checkpointer=saver, interrupt_before=["tools"])
    earlier.ask("The weather?")
    earlier.ask("Never mind.")
    thread = deep_agent(api, mode=mode)
    with pytest.warns(ThinkingLostWarning, match="history_edited"):
        thread.run({"messages": [*earlier.messages, ("user", "Thanks.")]})
    assert (api.failed, api.last.thinking_kept) == ([], 1)


def test_an_image_is_replaced_once_the_model_cannot_take_images(api, mode):
    saver, image = InMemorySaver(), {"type": "image", "base64": "iVBORw0KGgoA", "mime_type": "image/png"}
    api.rule = lambda seen: "Noted."
    thread = deep_agent(api, mode=mode, checkpointer=saver)
    thread.ask("Hello.")
    thread.ask([image])
    blind = claude(api, profile={**claude(api).profile, "image_inputs": False})
    with pytest.warns(ThinkingLostWarning, match="history_edited"):
        deep_agent(api, mode=mode, checkpointer=saver, model=blind).ask("Go on.")
    assert image["base64"] not in sent(api.last)
    assert (api.failed, api.last.thinking_kept) == ([], 1)


def test_the_built_in_summariser_recovers_from_an_overflow(api, mode, backend):
    writer = FakeListChatModel(responses=["They asked."])
    summariser = SummarizationMiddleware(writer, backend=backend, trigger=("messages", 99), keep=("messages", 4))
    thread = deep_agent(api, summariser, mode=mode, backend=backend)
    thread.ask("The weather in 'PRIVATE'?")
    thread.ask("The weather?")
    api.script(Fault(400, "prompt is too long: 9 tokens > 8 maximum"))
    thread.ask("The weather?")
    assert "PRIVATE" not in sent(api.last)
    assert (len(api.failed), api.last.thinking_kept) == (1, 1)
