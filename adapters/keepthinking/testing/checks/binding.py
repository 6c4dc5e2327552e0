"""Judges the thinking that a request sends back.

A block is valid if its prefix is as it was, and if the last valid block before it is the one it recorded. Validity is
worked out for every block, even one that this model can't read, so that a model switch leaves the chain whole.
"""

from dataclasses import dataclass

from ..api import betas
from ..api.blocks import THINKING, Json, digest, sorted_json
from ..api.errors import ApiError
from ..api.models import find_model
from .prefix import Prefix
from .request import Message, Request
from .signatures import NOTHING, SummarySignature, ThinkingSignature, read_summary, read_thinking
from .toolbox import Toolbox, referenced_key

_PREFIX = "prefix_binding_mismatch"
_SYSTEM = "The `system` prompt differs from the one this block was created with."
_TOOLS = "The `tools` list differs from the one this block was created with."
_CONTENT = "Content before this block differs from when it was created"


@dataclass
class Verdict:
    """What becomes of one thinking block."""

    path: str
    # Errors give another path: they count system messages and same-role neighbours with the message before them.
    error_path: str
    tokens: int = 0
    reason: str | None = None  # why it isn't valid, as `input_transformations` names it
    difference: str | None = None  # what changed before it, as the error words it
    read: bool = True


def text_digest(block: Json) -> bytes:
    return digest(f"{block['type']}:{block.get('thinking', '')}")


def changes_digest(block: Json) -> str:
    return digest(sorted_json(block.get("tool_changes"))).hex()


def check_summary(request: Request) -> SummarySignature | None:
    """Check the request's signed compaction block, if it has one."""
    signed = [(message, j) for message, j in request.summaries if message.blocks[j].get("signature") is not None]
    if not signed:
        return None
    message, j = signed[0]
    block, path = message.blocks[j], f"messages.{message.index}.content.{j}"
    if len(request.summaries) > 1:
        raise ApiError("messages: send exactly one `compaction` block", code="compaction_block_ambiguous")
    if message.index or j:
        raise ApiError(f"{path}: a signed `compaction` block must come first", code="compaction_block_misplaced")
    summary = read_summary(block["signature"])
    altered = summary is None or summary.content != digest(str(block["content"])).hex()
    if altered and request.platform.is_bedrock:
        raise ApiError(
            "compaction block content does not match its signature"
            if summary
            else "invalid signature in compaction block"
        )
    if summary is None:
        raise ApiError(f"{path}: Invalid `signature` in `compaction` block", code="compaction_signature_invalid")
    for name, sent in (("content", digest(str(block["content"])).hex()), ("tool_changes", changes_digest(block))):
        if getattr(summary, name) != sent:
            raise ApiError(f"{path}: `{name}` does not match the block's signature", code=f"compaction_{name}_mismatch")
    if not request.model.compaction:
        raise ApiError(f"{path}: compaction is not supported on this model")
    if any(edit["type"] == "compact_20260112" for edit in request.edits):
        raise ApiError("context_management: `compact_20260112` cannot run on a signed `compaction` block")
    if (request.output_config.get("task_budget") or {}).get("remaining") is not None:
        raise ApiError("output_config.task_budget.remaining: not permitted with a signed `compaction` block")
    return summary


def _on_mismatch(request: Request) -> str:
    """What the API does with a block whose prefix has changed: "error", "drop_block" or "allow"."""
    binding = request.thinking.get("block_binding") or {}
    if chosen := binding.get("prefix_mismatch_behavior") or binding.get("mismatch_behavior"):
        return str(chosen)
    if request.model.prefix_check == "lenient" and not request.settings.enforce:
        return "allow"
    return "drop_block" if request.kind == "batch" else "error"


def _modified(path: str) -> ApiError:
    return ApiError(
        f"{path}: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. "
        "These blocks must remain as they were in the original response."
    )


class Binding:
    """Building one judges every block. It is then at the end of the request, where the reply's blocks are signed."""

    def __init__(self, request: Request, toolbox: Toolbox, summary: SummarySignature | None) -> None:
        self.request, self.summary = request, summary
        self.prefix = Prefix(request, toolbox, summary)
        self.verdicts: list[Verdict] = []
        self.account = digest(request.settings.account)
        self.summary_id = self._identify_summary() if summary else NOTHING
        self.changed_since_summary = self._compare_with_summary(summary) if summary else None
        self.merged_with_summary = False
        self.last_valid_id: bytes | None = None
        self.last_role = summary.last_role if summary else ""
        self._harsh = request.settings.harsh
        self._after_gap = False
        self._read_messages()
        self.first_mismatch = next((verdict for verdict in self.verdicts if verdict.reason == _PREFIX), None)

    def transformations(self) -> list[Json]:
        kinds = {True: "thinking_mismatch_allowed", False: "thinking_dropped"}
        return [{"type": kinds[v.read], "path": v.path, "reason": v.reason} for v in self.verdicts if v.reason]

    def refuse_mismatch(self) -> None:
        """Raise the 400 that this request gets, if it gets one."""
        if self.first_mismatch is None or _on_mismatch(self.request) != "error":
            return
        message = (
            f"{self.first_mismatch.error_path}: Invalid `signature` in `thinking` block. The block is bound to a "
            "different conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "
            '"drop_block".'
        )
        if betas.BINDING not in self.request.betas:
            message += f" That setting requires the `{betas.BINDING}` value in the `anthropic-beta` header."
        raise ApiError(f"{message} {self.first_mismatch.difference}")

    def _read_messages(self) -> None:
        # `turn` and `blocks_before` count as an error's path does.
        turn, blocks_before, role = -1, 0, ""
        first = self.request.active[0]
        for sent in self.request.messages:
            if sent.role != role and (sent.role != "system" or turn < 0):
                turn, blocks_before, role = turn + 1, 0, sent.role
            if sent.index >= first.index:
                self._read_message(first if sent.index == first.index else sent, turn, blocks_before)
            blocks_before += len(sent.blocks)

    def _read_message(self, message: Message, turn: int, blocks_before: int) -> None:
        blocks, offset = message.blocks, message.offset
        if self.summary and message.index == 0:
            blocks, offset = blocks[1:], 1
            if not blocks:
                return
        if self.summary and self.prefix.message_count == self.summary.message_count:
            # The API joins the first kept message to the last summarised one unless their roles differ.
            self.merged_with_summary = message.role in ("system", self.summary.last_role)
        if message.role != "system":
            self.last_role = message.role
        self.prefix.start_message(message.index, message.raw)
        previous: ThinkingSignature | None = None
        for j, block in enumerate(blocks, offset):
            if block["type"] in THINKING:
                error_path = f"messages.{turn}.content.{blocks_before + j}"
                previous = self._judge(block, previous, Verdict(f"messages.{message.index}.content.{j}", error_path))
            elif previous and previous.joins_next:
                break
            else:
                previous = None
                self.prefix.add(block)
        if previous and previous.joins_next:  # the thinking block that came right after it is missing
            raise _modified(self.verdicts[-1].error_path)

    def _judge(self, block: Json, previous: ThinkingSignature | None, verdict: Verdict) -> ThinkingSignature:
        field = "signature" if block["type"] == "thinking" else "data"
        signature = read_thinking(block[field])
        if signature is None:
            raise ApiError(f"{verdict.error_path}: Invalid `{field}` in `{block['type']}` block")
        # Adjacent thinking blocks must go back together or not at all.
        whole = signature.joins_previous == bool(previous and previous.joins_next)
        if signature.joins_previous and previous:
            whole = whole and signature.predecessor == previous.id
        if signature.text != text_digest(block) or not whole:
            raise _modified(verdict.error_path)
        model = self.request.model
        producer = find_model("claude-" + signature.model.rstrip(b"\0").decode()) or model
        if signature.joins_previous:
            verdict.difference = self.verdicts[-1].difference
        elif producer.prefix_check:
            verdict.difference = self._compare_prefix(signature) or self._compare_chain(signature)
        if verdict.difference is None or "dropped_predecessor" in self._harsh:
            self.last_valid_id = signature.id
        if producer.account_bound and signature.account != self.account:
            verdict.reason, verdict.read = "organization_binding_mismatch", False
        elif not model.reads(producer):
            verdict.reason, verdict.read = "model_binding_mismatch", False
        elif verdict.difference and model.prefix_check:
            verdict.reason, verdict.read = _PREFIX, _on_mismatch(self.request) == "allow"
        verdict.tokens = signature.tokens
        self.verdicts.append(verdict)
        return signature

    def _compare_prefix(self, signature: ThinkingSignature) -> str | None:
        prefix = self.prefix
        if signature.system != prefix.system:
            return _SYSTEM
        if signature.tools != prefix.tools:
            return _TOOLS
        if signature.history != prefix.history:
            index = prefix.first_difference(signature.checkpoints, signature.message_count)
            if index is None:
                return f"{_CONTENT}."
            if signature.message_count > prefix.message_count:
                return (
                    "Content that preceded this block when it was created is missing from this request, "
                    f"starting at `messages.{index}`."
                )
            return f"{_CONTENT}, first at `messages.{index}`."
        if signature.summary_id == self.summary_id:
            return None
        return self.changed_since_summary if self._survives(signature) else f"{_CONTENT}, first at `messages.0`."

    def _survives(self, signature: ThinkingSignature) -> bool:
        """Whether a block is still valid after the on-demand compactions that have happened since it was made."""
        summary = self.summary
        if summary is None or not summary.min_depth <= signature.depth < summary.depth or self.merged_with_summary:
            return False
        steps = summary.depth - signature.depth - 1
        if steps < len(summary.ancestors) and summary.ancestors[steps] != signature.summary_id.hex():
            return False
        return not (signature.after_loss and "compaction_after_drops" in self._harsh)

    def _compare_chain(self, signature: ThinkingSignature) -> str | None:
        broken = self.last_valid_id is not None and signature.predecessor != self.last_valid_id
        if broken or self._after_gap:
            self._after_gap = "gap_is_permanent" in self._harsh
            return "The `thinking` block that preceded this one when it was created is missing from this request."
        return None

    def _compare_with_summary(self, summary: SummarySignature) -> str | None:
        """Whether `system` or the tools differ from those of the request that made the summary."""
        if summary.system != self.prefix.system.hex():
            return _SYSTEM
        named = self.prefix.deferred_digest(summary.named_tools)
        return None if summary.tools == self.prefix.tools.hex() and summary.named_digest == named else _TOOLS

    def _identify_summary(self) -> bytes:
        block = self.request.messages[0].blocks[0]
        names = [referenced_key(change["tool"]) for change in block.get("tool_changes") or []]
        return digest(block["signature"] + self.prefix.deferred_digest(names))
