"""No stored history fails for ever. Each kind of fault here is from public reports of the API's errors."""

from contextlib import nullcontext

import anthropic
import pytest
import requests
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from llama_index.core.base.llms import types as li

from keepthinking import Compaction, ThinkingLostWarning
from keepthinking.testing import FakeClaude, Fault, call, text, thinking
from tests.chats import LangChainChat, LlamaIndexChat, tool
from tests.histories.kit import assert_goes_on, calling, file, found, image, on_wire, png, replied, returned, said

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
HITS = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
PDF = file(b"%PDF-1.7", "application/pdf")


def from_tool(*blocks):
    return lambda chat: [chat.user("Look."), chat.calling("c", "a"), returned(chat, "c", *blocks)]


def from_user(*blocks):
    return lambda chat: [said(chat, "user", text("Look."), *blocks), chat.assistant("So.")]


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
    "an image beside search results": (from_tool(found("Tea."), image()), "mixed_search_results", 0),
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
    "a row with a type in a result": (from_tool({"type": "order line", "total": 42}), "sent_as_text", 1),
    "an empty search result": (from_tool(found("")), "sent_as_text", 1),
    "rows in a result": (from_tool({"id": 7, "total": 42}), "unsendable", 0),
    "audio from a tool": (from_tool({"type": "audio", "base64": "UklG", "mime_type": "audio/wav"}), "unsendable", 0),
    "another provider's audio": (
        from_user({"type": "input_audio", "input_audio": {"data": "UklG", "format": "wav"}}),
        "unsendable",
        0,
    ),
    "a path for an image's URL": (from_user({"type": "image_url", "image_url": {"url": "a.png"}}), "unsendable", 0),
    "a CSV file": (from_user({"type": "file", "base64": "dG90YWwsNDI=", "mime_type": "text/csv"}), "text_file", 0),
    "arguments as text": (
        lambda c: [c.user("Look."), AIMessage([{**call("a"), "id": "c", "input": '{"n": 1}'}]), c.result("c", "Done.")],
        "call_input",
        0,
    ),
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


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("an unknown block in a result", '"total": 42'),
        ("a row with a type in a result", '"total": 42'),
        ("rows in a result", '{"id": 7, "total": 42}'),
        ("a CSV file", "total,42"),
        ("an image beside search results", "Tea."),
    ],
)
def test_a_repaired_block_is_still_read(api, fault, words):
    check(LangChainChat(api), *(FAULTS | LANGCHAIN_ONLY)[fault])
    assert words in api.last.text


@pytest.mark.parametrize("role", ["user", "tool"])
@pytest.mark.parametrize("what", ["audio", "a spreadsheet", "no image", "a deleted file"])
def test_a_block_that_llama_index_has_no_form_for(api, tmp_path, role, what):
    (path := tmp_path / "upload.png").write_bytes(png())
    block = {
        "audio": li.AudioBlock(audio=b"RIFF", format="wav"),
        "a spreadsheet": li.DocumentBlock(data=b"PK\xff\xfe"),
        "no image": li.ImageBlock(image=b"<html>Not found</html>"),
        "a deleted file": li.ImageBlock(path=path),
    }[what]
    path.unlink()
    extra = {"tool_call_id": "c"} if role == "tool" else {}
    message = li.ChatMessage(role=role, blocks=[li.TextBlock(text="The rest."), block], additional_kwargs=extra)
    check(LlamaIndexChat(api), lambda c: [c.calling("c", "a")] * (role == "tool") + [message], "unsendable", 0)
    assert ("The rest." in api.last.text, "left_out" in api.last.text) == (True, True)


@pytest.mark.parametrize("status", [404, 503])
def test_llama_index_leaves_out_a_link_only_if_it_is_gone(api, monkeypatch, status):
    response = requests.Response()
    response.status_code = status
    monkeypatch.setattr(requests, "get", lambda *_, **__: response)
    chat, block = LlamaIndexChat(api), li.ImageBlock(url="https://example.com/a.png")
    with nullcontext() if status == 404 else pytest.raises(requests.HTTPError):
        check(chat, lambda c: [li.ChatMessage(blocks=[block]), c.assistant("So.")], "unsendable", 0)


def test_audio_in_the_question_is_an_error_until_another_follows(api):
    chat = LangChainChat(api)
    with pytest.raises(ValueError, match=r"Message 1 \(user\).*audio"):
        chat.ask([text("Listen."), {"type": "audio", "base64": "UklG", "mime_type": "audio/wav"}])
    assert (chat.ask("Never mind.").notices, "Listen." in api.last.text) == (("repaired:unsendable:0",), True)


@pytest.mark.parametrize("platform", ["api", "bedrock"])
@pytest.mark.parametrize("lifetimes", [["5m"] * 7, ["5m", "1h"] * 3], ids=["too many", "out of order"])
def test_an_application_that_marks_each_question(kind, platform, lifetimes):
    chat = kind(api := FakeClaude(platform=platform), tools=[tool("a", cache_control={"type": "ephemeral"})])
    for lifetime in lifetimes:
        marker = {"cache_control": {"type": "ephemeral", "ttl": lifetime}}
        ours = chat.name == "langchain"
        chat.messages.append(
            chat.user([text("Go.", **marker)]) if ours else li.ChatMessage("Go.", additional_kwargs=marker)
        )
        api.script("So.")
        report = chat.step()
    assert report.notices == (f"repaired:cache_markers:{len(chat.messages) - 2}",)
    # A hit on a short entry doesn't count if a later, long one misses.
    assert report.cache_read_tokens == api.requests[-3 if "1h" in lifetimes else -2].input_tokens
    assert "cache_control" in api.last.body["tools"][0]
    assert_goes_on(chat, kept=len(lifetimes))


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


@pytest.mark.parametrize(("dead", "left"), [([0], 9), ([5], 9), ([0, 1], 8), ([0, 1, 2], 6)])
def test_links_that_expire_take_few_others_with_them(api, dead, left):
    chat, urls = LangChainChat(api), [f"https://example.com/{n}.png" for n in range(10)]
    for url in urls:
        chat.messages += from_user({"type": "image", "url": url})(chat)
    api.dead_urls.update(urls[n] for n in dead)
    chat.ask()
    assert_goes_on(chat, kept=1)
    assert len(on_wire(api.last, "image")) == left


def test_a_download_that_fails_once_loses_nothing(api):
    chat = LangChainChat(api)
    chat.ask([{"type": "image", "url": "https://example.com/a.png"}])
    report = chat.ask("And?", Fault(400, "The request timed out while trying to download the file."), "So.")
    assert (report.kept, report.notices, len(on_wire(api.last, "image"))) == (1, (), 1)


def test_only_the_files_that_are_no_images_go(chat, api):
    for n in range(10):
        chat.messages += from_user(file(b"<html>Not found</html>", "image/png") if n in (1, 5) else image(n + 1))(chat)
    assert (chat.ask().retries, len(on_wire(api.last, "image"))) == (1, 8)


@pytest.mark.parametrize("platform", ["api", "bedrock"])
def test_a_wrong_guess_is_taken_back(kind, platform):
    chat = kind(api := FakeClaude(platform=platform))
    for n in range(3):
        chat.messages += from_user(image(n + 1))(chat)
    report = chat.ask("And?", *[Fault(400, "Could not process image")] * 2, "So.")
    assert (report.notices[-1], len(on_wire(api.last, "image"))) == ("repaired:left_out:0", 2)
    assert "request_id" not in api.last.text


def test_an_error_that_points_to_the_documentation_isnt_about_a_document(chat, api):
    chat.messages += from_user(PDF)(chat)
    with pytest.raises(anthropic.BadRequestError) as raised:
        chat.ask("And?", Fault(400, "This is not allowed. See the documentation."), "So.")
    assert "about message" not in str(raised.value)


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


HUGE = {
    "many rows": [[text(f"START{n} " + "word " * 40) for n in range(1_000)]],
    "a heading and a body": [[text("A heading."), text("START1 " + "word " * 40_000), image()]],
    "many results": [[text(f"START{n} " + "word " * 400)] for n in range(60)],
    "a search result": [[found("START1 " + "word " * 40_000)]],
    "many search results": [[found(f"START{n} " + "word " * 200) for n in range(200)]],
}


@pytest.mark.parametrize("shape", HUGE)
def test_results_of_any_shape_that_are_larger_than_the_window(kind, shape):
    api = FakeClaude(window=20_000)
    chat = kind(api, tools=[tool("a")], compaction=Compaction(), capabilities={"window": 20_000})
    chat.ask("Read it.", [call("a") for _ in HUGE[shape]])
    calls = chat.calls(chat.messages[-1])
    chat.messages += [returned(chat, id_, *blocks) for (id_, _), blocks in zip(calls, HUGE[shape], strict=True)]
    assert chat.ask().notices[0] == "repaired:shortened:2"
    chat.save_and_load()
    assert_goes_on(chat, kept=2)
    assert ("START1 " in api.last.text, "too long to send" in api.last.text) == (True, True)


def test_a_block_is_cut_the_same_way_when_it_takes_several_rounds(kind):
    chat = kind(api := FakeClaude(window=20_000), compaction=Compaction())
    chat.messages += from_tool(*[text(f"Row {n} " + "word " * 40) for n in range(1_000)])(chat)
    too_long = Fault(400, "prompt is too long: 21000 tokens > 20000 maximum")
    api.rule = lambda seen: too_long if seen.text.count("Row ") > 60 else "So."
    chat.messages.append(chat.user("And?"))
    chat.step()
    assert_goes_on(chat, kept=1)
    assert 10 < api.last.text.count("Row ") < 60


def test_what_a_summary_can_take_whole_isnt_cut(kind):
    chat = kind(FakeClaude(window=20_000), compaction=Compaction(), capabilities={"window": 20_000})
    chat.messages += [*from_tool(text("word " * 40_000))(chat), chat.assistant("So.")]
    chat.messages += from_user(text("word " * 2_000))(chat) * 2
    assert [notice for notice in chat.ask().notices if "repaired" in notice] == ["repaired:shortened:2"]


def test_without_compaction_the_error_names_a_result_that_fills_the_window(kind):
    chat = kind(FakeClaude(window=20_000))
    chat.messages += from_tool(text("word " * 40_000))(chat)
    with pytest.raises(anthropic.BadRequestError, match=r"too long.* message 3 \(user\)"):
        chat.ask()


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
