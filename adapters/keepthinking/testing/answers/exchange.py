"""One request from its checks to its response: judge it, read it, then count, summarise or answer."""

import json
from collections.abc import Container
from dataclasses import replace

from ..api import betas
from ..api.blocks import CALLS, THINKING, Json, count_tokens, digest, is_summary, lost_in_fallback, read_block, without
from ..api.errors import ApiError
from ..api.models import find_model
from ..checks.binding import Binding, check_summary
from ..checks.content import check_content
from ..checks.order import check_order
from ..checks.parameters import check_parameters
from ..checks.request import Request
from ..checks.shapes import accept_back, check_shapes
from ..checks.toolbox import Toolbox
from ..script import Reply, thinking
from ..seen import Seen
from .cache import Bill, Cache, check_breakpoints
from .context import apply_edits, describe, describe_arrival, render, size_of
from .defaults import default_summary
from .signing import sign_summary, sign_thinking

_ID_PREFIXES = {"tool_use": "toolu", "server_tool_use": "srvtoolu", "mcp_tool_use": "mcptoolu"}


class Exchange:
    """Building one runs every check, and raises the `ApiError` that the API would answer with."""

    def __init__(self, request: Request, seen: Seen, cache: Cache, paused: Container[bytes], serial: int) -> None:
        self._seen, self._cache = seen, cache
        check_parameters(request)
        check_shapes(request)
        describe_arrival(seen, request)
        self._summary = check_summary(request)
        check_content(request)
        check_order(request, paused)
        self._read(request)
        binding = self._binding
        seen.mismatch = binding.first_mismatch.difference if binding.first_mismatch else None
        binding.refuse_mismatch()
        seen.thinking_dropped = sum(not verdict.read for verdict in binding.verdicts)
        window = request.settings.window or request.model.window
        if seen.input_tokens > window and request.kind != "count_tokens":
            if request.platform.is_bedrock and request.model.prefill:  # the 4.5 models and older
                raise ApiError("Input is too long for requested model.")
            raise ApiError(f"prompt is too long: {seen.input_tokens} tokens > {window} maximum")
        self._transformations = binding.transformations()
        # What `input_transformations` held until a fallback model took over in the middle of the reply.
        self.before_fallback: list[Json] | None = None
        self._iterations: list[Json] = []
        self._threshold_summary: list[Json] = []
        self._applied_edits = self._edits  # kept even if a threshold compaction makes `_read` run again
        # The seed of the reply's ids. The history keeps them unique when a second fake carries a conversation on.
        self._nonce = f"{serial}:{binding.prefix.history.hex()}:{binding.prefix.system.hex()}"

    def _read(self, request: Request) -> None:
        self.request = request
        self._toolbox = Toolbox(request)
        self._binding = Binding(request, self._toolbox, self._summary)
        whole = render(request, self._toolbox, self._binding)
        self._unedited_size = size_of(whole)
        self._items, self._edits = apply_edits(request.edits, whole)
        self._breakpoints = check_breakpoints(request, self._items)
        describe(self._seen, request, self._toolbox, self._items)

    def count(self) -> Json:
        counted: Json = {"input_tokens": self._seen.input_tokens}
        if self.request.body.get("context_management") is not None:
            counted["context_management"] = {"original_input_tokens": self._unedited_size}
        return counted

    def default_summary(self) -> str:
        return default_summary(self._items)

    def summarise(self, summary: str | None, stop_reason: str = "max_tokens") -> Json:
        """Answer an on-demand compaction. Anthropic doesn't say that one uses the cache, so here it doesn't."""
        tokens, limit = count_tokens(summary or ""), self.request.body["max_tokens"]
        content = []
        if summary is not None and tokens <= limit:
            block: Json = {"type": "compaction", "content": summary}
            if betas.ANY_TOOL_CHANGES & self.request.betas and (changes := self._toolbox.changes()):
                block["tool_changes"] = changes
            sign_summary(self._binding, block)
            content, stop_reason = [block], "compaction"
        self._charge("compaction", Bill(self._seen.input_tokens), min(tokens, limit))
        return self._message(content, stop_reason, Bill(0).usage(0))

    def compact_at_threshold(self) -> Json | None:
        """Compact if the trigger is passed. Gives the response if the request asks to pause there."""
        edit = next((edit for edit in self.request.edits if edit["type"] == "compact_20260112"), None)
        if edit is None or self._seen.input_tokens <= (edit.get("trigger") or {}).get("value", 150_000):
            return None
        block = {"type": "compaction", "content": self.default_summary()}
        self._charge("compaction", self._bill(), count_tokens(block["content"]))
        if edit.get("pause_after_compaction"):
            return self._message([block], "compaction", Bill(0).usage(0))
        self._threshold_summary = [block]
        self._read(self.request.after_summary(block))
        return None

    def answer(self, reply: Reply) -> Json:
        content = self._compose(reply)
        model_id = self._sign(content, reply)
        made = self._seen.thinking_made = sum(block["type"] in THINKING for block in content)
        thought = made * self.request.settings.thinking_tokens
        written = sum(read_block(block)[1] for block in content if block["type"] not in (*THINKING, "compaction"))
        fell_back = any(block["type"] == "fallback" for block in content)
        usage = self._charge("fallback_message" if fell_back else "message", self._bill(), max(1, thought + written))
        if made:
            usage["output_tokens_details"] = {"thinking_tokens": thought}
        lost = lost_in_fallback(content)
        calls = any(block["type"] == "tool_use" and j not in lost for j, block in enumerate(content))
        message = self._message(content, reply.stop_reason or ("tool_use" if calls else "end_turn"), usage)
        if reply.recording is not None:
            generated: Json = {key: message[key] for key in ("content", "input_transformations") if key in message}
            message = {**json.loads(json.dumps(without(reply.recording, "input_transformations"))), **generated}
        return {**message, "model": model_id, **reply.fields}

    def _compose(self, reply: Reply) -> list[Json]:
        """The reply's blocks, with what the API would put before them."""
        request, settings = self.request, self.request.settings
        content: list[Json] = json.loads(json.dumps(reply.blocks()))
        for j, block in enumerate(content):
            if block["type"] in CALLS and not block.get("id"):
                block["id"] = f"{_ID_PREFIXES[block['type']]}_{digest(f'{self._nonce}:{j}', 12).hex()}"
        kinds = [block["type"] for block in content]
        thinks = reply.think and request.thinking_on and not request.forces_tool
        if thinks and not set(kinds) & set(THINKING) and kinds != ["compaction"]:
            shown = "Working out the answer." if request.thinking.get("display") == "summarized" else ""
            markers = [j + 1 for j, kind in enumerate(kinds) if kind in ("compaction", "fallback", "mcp_tool_listing")]
            content.insert(max(markers, default=0), thinking(settings.thinking_text or shown))
        listings = []
        if betas.MCP_LISTING & request.betas and reply.recording is None and "mcp_tool_listing" not in kinds:
            listings = [
                {"type": "mcp_tool_listing", "mcp_server_name": server, "tools": request.mcp_list(server)}
                for server in self._toolbox.unpinned_servers()
            ]
        return [*self._threshold_summary, *json.loads(json.dumps(listings)), *content]

    def _sign(self, content: list[Json], reply: Reply) -> str:
        """Sign each block with the prefix that it will have when it is sent back. Gives the model that finished."""
        request, binding = self.request, self._binding
        listed = {block["mcp_server_name"]: block["tools"] for block in content if block["type"] == "mcp_tool_listing"}
        if any(tools != request.mcp_list(server) for server, tools in listed.items()):
            request = replace(request, listed_by_reply=listed)
            binding = Binding(request, Toolbox(request), self._summary)
        if content and is_summary(content[0]) and content[0].get("signature"):
            sign_summary(binding, content[0])
            return request.model_id
        binding.prefix.start_message(len(request.messages), {"role": "assistant"})
        model_id = reply.model or request.model_id
        lost = lost_in_fallback(content)
        for j, block in enumerate(content):
            if block["type"] in THINKING:
                producer = find_model(model_id) or request.model
                block_id = sign_thinking(binding, content, j, producer, self._nonce, edited=bool(self._applied_edits))
                if j not in lost:  # a lost block is never sent back, so it can't be the next one's predecessor
                    binding.last_valid_id = block_id
            elif is_summary(block):
                request = request.after_summary(block)
                binding = Binding(request, Toolbox(request), None)
            elif j not in lost:
                binding.prefix.add(block)
            if block["type"] == "fallback":
                model_id = block["to"].get("model") or model_id
                self._fall_back(model_id, in_the_middle=j > 0)
        return model_id

    def _fall_back(self, model_id: str, *, in_the_middle: bool) -> None:
        """After a fallback, `input_transformations` is about what the new model could read."""
        if in_the_middle and self.before_fallback is None:
            self.before_fallback = self._transformations
        request = replace(self.request, model=find_model(model_id) or self.request.model)
        self._transformations = Binding(request, self._toolbox, self._summary).transformations()

    def _bill(self) -> Bill:
        return self._cache.bill(self.request, self._toolbox, self._items, self._breakpoints)

    def _charge(self, kind: str, bill: Bill, output_tokens: int) -> Json:
        self._seen.cost += bill.cost
        self._iterations.append({**bill.usage(output_tokens), "type": kind})
        return bill.usage(output_tokens)

    def _message(self, content: list[Json], stop_reason: str, usage: Json) -> Json:
        request, gateway = self.request, self.request.settings.gateway
        accept_back(request.settings.returned, content)
        usage = {**usage, "service_tier": "batch" if request.kind == "batch" else "standard", "inference_geo": "global"}
        if request.betas & {betas.ON_DEMAND, betas.THRESHOLD} or self._iterations[-1]["type"] != "message":
            usage["iterations"] = self._iterations
        message = {
            "model": request.model_id,
            "id": f"msg_{digest(self._nonce, 12).hex()}",
            "type": "message",
            "role": "assistant",
            "content": content,
            "container": None,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "stop_details": None,
            "usage": usage,
        }
        # Anthropic doesn't say that a batch result has `input_transformations`, so here it has none.
        hidden = request.kind == "batch" or (gateway and gateway.drops_transformations)
        if betas.BINDING in request.betas and not hidden:
            message["input_transformations"] = self._transformations
        if request.body.get("context_management") is not None:
            message["context_management"] = {"applied_edits": self._applied_edits}
        return message
