"""A conversation with the fake through the real SDK, which replays each turn exactly."""

from contextlib import contextmanager
from copy import deepcopy

import anthropic
import pytest

from keepthinking.testing import FakeClaude
from keepthinking.testing.api import betas

BOUND = "The block is bound to a different conversation"
ERROR = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
MARKER = {"type": "ephemeral"}


def tool(name, description="A tool.", **fields):
    return {"name": name, "description": description, "input_schema": {"type": "object"}, **fields}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def system(*content, **fields):
    blocks = [{"type": "text", "text": item} if isinstance(item, str) else item for item in content]
    return {"role": "system", "content": blocks, **fields}


def add(target):
    if isinstance(target, str):
        return {"type": "tool_addition", "tool": {"type": "tool_reference", "name": target}}
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": target}}


def remove(name):
    return {"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}}


def result(call_id, content="ok"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


@contextmanager
def refused(words="", code=None, status=400):
    with pytest.raises(anthropic.APIStatusError) as caught:
        yield
    assert caught.value.status_code == status
    assert words in (caught.value.api_message or str(caught.value))
    assert caught.value.error_code == code


class Chat:
    def __init__(self, api=None, model="claude-opus-5-6", betas=(betas.BINDING,), **body):
        self.api = api or FakeClaude(rule=lambda seen: "Fine.")
        self.client = self.api.client(max_retries=0)
        self.betas = list(betas)
        self.body = {"model": model, **body}
        self.messages = []

    def send(self, messages=None, *, stream=False, **changes):
        """Send without adding to the history. Gives what the fake saw."""
        body = {**self.body, "messages": self.messages if messages is None else messages, **changes}
        known = {"model": body.pop("model"), "messages": body.pop("messages"), "max_tokens": 1000}
        headers = {"anthropic-beta": ",".join(self.betas)} if self.betas else {}
        self.answer = self.client.messages.create(**known, stream=stream, extra_body=body, extra_headers=headers)
        if stream:
            self.answer = [event.to_dict(warnings=False) for event in self.answer]
        return self.api.last

    def say(self, content="Go on.", *after, **changes):
        asked = [*self.messages, user(content), *after]
        seen = self.send(asked, **changes)
        self.messages = [*asked, assistant(deepcopy(seen.response["content"]))]
        return seen

    def talk(self, turns):
        for n in range(turns):
            self.say(f"Question {n}.")
        return self

    def strip(self, *indices):
        for i in indices:
            self.messages[i] = assistant([b for b in self.messages[i]["content"] if b["type"] != "thinking"])

    def compact(self, count, **changes):
        """Replace the first `count` messages with their summary."""
        seen = self.send(self.messages[:count], compaction={"type": "summarize"}, **changes)
        self.messages = [assistant(deepcopy(seen.response["content"])), *self.messages[count:]]
        return seen
