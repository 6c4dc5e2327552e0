"""One cache, one clock and any number of conversations, through one model class."""

import random
import time
import warnings
from contextlib import ExitStack
from itertools import count
from unittest import mock

import anthropic

from keepthinking import ThinkingLostWarning
from keepthinking.core.wire.cache.traffic import Memory
from keepthinking.sending import endpoints
from keepthinking.testing import FakeClaude, call

from .. import workload

THOUGHT = "Let me think."  # LlamaIndex's stock class leaves out thinking that has no text
READ = 0.05


class StockCaching(anthropic.Middleware):
    """The markers of LangChain's caching middleware, for both frameworks: the last tool, the prompt and the end."""

    def __init__(self, api, ttl):
        self._marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
        self.client = lambda: api.client().with_middleware(self)
        self.async_client = lambda: api.async_client().with_middleware(self)

    def _marked(self, request):
        body = {key: value for key, value in request.json.items() if key != "cache_control"} | self._marker
        if isinstance(body.get("system"), str) and body["system"]:
            body["system"] = [{"type": "text", "text": body["system"]}]
        for key in ("tools", "system"):
            if body.get(key):
                plain = [{k: v for k, v in item.items() if k != "cache_control"} for item in body[key]]
                body[key] = [*plain[:-1], plain[-1] | self._marker]
        return request.copy(body=body)

    def handle(self, request, call_next):
        return call_next(self._marked(request))

    async def handle_async(self, request, call_next):
        return await call_next(self._marked(request))


class World(ExitStack):
    def __init__(self, framework, seed, *, stock=False, ttl=None, processes=1, tiny=False, platform="api", **options):
        super().__init__()
        self.framework, self.seed, self.is_stock, self.tiny = framework, seed, stock, tiny
        self.random, self._balancer = random.Random(seed), random.Random(seed)
        self.api, self.now = FakeClaude(self._answer, thinking_text=THOUGHT, platform=platform), 0.0
        self.steps_left, self.result_tokens = 0, 500
        self._memories, self._numbers = [Memory() for _ in range(processes)], count()
        clients = StockCaching(self.api, ttl)
        self.model = framework.stock(clients, dropping=True) if stock else framework.ours(self.api, **options)

    def __enter__(self):
        began = time.time()
        self.enter_context(mock.patch.object(endpoints, "time", mock.Mock(wraps=time, time=lambda: began + self.now)))
        self.enter_context(mock.patch.object(endpoints, "TRAFFIC", self._memories[0]))
        self.enter_context(warnings.catch_warnings(action="ignore", category=ThinkingLostWarning))
        return self

    def size(self, full):
        return min(full, 3) if self.tiny else full

    def about(self, typical):
        """A random size or pause with this median."""
        return typical * self.random.lognormvariate(0, 0.4)

    def text(self, tokens):
        return workload.prose(f"{self.seed} {next(self._numbers)}", max(int(tokens), 2))

    def wait_until(self, moment):
        self.api.advance(max(moment - self.now, 0))
        self.now = max(moment, self.now)

    def _answer(self, seen):
        endpoints.TRAFFIC = self._balancer.choice(self._memories)
        if self.steps_left and seen.tools:
            self.steps_left -= 1
            return call(sorted(seen.tools)[0], query=str(self.steps_left))
        return None if "format" in seen.body.get("output_config", {}) else workload.prose(len(self.api.requests), 60)

    def turn(self, messages, prompt, tools=(), *, steps=0, question=30, **arguments):
        """A question and its tool loop. `prompt` may be a function, to be called for each request."""
        messages.append(self.framework.user(self.text(self.about(question))))
        self.steps_left = steps
        while True:
            system = prompt() if callable(prompt) else prompt
            asked = [*([self.framework.system(system)] if system else ()), *messages]
            messages.append(self.framework.answer(self.model, asked, list(tools), **arguments))
            self.wait_until(self.now + 4)
            if not (calls := self.framework.call_ids(messages[-1])):
                return
            messages += [self.framework.tool_message(id_, self.text(self.about(self.result_tokens))) for id_ in calls]

    def interleave(self, conversations):
        """Each is a generator that takes its turns, and yields the moment of the next."""
        waiting = [(next(talk), index, talk) for index, talk in enumerate(conversations)]
        while waiting:
            moment, index, talk = min(waiting)
            waiting.remove((moment, index, talk))
            self.wait_until(moment)
            if (moment := next(talk, None)) is not None:
                waiting.append((moment, index, talk))

    @property
    def bill(self):
        if self.api.failed:
            raise AssertionError(f"These requests failed: {self.api.failed[:3]}")
        return sum(seen.cost for seen in self.api.requests)

    @property
    def floor(self):
        """The bill for the same requests on a cache that is free to write, misses nothing and never expires."""
        known, total = set(), 0
        for seen in self.api.requests:
            lines = [line for passage in seen.passages for line in passage.splitlines()]
            sizes = [self.api.thinking_tokens if line == THOUGHT else len(line) / 4 for line in lines]
            key, read = 0, 0
            for line, size in zip(lines, sizes, strict=True):
                key = hash((key, line))
                read += size * (key in known)
                known.add(key)
            total += seen.input_tokens * (1 - (1 - READ) * read / sum(sizes))
        return total
