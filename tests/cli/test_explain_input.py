"""How `explain` reads a file, and what it does with a bad or endless one."""

import io
import json
import re
import tracemalloc
from pathlib import Path

import anthropic
import pytest
from langchain_anthropic import ChatAnthropic

from keepthinking.cli import main
from keepthinking.diagnosis import Checker, Unreadable
from keepthinking.diagnosis.reading.log import read_log
from keepthinking.testing import text, thinking

from .talk import Talk


def conversation(name="A", systems=("Café, Monday.", "Café, Tuesday."), filler=""):
    messages = []
    for turn, system in enumerate(systems):
        messages = [*messages, {"role": "user", "content": f"{name}{turn}?{filler}"}]
        yield {"model": "claude-opus-5-6", "system": system, "messages": messages}
        thought = {"type": "thinking", "thinking": "", "signature": f"{name}-{turn}"}
        messages = [*messages, {"role": "assistant", "content": [thought, {"type": "text", "text": "Yes."}]}]


BODIES = list(conversation())
ONE, TWO = (json.dumps(body, ensure_ascii=False) for body in BODIES)


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, *options):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(["explain", *options, str(tmp_path / "log")])
        return (status, *capsys.readouterr())

    return run


@pytest.mark.parametrize(
    "content",
    [
        f"{ONE}\n{TWO}",
        f"\ufeff{ONE}\r\n\r\n  \r\n{TWO}\r\n",
        f"\ufeff{ONE}\n\ufeff{TWO}\n",
        json.dumps(BODIES),
        "\ufeff" + json.dumps(BODIES, indent=2).replace("\n", "\r\n"),
        "\n".join(json.dumps(body, indent=2) for body in BODIES),
        "\n".join(json.dumps({"time": 1, "request": body}) for body in BODIES),
    ],
)
def test_files_as_people_save_them_read_the_same(run, content):
    status, shown, _ = run(content)
    assert status == 1
    assert re.sub(r"line \d+", "line 2", shown) == run(f"{ONE}\n{TWO}\n")[1]
    assert "+ Café, Tuesday." in shown


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_counted_as_an_editor_counts_them(run, end):
    assert "Request 2 (line 3)" in run(f"{ONE}{end}{end}{TWO}{end}")[1]
    assert "line 3: not valid JSON" in run(f"{ONE}{end}{end}{TWO[:50]}")[2]
    assert "line 3: this isn't UTF-8" in run(f"{end}{end}{ONE}".encode("cp1252"))[2]


def test_standard_input(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(f"{ONE}\n\n{TWO}".encode())))
    assert main(["explain", "-"]) == 1
    assert "Request 2 (line 3)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no requests"),
        ("[]", "holds no requests"),
        (f"```json\n{ONE}\n```", "line 1: not valid JSON (Expecting value at '```json')"),
        (f"{ONE}\n\n{TWO[:50]}", "line 3: not valid JSON"),
        (f"{ONE}\n{TWO[:50]}\n{ONE}\n", "line 2: not valid JSON"),
        (f"[{ONE},\n{ONE}", "line 2: the file ends before its array is closed"),
        (f"[{ONE}\n{ONE}]", "line 2: not valid JSON"),
        (f'{ONE}\n{{"input": "x"}}', 'line 2: this isn\'t a request body: it has no "messages" list'),
        ('{"messages": ["Hello"]}', "line 1: messages must be a list of objects"),
        ('{"messages": [{"content": "Hello"}]}', 'messages.0 has no "role"'),
        ('{"messages": [{"role": "user", "content": [{"type": "text"}]}]}', "messages.0.content.0 is a text block"),
        ('{"messages": [], "tools": [{"type": "mcp_tool_reference"}]}', "line 1: a block isn't in the form"),
        ('{"a":' * 100_000, "line 1: the JSON is nested too deeply"),
        (f"\n{ONE}".encode("cp1252"), "line 2: this isn't UTF-8"),
        (ONE.encode("utf-16"), "line 1: this isn't UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_unreadable_input_is_named_by_line(run, content, message):
    status, _, error = run(content)
    assert status == 2
    assert message in error


@pytest.mark.parametrize(("role", "shown"), [("User", "'User'"), (" user ", "' user '"), ("\uff55ser", r"'\uff55ser'")])
def test_a_misspelt_role_is_named(run, role, shown):
    status, output, _ = run(json.dumps({"messages": [{"role": role, "content": "Hello."}]}))
    assert status == 1
    assert f"messages.0: the API has no role {shown}" in output


def test_a_missing_file(capsys, tmp_path):
    assert main(["explain", str(tmp_path / "absent")]) == 2
    assert "No such file" in capsys.readouterr().err


def test_json_output_is_whole_even_if_the_log_is_cut_off(run):
    status, shown, _ = run(f"{ONE}\n{TWO}\n{ONE[:20]}", "--json")
    result = json.loads(shown)
    assert (status, len(result["findings"]), result["totals"]["requests"]) == (2, 1, 2)
    assert "line 3" in result["error"]


def test_control_characters_in_a_log_stay_inert(run):
    status, shown, _ = run(json.dumps(list(conversation(systems=["A", "\x1b[2J\x07\r\x9b\u202e\ud800B"]))))
    assert status == 1
    assert r"+ \x1b[2J\x07\r\x9b\u202e\ud800B" in shown
    assert shown.replace("\n", "").isprintable()


def test_a_change_deep_in_a_long_line_gets_a_short_diff(run):
    shown = run(json.dumps(list(conversation(systems=[f"{'a' * 9000} {day} {'z' * 9000}" for day in ("Mon", "Tue")]))))[
        1
    ]
    assert "a Mon z" in shown
    assert "a Tue z" in shown
    assert len(shown) < 1000


def test_two_spellings_of_one_letter_are_told_apart(run):
    shown = run(json.dumps(list(conversation(systems=["Caf\xe9", "Cafe\u0301"]))))[1]
    assert r"- 'Caf\xe9'" in shown
    assert r"+ 'Cafe\u0301'" in shown


class Dribble(io.BytesIO):
    def read(self, size):
        return super().read(1)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_entry_may_be_cut_at_any_byte(end):
    body = {"messages": [], "text": 'é😀\\"', "numbers": [-1.5e-10, True, None, False]}
    content = f"\ufeff[{json.dumps(body)},{end}{json.dumps(body, ensure_ascii=False)}]".encode()
    assert [entry[:2] for entry in read_log(Dribble(content))] == [(1, body), (2, body)]


@pytest.mark.parametrize("opening", ["", "["])
def test_a_request_over_the_limit_is_refused_before_it_is_all_read(opening):
    file = io.BytesIO(f'{opening}\n{{"system": "{"a" * 2_000_000}"}}'.encode())
    with pytest.raises(Unreadable, match="line 2: this request is over the limit of 100,000 characters"):
        list(read_log(file, limit=100_000))
    assert file.tell() < 200_000


@pytest.mark.parametrize("form", ["lines", "array"])
def test_memory_does_not_grow_with_finished_conversations(form):
    def peak(count):
        lasting = conversation("lasting", ["Same."] * 19 + ["Changed."])
        entries = []
        for number in range(count):
            entries += conversation(f"c{number}-", ["Same."] * 2, "x" * 2000)
            entries += [next(lasting)] if number >= count - 20 else []
        file = io.BytesIO((json.dumps(entries) if form == "array" else "\n".join(map(json.dumps, entries))).encode())
        checker = Checker(budget=200_000)
        tracemalloc.start()
        try:
            for entry in read_log(file):
                checker.check(entry.body)
            assert (checker.totals.breaks, checker.totals.invalid) == (1, 19)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1200) < 1.3 * peak(200)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_the_manuals_middleware_captures_a_log_without_credentials(api, tmp_path, monkeypatch, asynchronous):
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names := {})

    async def ask(system, messages):
        server = {
            "type": "url",
            "name": "shop",
            "url": "https://example.com/mcp?key=T0KEN",
            "authorization_token": "T0KEN",
        }
        reply = names["async_client" if asynchronous else "client"].beta.messages.create(
            model="claude-opus-5-5",
            max_tokens=100,
            system=system,
            messages=messages,
            betas=["mcp-client-2025-11-20"],
            mcp_servers=[server],
            tools=[{"type": "mcp_toolset", "mcp_server_name": "shop"}],
        )
        return (await reply if asynchronous else reply).content

    question = {"role": "user", "content": "Hello."}
    await ask("Tuesday.", [question, {"role": "assistant", "content": await ask("Monday.", [question])}, question])
    assert main(["explain", "requests.jsonl"]) == 1
    assert not re.search(f"T0KEN|{api.api_key}", Path("requests.jsonl").read_text())


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_the_manuals_middleware_shows_what_a_client_lost_from_a_stream(
    api, tmp_path, monkeypatch, capsys, asynchronous
):
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names := {})
    model = ChatAnthropic(
        model="claude-opus-5-6", max_tokens=1000, client=names["client"], async_client=names["async_client"]
    )
    api.script([{"type": "container_upload", "file_id": "file_1"}, thinking(), text("Saved.")])

    chunks = [chunk async for chunk in model.astream("Save.")] if asynchronous else list(model.stream("Save."))
    with pytest.raises(anthropic.BadRequestError, match="bound to a different"):
        model.invoke(["Save.", sum(chunks[1:], chunks[0]), "Thanks."])
    assert main(["explain", "requests.jsonl"]) == 1
    assert "1 block lost (container_upload)" in capsys.readouterr().out


@pytest.mark.parametrize(
    "response", ["<html>Bad gateway</html>", '{"type": "mess', 'data: {"type": "message_delta"}', ""]
)
def test_a_response_that_was_cut_off_or_is_a_gateways_page_is_a_failed_call(api, explain, response):
    Talk(api).ask().ask(system="Changed.")
    first, second = (seen.body for seen in api.requests)
    assert explain([{"request": first, "response": response}, first, second])["causes"] == [["system_changed"]]


def test_a_response_of_another_type_is_named(api, explain):
    Talk(api).ask()
    result = explain([{"request": api.last.body, "response": 200}])
    assert result["status"] == 2
    assert 'line 1: "response" must be an object' in result["error"]
