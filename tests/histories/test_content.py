"""No stored history fails for ever. Each kind of fault here is from public reports of the API's errors."""

import anthropic
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.testing import FakeClaude, Fault, call, text, thinking
from tests.chats import LangChainChat, tool
from tests.histories.kit import assert_goes_on, calling, file, found, image, on_wire, png, replied, returned, said

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
HITS = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
PDF = file(b"%PDF-1.7", "application/pdf")


def from_tool(*blocks):
    return lambda chat: [chat.user("Look."), chat.calling("c", "a"), returned(chat, "c", *blocks)]


def from_claude(*blocks):
    return lambda chat: [chat.user("Look."), replied(chat, *blocks)]


def a_call(call_id="c", name="a", arguments=None):
    return lambda chat: [
        chat.user("Look."),
        calling(chat, call_id, name, arguments or {}),
        chat.result(call_id, "Done."),
    ]


def document(**fields):
    return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Tea."}, **fields}


# The messages, the repair, and how many requests it takes to find.
FAULTS = {
    "a blank turn between replies": (lambda c: [c.user(" \n"), c.assistant("Yes?")], "blank_text", 0),
    "half an emoji in a result": (from_tool(text("Cut \ud83d")), "invalid_json", 0),
    "half an emoji in a question": (lambda c: [c.user("Cut \ude00"), c.assistant("So.")], "invalid_json", 0),
    "NaN in a call": (a_call(arguments={"mean": float("nan")}), "invalid_json", 0),
    "a sentence for a tool's name": (a_call(name="list the files " * 20), "tool_name", 0),
    "a call without a name": (a_call(name=""), "tool_name", 0),
    "two results for a call": (lambda c: [*a_call()(c), c.result("c", "Again.")], "missing_call", 0),
    "Converse's reasoning": (
        from_claude({"type": "reasoning_content", "reasoning_content": {"text": "Hm.", "signature": "s"}}),
        "foreign_reasoning",
        0,
    ),
    "an image from the assistant": (
        lambda c: [c.user("Draw."), said(c, "assistant", text("So."), image())],
        "wrong_role",
        0,
    ),
    "a PDF from the assistant": (lambda c: [c.user("Write."), said(c, "assistant", text("So."), PDF)], "wrong_role", 0),
    "a PNG called a JPEG": (from_tool(file(png(), "image/jpeg")), "image_type", 0),
    "image/jpg": (from_tool(file(b"\xff\xd8\xff\xe0 and so on", "image/jpg")), "image_type", 0),
    "text beside search results": (from_tool(found("Tea."), text("One hit.")), "mixed_search_results", 0),
    "an SVG": (from_tool(file(b"<svg></svg>", "image/svg+xml")), "left_out", 1),
    "an error page saved as an image": (from_tool(file(b"<html>Not found</html>", "image/png")), "left_out", 1),
    "a full-page screenshot": (from_tool(image(1400, 9000)), "left_out", 1),
    "a photo of 6 MB": (from_tool(image(padding=6_000_000)), "left_out", 1),
    "a damaged PDF": (from_tool(file(b"<html>Sign in</html>", "application/pdf")), "left_out", 1),
    "101 screenshots": (from_tool(*[image(n + 1) for n in range(101)]), "left_out", 1),
    "a server result without its call": (from_claude(HITS), "sent_as_text", 1),
    "a server call without its result": (lambda c: [*from_claude(SEARCH)(c), c.assistant("More.")], "sent_as_text", 1),
    "another provider's block": (from_claude({"type": "executable_code", "code": "1 + 1"}), "sent_as_text", 1),
    "a front end's field on a block": (
        from_claude({"type": "container_upload", "file_id": "f", "ui": 1}),
        "field_removed",
        1,
    ),
}
LANGCHAIN_ONLY = {
    "an error without content": (
        lambda c: [*a_call()(c)[:2], ToolMessage("", tool_call_id="c", status="error")],
        "error_result",
        0,
    ),
    "an error with a screenshot": (
        lambda c: [*a_call()(c)[:2], ToolMessage([image()], tool_call_id="c", status="error")],
        "error_result",
        0,
    ),
    "an empty string among blocks": (lambda c: [HumanMessage(["", "Look."]), AIMessage("So.")], "blank_text", 0),
    "an empty turn between replies": (lambda c: [HumanMessage([]), AIMessage("So.")], "blank_text", 0),
    "a call without an id": (a_call(call_id=""), "call_id", 0),
    "a subagent's thinking as a result": (
        from_tool({**thinking("Hm."), "signature": "s"}, text("So.")),
        "foreign_reasoning",
        0,
    ),
    "another agent's call as input": (
        lambda c: [HumanMessage([{**call("a"), "id": "c"}]), AIMessage("So.")],
        "wrong_role",
        0,
    ),
    "an unknown block in a result": (from_tool({"type": "sum", "sum": {"total": 42}}), "sent_as_text", 1),
    "cited and uncited documents": (
        from_tool(document(), document(citations={"enabled": True})),
        "citations_enabled",
        1,
    ),
}


def check(chat, messages, repair, refused):
    chat.ask()
    chat.messages += messages(chat)
    report = chat.ask()
    assert {notice.split(":")[1] for notice in report.notices} == {repair}
    assert (report.kept, report.retries, len(chat.api.failed)) == (1, refused, refused)
    assert_goes_on(chat, kept=2)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_repaired_the_same_way_each_time(chat, fault):
    check(chat, *FAULTS[fault])


@pytest.mark.parametrize("fault", LANGCHAIN_ONLY)
def test_a_fault_that_only_langchain_can_store(api, fault):
    check(LangChainChat(api), *LANGCHAIN_ONLY[fault])


def test_an_unknown_block_is_still_read(api):
    check(LangChainChat(api), *LANGCHAIN_ONLY["an unknown block in a result"])
    assert '"total": 42' in api.last.text


def test_half_an_emoji_in_the_prompt_or_a_tool(start, api):
    assert_goes_on(start(prompt="Cut \ud83d", tools=[tool("a", "Cut \ud83d")]), kept=0)


@pytest.mark.parametrize(
    ("error", "gone"),
    [
        ("messages.1.content.0: Invalid `encrypted_content` in `search_result` block", "web_search_tool_result"),
        ("messages.1.content.3: Could not find search result for citation index.", '"citations"'),
    ],
)
def test_a_search_that_the_api_can_no_longer_read(chat, api, error, gone):
    cited = {
        "type": "web_search_result_location",
        "cited_text": "Tea.",
        "url": "u",
        "title": "t",
        "encrypted_index": "e",
    }
    chat.ask()
    chat.ask("Look.", [SEARCH, HITS, text("Tea.", citations=[cited])])
    with pytest.warns(ThinkingLostWarning, match="content_refused"):
        chat.ask("And?", Fault(400, error), "So.")
    assert_goes_on(chat, kept=2)
    assert gone not in str(api.last.body["messages"][3]).replace("'", '"').replace("(This " + gone, "")


def test_only_the_dead_url_goes_though_the_error_doesnt_say_which(api):
    chat, urls = LangChainChat(api), [f"https://example.com/{n}.png" for n in range(3)]
    for url in urls:
        chat.ask([{"type": "image", "url": url}])
    api.dead_urls.add(urls[1])
    with pytest.warns(ThinkingLostWarning, match="content_refused"):
        assert chat.ask().notices == ("repaired:left_out:2",)
    assert_goes_on(chat, kept=2)
    assert [block["source"]["url"] for block in on_wire(api.last, "image")] == [urls[0], urls[2]]


def test_a_deleted_file(api):
    chat = LangChainChat(api)
    chat.ask([{"type": "file", "file_id": "file_011"}])
    with pytest.warns(ThinkingLostWarning, match="content_refused"):
        chat.ask("And?", Fault(404, "File not found: file_011"), "So.")
    assert_goes_on(chat, kept=1)
    assert on_wire(api.last, "document") == []


def test_many_faulty_blocks_dont_use_up_the_retries(chat, api):
    for n in range(18):
        chat.messages += [said(chat, "user", image(9_000 + n), text("Look.")), chat.assistant("So.")]
    chat.ask()
    assert_goes_on(chat, kept=1)


def test_a_fault_in_the_question_is_an_error_that_names_it_until_another_follows(chat, api):
    chat.messages.append(said(chat, "user", image(), text("This is fine.")))
    chat.ask()
    chat.messages.append(said(chat, "user", image(9_000), text("What is this?")))
    with pytest.raises(anthropic.BadRequestError, match=r"8000 pixels.* message 4 \(user\)"):
        chat.step()
    assert (chat.ask("Never mind.").notices, len(api.failed)) == (("repaired:left_out:3",), 2)
    assert (len(on_wire(api.last, "image")), "8000 pixels" in api.last.text, api.last.thinking_kept) == (1, True, 1)


def test_a_lost_record_costs_a_retry_and_no_other_content(chat, api):
    check(chat, *FAULTS["a full-page screenshot"])
    chat.forget()
    assert chat.ask().retries == 1
    assert_goes_on(chat, kept=1)


def test_monitor_lets_the_refusal_through(start):
    chat = start(on_mismatch="monitor")
    chat.messages += from_tool(image(9_000))(chat)
    with pytest.raises(anthropic.BadRequestError, match="8000 pixels"):
        chat.step()


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("answered", [False, True], ids=["the newest result", "an imported history"])
def test_a_result_larger_than_the_window(kind, answered, background):
    api = FakeClaude(window=20_000)
    chat = kind(api, tools=[tool("a")], compaction=Compaction(background=background), capabilities={"window": 20_000})
    chat.ask("Read it.", call("a"))
    chat.messages.append(chat.result(chat.calls(chat.messages[-1])[0][0], "START1 " + "word " * 40_000))
    if answered:
        chat.messages += [chat.assistant("Read."), chat.user("And?"), chat.assistant("So.")]
    assert chat.ask().notices == ("repaired:shortened:2",)
    summaries = sum(seen.kind == "compaction" for seen in api.requests)
    assert_goes_on(chat, kept=api.last.thinking_kept + 1)
    assert ("START1" in api.last.text, sum(seen.kind == "compaction" for seen in api.requests)) == (True, summaries)


def test_nothing_is_cut_because_a_summary_failed_once(kind):
    chat = kind(api := FakeClaude(window=20_000), compaction=Compaction(), capabilities={"window": 20_000})
    for _ in range(6):
        chat.messages += [chat.user("word " * 3_000), chat.assistant("So.")]
    api.script_compaction(*[Fault(529)] * 6)
    with pytest.raises(anthropic.BadRequestError, match="too long"):
        chat.ask()
    assert chat.step().notices == ("replies_without_records",)


def screenshots(chat, count):
    for n in range(count):
        chat.messages.append(said(chat, "user", image(2_400, 100 + n), text("Look.")))
        chat.api.script("Seen.")
        yield chat.step()


def test_many_large_images_are_compacted(start, api):
    reports = list(screenshots(start(compaction=Compaction()), 24))
    assert [(n, report.retries) for n, report in enumerate(reports) if report.compacted] == [(20, 1)]
    assert (any(report.notices for report in reports), api.last.thinking_kept > 3) == (False, True)


def test_without_compaction_the_oldest_images_go(chat, api):
    with pytest.warns(ThinkingLostWarning, match="content_refused"):
        list(screenshots(chat, 24))
    assert (len(on_wire(api.last, "image")), len(api.failed), api.last.thinking_kept) == (14, 1, 3)
