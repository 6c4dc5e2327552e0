"""A history for the frameworks' own model classes, the stock ones, which read no records and repair nothing.

All thinking goes: it is bound to a prompt, tools and appended messages that only the records hold. Whatever else such a
class would drop, or the API refuse, becomes text in the same message, so that no message has to be added or removed.
"""

from collections.abc import Sequence

from ..api import blocks as rules
from ..api.content import Json, as_blocks, is_blank
from ..repairs.content import as_text, text
from .history import SUMMARY_HEADING
from .turn import BLANK, Turn

_ALWAYS_FITS = 150_000  # tokens


def stock_blocks(turns: Sequence[Turn], *, only_text_and_calls: bool) -> list[list[Json]]:
    """The blocks of each turn. `only_text_and_calls` is for a class that sends nothing else of a reply."""
    paired = _paired(turns)
    # A threshold summary hides the messages before it only as a block, and they may not fit without that.
    must_hide = not only_text_and_calls and sum(turn.size.tokens for turn in turns) > _ALWAYS_FITS

    def plain(block: Json, index: int) -> list[Json]:
        kind = block.get("type")
        if rules.is_summary(block) and block.get("content"):
            return [block if must_hide and not rules.is_signed(block) else text(SUMMARY_HEADING + block["content"])]
        if rules.is_thinking(block) or kind in rules.NOT_SAID:
            return []
        if kind == "tool_result" and (index, block["tool_use_id"]) not in paired:
            return [text("What an earlier tool call returned, for reference:"), *as_blocks(block.get("content"))]
        unanswered = kind in rules.CALLS and (index, block["id"]) not in paired
        unknown = only_text_and_calls and turns[index].role == "assistant" and kind not in ("text", "tool_use")
        return [as_text(block) if unanswered or unknown else block]

    contents = [[new for block in turn.blocks for new in plain(block, index)] for index, turn in enumerate(turns)]
    return [[text(BLANK)] if all(map(is_blank, blocks)) else blocks for blocks in contents]


def _paired(turns: Sequence[Turn]) -> set[tuple[int, str | None]]:
    """The index and id of each call and result that the API takes as it is. A final reply's calls are still to run."""
    paired: set[tuple[int, str | None]] = set()
    used: set[str] = set()
    waiting: set[str] = set()
    reply, server_calls = 0, dict[str, int]()
    for index, turn in enumerate(turns):
        if turn.role == "assistant":
            reply, waiting = index, {id_ for id_ in turn.calls if turn.calls.count(id_) == 1} - used
            used.update(turn.calls)
            server_calls |= {block["id"]: index for block in turn.blocks if block["type"] in rules.SERVER_CALLS}
            paired |= {(server_calls[id_], id_) for b in turn.blocks if (id_ := b.get("tool_use_id")) in server_calls}
        elif turn.results and waiting.issuperset(turn.results):
            paired |= {(at, id_) for at in (reply, index) for id_ in turn.results}
            waiting.difference_update(turn.results)
        elif turn.role == "user":  # results must come before any text
            waiting = set()
    later = [turn for turn in turns[reply + 1 :] if turn.role == "user"]
    if all(turn.results for turn in later):
        paired |= {(reply, id_) for id_ in (*server_calls, *(() if later else waiting))}
    return paired
