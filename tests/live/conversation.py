"""A conversation through the bare SDK. It relies on nothing that only the fake does."""

import itertools

import pytest

MODEL = "claude-opus-5-6"
BETAS = ["thinking-binding-controls-2026-08-01", "inline-tools-2026-09-15", "compact-2026-09-04"]
# Long enough to be cached.
PROMPT = "Think before you answer, then answer in one line.\n" + "".join(
    f"Shelf {n} of the library holds the books numbered {n * 100} to {n * 100 + 99}.\n" for n in range(80)
)
_limits = itertools.count(500, 37)


def puzzle():
    return (
        f"Work out, without tools, how many whole numbers below {next(_limits)} are divisible by 7 or 11, but not both."
    )


def tool(name, description="Gives a book's title.", **more):
    schema = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
    return {"name": name, "description": description, "input_schema": schema, **more}


def count_thinking(content):
    return sum(isinstance(block, dict) and block["type"] in ("thinking", "redacted_thinking") for block in content)


def need_thinking(content):
    if not count_thinking(content):
        pytest.skip("inconclusive: Claude answered without thinking")


class Conversation:
    """Every request has `"error"` unless it says otherwise, so a 200 means that all its thinking was valid."""

    def __init__(self, client, model):
        self.client, self.messages = client, []
        self.params = {"model": model, "max_tokens": 8000, "system": PROMPT, "betas": BETAS}

    def send(self, messages, setting="error", **params):
        thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": setting}}
        self.response = self.client.beta.messages.with_raw_response.create(
            messages=messages, thinking=thinking, output_config={"effort": "high"}, **self.params | params
        ).json()
        return self.response["content"]

    def say(self, content, then=None, more=(), **params):
        """`then` is the content of a system message to follow the user's, and `more` are whole messages after that."""
        self.messages.append({"role": "user", "content": content})
        self.messages += [{"role": "system", "content": then}] if then else []
        self.messages += more
        self.messages.append({"role": "assistant", "content": self.send(self.messages, **params)})
        return self.messages[-1]["content"]

    def think(self, **params):
        """One more turn, with thinking and no tool call."""
        has_tools = "tools" in self.params or "tool_addition" in str([self.messages, params])
        need_thinking(self.say(puzzle(), **({"tool_choice": {"type": "none"}} if has_tools else {}), **params))

    def assert_keeps(self, at_least, **params):
        sent = sum(count_thinking(message["content"]) for message in self.messages)
        self.say("Reply with the word OK.", **params)
        assert self.response["input_transformations"] == []
        assert sent >= at_least

    def strip(self, *indexes):
        for index in indexes:
            self.messages[index]["content"] = [b for b in self.messages[index]["content"] if not count_thinking([b])]

    def compact(self, cut, **params):
        content = self.send(self.messages[:cut], compaction={"type": "summarize"}, **params)
        if self.response["stop_reason"] != "compaction":
            pytest.skip(f"inconclusive: no summary was made ({self.response['stop_reason']})")
        self.messages[:cut] = [{"role": "assistant", "content": content}]
