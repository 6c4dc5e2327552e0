"""The same seeded, well-formed conversations through the stock class and ours give the same results."""

from functools import reduce
from operator import add
from random import Random

import anthropic
import pytest
from langchain_anthropic import ChatAnthropic as Stock
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic import BaseModel

from keepthinking.langchain import ChatAnthropic
from keepthinking.testing import FakeClaude, Reply, call, redacted_thinking, text, thinking
from tests.histories.kit import file, image
from tests.langchain.apps import PATHS, answer, claude, clock, weather

MODELS = ["claude-opus-5-6", "claude-sonnet-5-5", "claude-haiku-5-5", "claude-opus-5", "claude-haiku-4-5"]
WORDS = ["tea", "Oslo", "42", "naïve", "日本語", "😀", '"quoted"', "a\nb", "{braces}", "<tag>"]
HIT = {
    "type": "web_search_result",
    "url": "https://example.com",
    "title": "Tea",
    "encrypted_content": "e",
    "page_age": "1d",
}


class Trip(BaseModel):
    """A trip."""

    city: str
    nights: int


class Conversation:
    """All that happens follows from the seed, so two of these differ only by their class."""

    def __init__(self, cls, seed, path=None):
        self.random, self.api, self.got, self.count = Random(seed), FakeClaude(enforce=False), [], 0
        self.name, self.path = MODELS[seed % len(MODELS)], path or PATHS[seed // len(MODELS) % len(PATHS)]
        self.model = claude(self.api, cls, model=self.name)
        self.tools = self.model.bind_tools([weather, clock]).kwargs if self.random.random() < 0.8 else {}
        self.history = [SystemMessage(self.words())] * (self.random.random() < 0.8)
        for _ in range(5):
            self.turn()
        self.parse()

    def words(self):
        return " ".join(self.random.choices(WORDS, k=self.random.randint(1, 12)))

    def content(self):
        media = [image(), file(b"%PDF-1.7", "application/pdf")]
        return self.random.choice([self.words(), self.words(), [text(self.words()), self.random.choice(media)]])

    def id(self, prefix):
        self.count += 1
        return f"{prefix}_{self.count}"

    def reply(self, calls):
        blocks = [text(self.words())] * (not calls or self.random.random() < 0.5)
        if self.name != "claude-haiku-4-5" and self.random.random() < 0.3:
            blocks = [thinking(self.words()), redacted_thinking(), text(self.words()), thinking(), *blocks]
        if self.tools and self.random.random() < 0.2:
            search = {
                "type": "server_tool_use",
                "id": self.id("srvtoolu"),
                "name": "web_search",
                "input": {"query": "q"},
            }
            blocks = [
                search,
                {"type": "web_search_tool_result", "tool_use_id": search["id"], "content": [HIT]},
                *blocks,
            ]
        for name in self.random.choices(["weather", "clock"], k=calls):
            blocks.append({**call(name, text=self.words()), "id": self.id("toolu")})
        stop = "tool_use" if calls else self.random.choice(["end_turn"] * 4 + ["max_tokens", "stop_sequence"])
        return Reply(blocks, stop, think=self.random.random() < 0.8)

    def turn(self):
        if self.random.random() < 0.2:  # another provider answers
            calls = [{"id": self.id("functions.weather:"), "name": "weather", "args": {"text": self.words()}}]
            self.history += [HumanMessage(self.words()), AIMessage(self.words(), tool_calls=calls)]
            self.history += [ToolMessage(self.words(), tool_call_id=calls[0]["id"]), AIMessage(self.words())]
        self.history += [HumanMessage(self.content()) for _ in range(self.random.choice([1, 1, 2]))]
        for calls in [*self.random.choices([1, 1, 3], k=self.random.randint(0, 2) if self.tools else 0), 0]:
            self.api.script(self.reply(calls))
            self.history.append(reply := answer(self.model, list(self.history), self.path, **self.tools))
            self.got.append((reply.text, reply.tool_calls, reply.response_metadata["stop_reason"]))
            for made in reply.tool_calls:
                failed = self.random.random() < 0.2
                result = self.words() if failed else self.content()
                self.history.append(
                    ToolMessage(result, tool_call_id=made["id"], status="error" if failed else "success")
                )

    def parse(self):
        trip = Trip(city=self.words(), nights=self.random.randint(1, 9))
        forcible = "haiku" in self.name or self.name == "claude-opus-5"
        method = self.random.choice(["json_schema", "function_calling"]) if forcible else "json_schema"
        self.api.script(trip.model_dump_json() if method == "json_schema" else call("Trip", **trip.model_dump()))
        schema, raw = self.random.choice([Trip, Trip.model_json_schema()]), self.random.random() < 0.5
        chain = self.model.with_structured_output(schema, method=method, include_raw=raw)
        question = [HumanMessage(self.words())]
        if raw:
            output = reduce(add, chain.stream(question)) if "stream" in self.path else chain.invoke(question)
            self.got.append((output["parsed"], output["parsing_error"], output["raw"].text))
        else:
            self.got.append(list(chain.stream(question))[-1] if "stream" in self.path else chain.invoke(question))

    def read(self):
        return [
            (seen.passages, seen.tools, seen.thinking_kept, seen.body.get("tool_choice")) for seen in self.api.requests
        ]


@pytest.mark.filterwarnings("ignore:Received unexpected tool content block")  # from the stock class
@pytest.mark.parametrize("seed", range(100))
def test_claude_reads_the_same_and_the_application_gets_the_same(seed):
    ours = Conversation(ChatAnthropic, seed)
    try:
        stock = Conversation(Stock, seed)
    except anthropic.BadRequestError:  # it damages some replies in a stream, and then can't send them back
        assert ours.path not in ("invoke", "v1")
        stock = Conversation(Stock, seed, "invoke")
    assert ours.got == stock.got
    assert ours.read() == stock.read()
    assert (ours.api.failed, stock.api.failed) == ([], [])
    talk = ours.api.requests[:-1]
    assert talk[-1].thinking_kept == sum(seen.thinking_made for seen in talk[:-1])
