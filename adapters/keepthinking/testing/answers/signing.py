"""Signs a reply's thinking and compaction blocks with what `checks/binding.py` will compare when they come back."""

from ..api.blocks import THINKING, Json, digest
from ..api.errors import ApiError
from ..api.models import Model
from ..checks.binding import Binding, changes_digest, text_digest
from ..checks.signatures import NOTHING, SummarySignature, ThinkingSignature, write_summary, write_thinking

_MAX_ANCESTORS = 8
_MAX_NAMED_TOOLS = 1000


def _drops_spoil_compaction(binding: Binding) -> bool:
    dropped = binding.first_mismatch is not None and not binding.first_mismatch.read
    return dropped and "compaction_after_drops" in binding.request.settings.harsh


def sign_thinking(binding: Binding, content: list[Json], j: int, producer: Model, nonce: str, *, edited: bool) -> bytes:
    """Sign block `j` of a reply whose earlier blocks have been added to the prefix. Gives the block's id."""
    block, prefix = content[j], binding.prefix
    signature = ThinkingSignature(
        id=digest(f"{nonce}:{j}"),
        predecessor=binding.last_valid_id or NOTHING,
        system=prefix.system,
        tools=prefix.tools,
        history=prefix.history,
        checkpoints=prefix.checkpoints,
        message_count=prefix.message_count,
        summary_id=binding.summary_id,
        depth=binding.summary.depth if binding.summary else 0,
        account=binding.account,
        text=text_digest(block),
        tokens=binding.request.settings.thinking_tokens,
        joins_previous=j > 0 and content[j - 1]["type"] in THINKING,
        joins_next=j + 1 < len(content) and content[j + 1]["type"] in THINKING,
        after_loss=edited or _drops_spoil_compaction(binding),
        model=producer.name.encode(),
    )
    block["signature" if block["type"] == "thinking" else "data"] = write_thinking(signature)
    return signature.id


def sign_summary(binding: Binding, block: Json) -> None:
    """Sign a compaction block that summarises the request's messages."""
    request, prefix, old = binding.request, binding.prefix, binding.summary
    depth, min_depth = (old.depth + 1, old.min_depth) if old else (1, 0)
    if binding.changed_since_summary or binding.merged_with_summary:
        min_depth = depth - 1  # only thinking that was made after the previous summary stays valid
    unbound_here = request.platform.is_bedrock and "compaction_on_bedrock" in request.settings.harsh
    can_keep_thinking = request.model.prefix_check and not unbound_here
    if not can_keep_thinking or _drops_spoil_compaction(binding):
        min_depth = depth  # no thinking stays valid
    declared = {str(tool.get("name")) for tool in request.tools}
    named = sorted(prefix.named_tools | (declared & set(old.named_tools if old else ())))
    if len(named) > _MAX_NAMED_TOOLS:
        raise ApiError("compaction: too many tools are referenced", code="compaction_too_many_tool_references")
    signature = SummarySignature(
        content=digest(block["content"]).hex(),
        tool_changes=changes_digest(block),
        history=prefix.history.hex(),
        checkpoints=prefix.checkpoints.hex(),
        message_count=prefix.message_count,
        last_role=binding.last_role,
        system=prefix.system.hex(),
        tools=prefix.tools.hex(),
        named_tools=named,
        named_digest=prefix.deferred_digest(named),
        depth=depth,
        ancestors=[binding.summary_id.hex(), *(old.ancestors if old else [])][:_MAX_ANCESTORS],
        min_depth=min_depth,
    )
    block["signature"] = write_summary(signature)
