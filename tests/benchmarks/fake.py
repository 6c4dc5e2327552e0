"""How the fake's time to check and answer a request grows from 2,000 to 20,000 messages."""

import json

from keepthinking.testing import FakeClaude

from .figures import Figure, duration
from .growth import LINEAR
from .timing import medians


def _request(size):
    turn = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    messages = (turn * (size // 2))[:-1]
    body = {"model": "claude-opus-5-6", "max_tokens": 100, "cache_control": {"type": "ephemeral"}, "messages": messages}
    content = json.dumps(body)

    def trial():
        client = FakeClaude().http_client()
        return lambda: client.post("/v1/messages", content=content).raise_for_status()

    return trial


def run(tiny):
    trials = [_request(size) for size in ((10, 20) if tiny else (2_000, 20_000))]
    small, large = medians(trials, 0 if tiny else 2)
    cells = {"2,000": duration(small), "20,000": duration(large), "Growth": f"{large / small:.1f}"}
    yield Figure("Any", "One request to the fake", cells, large / small, LINEAR, trials[1])
