"""Model switches, clouds, gateways, the MCP connector and batches."""

import json
import time
from types import SimpleNamespace

import anthropic
import pytest

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.sending import endpoints, secrets
from keepthinking.testing import FakeClaude, Fault, Gateway, call, text, thinking
from tests.chats import MODEL, SECRET, LangChainChat, assert_sees_current, tool


def changing(chat, turns=4):
    reports = []
    for turn in range(turns):
        chat.prompt += f"Change {turn}.\n"
        chat.tools = [tool("always"), tool(f"tool_{turn % 3}")]
        reports.append(chat.ask())
        assert_sees_current(chat)
    return reports


@pytest.mark.parametrize(
    ("other", "kept", "lost_on_return"),
    [("claude-sonnet-4-6", 3, 0), ("claude-sonnet-5", 5, 0), ("claude-opus-5", 3, 2), ("claude-sonnet-5-6", 3, 2)],
)
def test_to_another_claude_and_back(chat, api, other, kept, lost_on_return, recwarn):
    changing(chat, 2)
    chat.reconfigure(model=other)
    assert [report.lost for report in changing(chat, 2)] == [2, 0]
    assert "model_binding_mismatch" in str(recwarn.pop(ThinkingLostWarning).message)

    chat.reconfigure(model=MODEL)
    assert [report.lost for report in changing(chat, 2)] == [lost_on_return, 0]
    assert (api.last.thinking_kept, api.last.mismatch, api.failed) == (kept, None, [])


def test_a_mismatch_that_a_detour_hid_costs_thinking_only_once(chat, api, recwarn):
    changing(chat, 4)
    chat.reconfigure(model="claude-fable-5-2")
    chat.ask()
    chat.set_stored(3, None)
    chat.ask()
    chat.reconfigure(model=MODEL)
    chat.ask()
    kept = api.last.thinking_kept
    assert (chat.ask().lost, api.last.thinking_kept) == (0, kept + 1)


def test_another_providers_turn_costs_nothing(chat, api):
    changing(chat, 2)
    chat.messages += [chat.user("Hello?"), chat.assistant("From another provider.")]
    changing(chat, 2)
    assert (api.last.thinking_kept, api.failed) == (3, [])


def test_a_newer_model_and_an_alias_are_protected(start, api):
    api.aliases = {"house-model": MODEL}
    for options in ({"model": "claude-opus-7"}, {"model": "house-model", "capabilities": {"like": MODEL}}):
        changing(start(**options))
        assert (api.last.thinking_kept, api.failed) == (3, [])


def test_an_undeclared_alias_still_gets_answers(start, api):
    api.aliases = {"house-model": MODEL}
    chat = start(model="house-model")
    with pytest.warns(ThinkingLostWarning):
        changing(chat)
    assert api.last.status == 200


@pytest.mark.parametrize("platform", ["aws", "foundry", "vertex-anthropic", "vertex", "bedrock-mantle"])
def test_platforms_with_tool_changes_keep_everything(kind, mode, platform):
    with FakeClaude(platform=platform) as api:
        chat = kind(api, mode="call" if mode == "async" else "stream" if mode == "astream" else mode)
        changing(chat, 5)
    assert (api.last.thinking_kept, api.failed) == (4, [])
    assert ("tool_definition" in json.dumps(api.last.body)) == (platform not in ("vertex", "bedrock-mantle"))


def test_where_tools_go_by_reference_a_rewording_is_a_restart(kind):
    api = FakeClaude(platform="vertex")
    chat = kind(api, tools=[tool("a")])
    chat.ask()
    chat.tools = [tool("a", "Reworded.")]
    with pytest.warns(ThinkingLostWarning, match="unsupported_change"):
        chat.ask()
    assert_sees_current(chat)
    assert not api.failed


@pytest.mark.parametrize(("keep", "kept"), [(2, 1), (3, 2), (6, 3)])
def test_where_tools_go_by_reference_a_summary_may_part_a_removal_from_the_return(kind, keep, kept, recwarn):
    chat = kind(api := FakeClaude(platform="vertex"))
    for tools in (["a", "b"], ["a", "b"], ["a"], ["a", "b"]):
        chat.tools = [tool(name) for name in tools]
        chat.ask()
    report = chat.ask(compaction=Compaction(("messages", 9), keep=("messages", keep)))
    assert (bool(report.compacted), api.last.thinking_kept, api.failed) == (True, kept, [])
    assert report.losses == ()
    assert_sees_current(chat)


def test_a_400_that_points_at_our_tool_change_is_recovered_from(start, api):
    chat = start(tools=[tool("a")])
    chat.ask()
    chat.tools = [tool("b")]
    with pytest.warns(ThinkingLostWarning, match="unsupported_change"):
        report = chat.ask("Go", Fault(400, "messages.3.content.0: words that we have never seen"), "Done.")
    assert (report.retries, api.last.thinking_kept, list(api.last.tools)) == (1, 0, ["b"])


def test_changes_that_a_platform_would_refuse_are_predicted(kind):
    chat = kind(api := FakeClaude(platform="vertex"), tools=[tool("a"), tool("b")])
    chat.ask("Go", call("b"))
    chat.prompt, chat.tools = "Another agent.", [tool("a")]
    chat.run_tools(on_prompt_change="restart")
    chat.tools.append(tool("b"))
    with pytest.warns(ThinkingLostWarning, match="unsupported_change"):
        chat.ask()

    chat = kind(foundry := FakeClaude(platform="foundry"))
    foundry.mcp_tools = {"docs": [tool("search")]}
    chat.ask()
    with pytest.warns(ThinkingLostWarning, match="unsupported_change"):
        chat.ask(mcp_servers=[server("docs")])
    assert api.failed == foundry.failed == []


def test_bedrock_runtime_keeps_thinking_through_prompt_changes_and_caches(kind, mode):
    api = FakeClaude(platform="bedrock")
    chat = kind(api, mode=mode, model="global.anthropic.claude-opus-5-6", tools=[tool("a")])
    for turn in range(3):
        chat.prompt += f"Change {turn}.\n"
        report = chat.ask()
    assert report.cache_read_tokens > 500
    assert (api.last.thinking_kept, api.failed) == (2, [])

    chat.set_stored(1, None)
    with pytest.warns(ThinkingLostWarning):
        assert chat.ask().retries == 1


GATEWAYS = {
    "block_binding": (Gateway(refuses=["block_binding"]), 3),
    "cache_control": (Gateway(refuses=["cache_control"]), 3),
    "tool_changes": (Gateway(refuses=["tool_changes"]), 0),
    "system_messages": (Gateway(refuses=["system_messages"]), 0),
    "betas": (Gateway(refuses=["betas"]), 0),
    "strips_betas": (Gateway(strips_betas=True), 0),
    "everything": (Gateway(refuses=["block_binding", "cache_control", "tool_changes", "system_messages", "betas"]), 0),
}


@pytest.mark.parametrize(("gateway", "kept"), GATEWAYS.values(), ids=GATEWAYS)
def test_a_gateway_is_stepped_down_to_once(start, api, mode, gateway, kept, recwarn):
    api.gateway = gateway
    notices = [notice for report in changing(start(mode=mode)) for notice in report.notices]
    assert notices
    assert len(notices) == len(set(notices))
    assert api.last.thinking_kept == kept

    refused = len(api.failed)
    assert not any(report.retries for report in changing(start()))
    assert len(api.failed) == refused


def test_a_gateway_without_betas_still_keeps_thinking_through_prompt_changes(start, api):
    api.gateway = Gateway(refuses=["betas"])
    chat = start(capabilities={"betas": False})
    for turn in range(3):
        chat.prompt += f"Change {turn}.\n"
        chat.ask()
    assert (api.last.thinking_kept, api.last.betas, api.failed) == (2, set(), [])


def test_a_refusal_is_forgotten_in_time(chat, api, monkeypatch):
    api.gateway = Gateway(refuses=["block_binding"])
    chat.ask()
    api.gateway = None
    later = time.monotonic() + endpoints.REFUSALS_LAST + 1
    monkeypatch.setattr(endpoints, "time", SimpleNamespace(monotonic=lambda: later, time=time.time))
    chat.ask()
    assert "block_binding" in api.last.body["thinking"]


def test_a_step_down_that_doesnt_help_is_raised_and_not_remembered(chat, api):
    fault = Fault(400, "The gateway dislikes block_binding, or something else.")
    with pytest.raises(anthropic.BadRequestError, match="something else"):
        chat.ask("Hi", fault, fault)
    chat.step()
    assert "block_binding" in api.last.body["thinking"]


def server(name):
    return {"type": "url", "name": name, "url": f"https://{name}.example/mcp", "authorization_token": f"TOKEN-{name}"}


def test_an_mcp_server_arrives_late_and_its_listing_is_pinned(chat, api, caplog):
    caplog.set_level("DEBUG", "keepthinking")
    api.mcp_tools = {"docs": [tool("search")], "mail": [tool("send")]}
    chat.ask(mcp_servers=[server("docs")])
    both = {"mcp_servers": [server("docs"), server("mail")]}
    assert chat.ask(**both).changes == ("tool_added",)
    api.mcp_tools = {"docs": [tool("search", "Reworded.")], "mail": []}
    chat.save_and_load()
    chat.ask(**both)
    assert (set(api.last.tools), api.last.thinking_kept, api.failed) == ({"mcp:docs", "mcp:mail"}, 2, [])

    opened = [secrets.sealer_for((SECRET,), None, "").open(chat.stored(index)) for index in (1, 3, 5)]
    kept = json.dumps([opened, chat.dump(), api.last.body["messages"]]) + caplog.text
    assert "TOKEN-" not in kept
    assert ".example" not in kept


def test_an_mcp_server_leaves(chat, api):
    api.mcp_tools = {"docs": [tool("search")]}
    chat.ask(mcp_servers=[server("docs")])
    with pytest.warns(ThinkingLostWarning, match="mcp_server_removed"):
        chat.ask()
    chat.ask()
    assert (api.last.tools, api.last.thinking_kept, api.failed) == ({}, 1, [])


def test_an_unpinned_mcp_list_changes(start, api):
    api.mcp_tools = {"docs": [tool("search")]}
    chat = start(capabilities={"mcp_listing": False})
    chat.ask(mcp_servers=[server("docs")])
    api.mcp_tools = {"docs": [tool("search", "Reworded.")]}
    with pytest.warns(ThinkingLostWarning, match="remote_content_changed"):
        chat.ask(mcp_servers=[server("docs")])
    assert chat.ask(mcp_servers=[server("docs")]).kept == api.last.thinking_kept == 1


def test_the_bytes_behind_a_url_change(api):
    # LlamaIndex downloads an image itself, so there this is an edit.
    chat, url = LangChainChat(api), "https://images.example/chart.png"
    api.urls = {url: b"one"}
    chat.ask()
    chat.ask([{"type": "image", "url": url}])
    api.urls = {url: b"two"}
    with pytest.warns(ThinkingLostWarning, match="remote_content_changed"):
        assert chat.ask().lost == 1
    assert chat.ask().kept == api.last.thinking_kept == 2


@pytest.mark.parametrize("announced", [True, False])
def test_a_server_side_fallback_in_the_middle_of_an_answer(start, api, mode, announced):
    marker = {"type": "fallback", "from": {"model": MODEL}, "to": {"model": "claude-opus-4-8"}}
    arguments = {"betas": ["server-side-fallback-2026-07-01"], **({"fallbacks": "default"} if announced else {})}
    chat = start(mode=mode, tools=[tool("first"), tool("second")])
    chat.ask("Go", [thinking(), call("first"), marker, thinking(), text("So."), call("second")], **arguments)
    runnable = [name for _, name in chat.calls(chat.messages[-1]) if announced or name in ("first", "second")]
    assert runnable == ["second"]
    chat.run_tools()
    turn, results = api.last.body["messages"][1:]
    assert [block["type"] for block in turn["content"]] == ["fallback", "thinking", "text", "tool_use"]
    assert (turn["content"][0], len(results["content"])) == (marker, 1)
    assert (api.last.thinking_kept, api.failed) == (1, [])


def test_a_batch_continues_a_conversation(chat, api):
    changing(chat, 2)
    chat.prompt += "In a batch."
    chat.messages.append(chat.user("Next."))
    history, arguments = chat.request({})
    item = chat.model.to_batch_item(history, **arguments)
    assert item.params["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}

    batches = api.client().beta.messages.batches
    api.script("From the batch.")
    batch = batches.create(requests=[{"custom_id": "a", "params": item.params}], betas=item.betas)
    [result] = batches.results(batch.id)
    chat.messages.append(chat.model.from_batch_result(result, history, **arguments))
    assert chat.text(chat.messages[-1]) == "From the batch."
    assert chat.report().notices == ("drops_unreported",)
    chat.ask()
    assert (api.last.thinking_kept, api.failed) == (3, [])
    assert_sees_current(chat)

    with pytest.raises(ValueError, match="expired"):
        chat.model.from_batch_result({"custom_id": "a", "result": {"type": "expired"}}, history, **arguments)
