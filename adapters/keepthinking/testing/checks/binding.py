"""Judges the thinking that a request replays, and signs the thinking of its reply.

A block is valid if its prefix is as it was, and if the last valid block before it is the one it recorded. Validity is
worked out for every block, even one that this model can't read, so that a model switch leaves the chain whole.
"""

from dataclasses import dataclass

from ..api import betas
from ..api.blocks import THINKING, Json, digest, sorted_json
from ..api.errors import ApiError
from ..api.models import Model, find_model
from .prefix import Prefix
from .request import Message, Request
from .signatures import NOTHING, Seal, Stamp, read_seal, read_stamp, write_seal, write_stamp
from .toolbox import Toolbox, referenced

_PREFIX = "prefix_binding_mismatch"
_SYSTEM = "The `system` prompt differs from the one this block was created with."
_TOOLS = "The `tools` list differs from the one this block was created with."
_CONTENT = "Content before this block differs from when it was created"
_ANCESTORS = 8
_MAX_NAMED = 1000


@dataclass
class Verdict:
    """What becomes of one replayed thinking block."""

    at: int
    j: int
    # The place that errors name. It counts system messages and same-role neighbours with the message before them.
    error_path: str
    tokens: int
    reason: str | None = None
    difference: str | None = None
    read: bool = True


def _text_digest(block: Json) -> bytes:
    return digest(f"{block['type']}:{block.get('thinking', '')}")


def _changes_digest(block: Json) -> str:
    return digest(sorted_json(block.get("tool_changes"))).hex()


def open_seal(request: Request) -> Seal | None:
    """Check the request's signed compaction block, if it has one."""
    signed = [(message, j) for message, j in request.summaries if message.blocks[j].get("signature") is not None]
    if not signed:
        return None
    message, j = signed[0]
    block, path = message.blocks[j], f"messages.{message.at}.content.{j}"
    if len(request.summaries) > 1:
        raise ApiError("messages: send exactly one `compaction` block", code="compaction_block_ambiguous")
    if message.at or j:
        raise ApiError(f"{path}: a signed `compaction` block must come first", code="compaction_block_misplaced")
    seal = read_seal(block["signature"])
    if seal is None:
        raise ApiError(f"{path}: Invalid `signature` in `compaction` block", code="compaction_signature_invalid")
    if seal.content != digest(str(block["content"])).hex():
        raise ApiError(f"{path}: `content` does not match the block's signature", code="compaction_content_mismatch")
    if seal.tool_changes != _changes_digest(block):
        raise ApiError(
            f"{path}: `tool_changes` does not match the block's signature", code="compaction_tool_changes_mismatch"
        )
    if not request.model.compaction:
        raise ApiError(f"{path}: compaction is not supported on this model")
    if any(edit["type"] == "compact_20260112" for edit in request.edits):
        raise ApiError("context_management: `compact_20260112` cannot run on a signed `compaction` block")
    if (request.output_config.get("task_budget") or {}).get("remaining") is not None:
        raise ApiError("output_config.task_budget.remaining: not permitted with a signed `compaction` block")
    return seal


class Binding:
    def __init__(self, request: Request, toolbox: Toolbox, seal: Seal | None) -> None:
        self.request = request
        self.prefix = Prefix(request, toolbox, seal)
        self.verdicts: list[Verdict] = []
        self._harsh = request.settings.harsh
        self._account = digest(request.settings.account)
        self._seal = seal
        self._summary = self._identify_summary() if seal else NOTHING
        self._setup_changed = self._compare_with_compaction(seal) if seal else None
        self._merged = False
        self._last: bytes | None = None
        self._gap = False
        self._last_role = seal.last_role if seal else ""
        self._walk()
        self._apply_setting()

    @property
    def mismatch(self) -> str | None:
        return next((verdict.difference for verdict in self.verdicts if verdict.reason == _PREFIX), None)

    @property
    def dropped_for_prefix(self) -> bool:
        return any(verdict.reason == _PREFIX and not verdict.read for verdict in self.verdicts)

    def transformations(self) -> list[Json]:
        return [
            {
                "type": "thinking_mismatch_allowed" if verdict.read else "thinking_dropped",
                "path": f"messages.{verdict.at}.content.{verdict.j}",
                "reason": verdict.reason,
            }
            for verdict in self.verdicts
            if verdict.reason
        ]

    def refusal(self) -> ApiError | None:
        """The 400 that this request gets, if it does."""
        first = next((verdict for verdict in self.verdicts if verdict.reason == _PREFIX), None)
        if first is None or self._behaviour() != "error":
            return None
        message = (
            f"{first.error_path}: Invalid `signature` in `thinking` block. The block is bound to a different "
            "conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "
            '"drop_block".'
        )
        if betas.BINDING not in self.request.betas:
            message += f" That setting requires the `{betas.BINDING}` value in the `anthropic-beta` header."
        return ApiError(f"{message} {first.difference}")

    def _behaviour(self) -> str:
        request = self.request
        if chosen := (request.thinking.get("block_binding") or {}).get("prefix_mismatch_behavior"):
            return str(chosen)
        if request.model.check == "lenient" and not request.settings.enforce:
            return "allow"
        return "drop_block" if request.kind == "batch" else "error"

    def _apply_setting(self) -> None:
        behaviour = self._behaviour()
        for verdict in self.verdicts:
            verdict.read = verdict.reason is None or (verdict.reason == _PREFIX and behaviour == "allow")

    def _walk(self) -> None:
        turn, width, role = -1, 0, ""
        first_live = self.request.live[0]
        for sent in self.request.messages:
            if sent.role != role and (sent.role != "system" or turn < 0):
                turn, width, role = turn + 1, 0, sent.role
            if sent.at >= first_live.at:
                self._read_message(first_live if sent.at == first_live.at else sent, turn, width)
            width += len(sent.blocks)

    def _read_message(self, message: Message, turn: int, width: int) -> None:
        blocks, offset = message.blocks, message.offset
        if self._seal and message.at == 0:
            blocks, offset = blocks[1:], 1
            if not blocks:
                return
        if self._seal and self.prefix.length == self._seal.length:
            # The API joins the first kept message to the last summarised one unless their roles differ.
            self._merged = message.role in ("system", self._seal.last_role)
        if message.role != "system":
            self._last_role = message.role
        self.prefix.open(message.at, message.raw)
        previous: Stamp | None = None
        path = ""
        for j, block in enumerate(blocks, offset):
            if block["type"] in THINKING:
                path = f"messages.{turn}.content.{width + j}"
                previous = self._judge(block, previous, Verdict(message.at, j, path, 0))
                continue
            if previous and previous.joins_next:
                raise self._modified(path)
            previous = None
            self.prefix.add(block)
        if previous and previous.joins_next:
            raise self._modified(path)

    @staticmethod
    def _modified(path: str) -> ApiError:
        return ApiError(
            f"{path}: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. "
            "These blocks must remain as they were in the original response."
        )

    def _judge(self, block: Json, previous: Stamp | None, verdict: Verdict) -> Stamp:
        field = "signature" if block["type"] == "thinking" else "data"
        stamp = read_stamp(block[field])
        if stamp is None:
            raise ApiError(f"{verdict.error_path}: Invalid `{field}` in `{block['type']}` block")
        # Blocks that touch form a unit, which goes back whole or not at all.
        whole = stamp.joins_previous == bool(previous and previous.joins_next)
        if stamp.joins_previous and previous:
            whole = whole and stamp.predecessor == previous.id
        if stamp.text != _text_digest(block) or not whole:
            raise self._modified(verdict.error_path)
        model = self.request.model
        producer = find_model("claude-" + stamp.model.rstrip(b"\0").decode()) or model
        if stamp.joins_previous:
            verdict.difference = self.verdicts[-1].difference
        elif producer.check:
            verdict.difference = self._compare_prefix(stamp) or self._compare_chain(stamp)
        if verdict.difference is None or "dropped_predecessor" in self._harsh:
            self._last = stamp.id
        if producer.account_bound and stamp.account != self._account:
            verdict.reason = "organization_binding_mismatch"
        elif not model.reads(producer):
            verdict.reason = "model_binding_mismatch"
        elif verdict.difference and model.check:
            verdict.reason = _PREFIX
        verdict.tokens = stamp.tokens
        self.verdicts.append(verdict)
        return stamp

    def _compare_prefix(self, stamp: Stamp) -> str | None:
        prefix = self.prefix
        if stamp.system != prefix.system:
            return _SYSTEM
        if stamp.tools != prefix.tools:
            return _TOOLS
        if stamp.history != prefix.history:
            at = prefix.first_difference(stamp.trail, stamp.length)
            if at is None:
                return f"{_CONTENT}."
            if stamp.length > prefix.length:
                return (
                    "Content that preceded this block when it was created is missing from this request, "
                    f"starting at `messages.{at}`."
                )
            return f"{_CONTENT}, first at `messages.{at}`."
        return None if stamp.summary == self._summary else self._compare_kept(stamp)

    def _compare_kept(self, stamp: Stamp) -> str | None:
        """The conditions under which thinking outlives the on-demand compactions since it was made."""
        seal = self._seal
        if seal is None or not seal.floor <= stamp.depth < seal.depth or self._merged:
            return f"{_CONTENT}, first at `messages.0`."
        steps = seal.depth - stamp.depth - 1
        if steps < len(seal.ancestors) and seal.ancestors[steps] != stamp.summary.hex():
            return f"{_CONTENT}, first at `messages.0`."
        if stamp.after_loss and "compaction_after_drops" in self._harsh:
            return f"{_CONTENT}, first at `messages.0`."
        return self._setup_changed

    def _compare_chain(self, stamp: Stamp) -> str | None:
        broken = self._last is not None and stamp.predecessor != self._last
        if broken or self._gap:
            self._gap = "gap_is_permanent" in self._harsh
            return "The `thinking` block that preceded this one when it was created is missing from this request."
        return None

    def _compare_with_compaction(self, seal: Seal) -> str | None:
        if seal.system != self.prefix.system.hex():
            return _SYSTEM
        same = seal.tools == self.prefix.tools.hex() and seal.named_digest == self.prefix.deferred_digest(seal.named)
        return None if same else _TOOLS

    def _identify_summary(self) -> bytes:
        block = self.request.messages[0].blocks[0]
        names = [referenced(change["tool"]) for change in block.get("tool_changes") or []]
        return digest(block["signature"] + self.prefix.deferred_digest(names))

    def sign(self, content: list[Json], j: int, producer: Model, nonce: str, *, edited: bool, chained: bool) -> None:
        """Sign block `j` of a reply whose earlier content has been added to the prefix.

        A block that isn't `chained` will never be replayed, so the next one must not record it.
        """
        block, prefix = content[j], self.prefix
        joins_previous = j > 0 and content[j - 1]["type"] in THINKING
        stamp = Stamp(
            id=digest(f"{nonce}:{j}"),
            predecessor=self._last or NOTHING,
            system=prefix.system,
            tools=prefix.tools,
            history=prefix.history,
            trail=prefix.trail,
            length=prefix.length,
            summary=self._summary,
            depth=self._seal.depth if self._seal else 0,
            account=self._account,
            text=_text_digest(block),
            tokens=self.request.settings.thinking_tokens,
            joins_previous=joins_previous,
            joins_next=j + 1 < len(content) and content[j + 1]["type"] in THINKING,
            after_loss=edited or ("compaction_after_drops" in self._harsh and self.dropped_for_prefix),
            model=producer.name.encode(),
        )
        block["signature" if block["type"] == "thinking" else "data"] = write_stamp(stamp)
        if chained:
            self._last = stamp.id

    def seal(self, block: Json) -> None:
        """Sign a compaction block that summarises this request's messages."""
        request, prefix, old = self.request, self.prefix, self._seal
        depth = old.depth + 1 if old else 1
        floor = old.floor if old else 0
        if self._setup_changed or self._merged:
            floor = depth - 1
        harsh = "compaction_after_drops" in self._harsh and self.dropped_for_prefix
        if harsh or not request.model.check or not request.platform.keeps_thinking_after_compaction:
            floor = depth
        declared = {str(tool.get("name")) for tool in request.tools}
        named = sorted(prefix.named | (declared & set(old.named if old else ())))
        if len(named) > _MAX_NAMED:
            raise ApiError("compaction: too many tools are referenced", code="compaction_too_many_tool_references")
        block["signature"] = write_seal(
            Seal(
                content=digest(block["content"]).hex(),
                tool_changes=_changes_digest(block),
                history=prefix.history.hex(),
                trail=prefix.trail.hex(),
                length=prefix.length,
                last_role=self._last_role,
                system=prefix.system.hex(),
                tools=prefix.tools.hex(),
                named=named,
                named_digest=prefix.deferred_digest(named),
                depth=depth,
                ancestors=[self._summary.hex(), *(old.ancestors if old else [])][:_ANCESTORS],
                floor=floor,
            )
        )
