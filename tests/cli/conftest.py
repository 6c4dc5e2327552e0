import json

import pytest

from keepthinking.cli import main


@pytest.fixture
def explain(tmp_path, capsys):
    """Runs `explain --json` on these entries, and gives its output with the exit status and each break's causes."""

    def run(entries):
        log = tmp_path / "requests.jsonl"
        log.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries), encoding="utf-8")
        capsys.readouterr()
        status = main(["explain", "--json", str(log)])
        result = json.loads(capsys.readouterr().out)
        breaks = [finding for finding in result["findings"] if finding["kind"] == "break"]
        causes = [[change["cause"] for change in finding["changes"]] for finding in breaks]
        faults = [c["cause"] for found in result["findings"] if found["kind"] == "malformed" for c in found["changes"]]
        return result | {"status": status, "breaks": breaks, "causes": causes, "faults": faults}

    return run


@pytest.fixture
def exchanges(api):
    """The fake's requests with their responses, errors included."""
    return lambda: [
        {"request": seen.body, "response": seen.response or {"type": "error", "error": {"message": seen.error}}}
        for seen in api.requests
    ]


@pytest.fixture
def api(fake_claude):
    """An older account, on which a conversation carries on after a break."""
    fake_claude.enforce = False
    return fake_claude


@pytest.fixture
def causes(api, explain, exchanges):
    """The causes that `explain` finds in the bodies that the fake got, after checking it against the fake's verdict."""

    def run(*, responses=False):
        result = explain(exchanges() if responses else [seen.body for seen in api.requests])
        broken = [number for number, seen in enumerate(api.requests, 1) if seen.mismatch]
        assert [finding["request"] for finding in result["breaks"]][:1] == broken[:1]
        assert {finding["request"] for finding in result["breaks"]} <= set(broken)
        assert result["status"] == bool(broken)
        assert result["totals"]["replayed"] > 0
        return {cause for found in result["causes"] for cause in found}

    return run


@pytest.fixture
def stock_llm(api):
    from llama_index.llms import anthropic as stock

    api.thinking_text = "Working it out."  # it discards thinking whose text is empty
    return stock.Anthropic(model="claude-opus-5-5")
