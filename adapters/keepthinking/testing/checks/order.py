"""The rules for the order of messages: where system messages go, how tool calls pair up, how a request ends."""

from collections.abc import Container, Iterable
from itertools import chain, groupby

from ..api.blocks import SERVER_CALLS, TOOL_CHANGES, Json, digest, is_server_result, lost_in_fallback, read_block
from ..api.errors import ApiError
from .request import Message, Request

_ANYWHERE = "; the directive-only form (content: [] with output_config) is accepted at any position"


def check_order(request: Request, paused: Container[bytes]) -> None:
    """`paused` holds the `ending_digest` of each turn that the fake has paused."""
    _check_placement(request.messages)
    # The API reads neighbours of one role as one turn, even if an effort-only system message comes between them.
    conversation = [message for message in request.active if message.role != "system"]
    turns = [list(turn) for _, turn in groupby(conversation, key=lambda message: message.role)]
    earlier = (block for message in request.messages[: request.active[0].index] for block in message.blocks)
    statuses = {block["tool_use_id"]: block.get("status") for block in earlier if block["type"] == "tool_result"}
    _check_pairing(turns, {call for call, status in statuses.items() if status == "running"})
    for turn in (turn for turn in turns if turn[0].role == "assistant" and turn[-1].blocks):
        resumes = turn is turns[-1] and ending_digest(turn[-1].blocks) in paused
        if turn[-1].blocks[-1]["type"] == "thinking" and not resumes:
            raise ApiError(f"messages.{turn[-1].index}: The final block in an assistant message cannot be `thinking`.")
    if request.compacts and not turns:
        raise ApiError("compaction: there is nothing to summarize", code="compaction_nothing_to_summarize")
    if not turns:
        raise ApiError("messages: at least one user or assistant message is required")
    last = next((message for message in reversed(request.active) if message.blocks), turns[-1][-1])
    if turns[-1][0].role == "assistant" and request.kind != "count_tokens":
        _check_ending(request, turns[-1], last, paused)


def ending_digest(content: list[Json]) -> bytes:
    """Identifies a paused turn by its last block, to tell its resumption from a prefill."""
    return digest(read_block(content[-1])[0]) if content else b""


def _check_placement(messages: list[Message]) -> None:
    for is_system, members in groupby(messages, key=lambda message: message.role == "system"):
        group = list(members)
        if not is_system or not any(message.blocks for message in group):
            continue
        first, after = group[0].index, group[-1].index + 1
        if first == 0:
            raise ApiError(f"messages.0: use the top-level 'system' parameter for the initial system prompt{_ANYWHERE}")
        before = messages[first - 1]
        if before.role == "assistant":
            if not is_server_result(before.blocks[-1]):
                raise ApiError(
                    f"messages.{first}: role 'system' must follow a 'user' message or an 'assistant' message "
                    f"ending in a server tool result{_ANYWHERE}"
                )
            if any(block["type"] in TOOL_CHANGES for message in group for block in message.blocks):
                raise ApiError(f"messages.{first}: tools cannot change during a paused turn; resume the turn first")
        if after < len(messages) and messages[after].role != "assistant":
            raise ApiError(
                f"messages.{after - 1}: role 'system' must precede an 'assistant' message or end the array{_ANYWHERE}"
            )


def _unanswered(index: int, calls: Iterable[str]) -> ApiError:
    ids = ", ".join(calls)
    return ApiError(
        f"messages.{index}: `tool_use` ids were found without `tool_result` blocks immediately after: {ids}. "
        "Each `tool_use` block must have a corresponding `tool_result` block in the next message."
    )


def _check_pairing(turns: list[list[Message]], running: set[str]) -> None:
    """`running` holds the calls whose last result left them open."""
    used: set[str] = set()
    waiting: dict[str, int] = {}  # the id of each call that has no result yet, and the index of its message
    server_calls: dict[str, Json] = {}  # likewise for server tools
    from_code = False
    for turn in turns:
        if turn[0].role == "assistant":
            from_code = _open_calls(turn, waiting, used, server_calls)
            continue
        answered: set[str] = set()
        for path, block in chain.from_iterable(message.located for message in turn):
            if block["type"] == "tool_result":
                call = block["tool_use_id"]
                if call in answered:
                    raise ApiError(
                        f"{path}: each tool_use must have a single result. "
                        f"Found multiple `tool_result` blocks with id: {call}"
                    )
                if waiting.pop(call, None) is None and call not in running:
                    raise ApiError(
                        f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {call}. "
                        "Each `tool_result` block must have a corresponding `tool_use` block in the previous message."
                    )
                answered.add(call)
                (running.add if block.get("status") == "running" else running.discard)(call)
            elif waiting:
                break  # the results must come before any other block
            elif server_calls:
                id_, name = next((id_, server_call["name"]) for id_, server_call in server_calls.items())
                raise ApiError(f"{path}: `{name}` tool use with id `{id_}` was found without a corresponding result")
            elif from_code:
                raise ApiError(
                    f"{path}: only `tool_result` blocks are permitted while a server tool call is unanswered"
                )
        if waiting:
            raise _unanswered(min(waiting.values()), waiting)


def _open_calls(turn: list[Message], waiting: dict[str, int], used: set[str], server_calls: dict[str, Json]) -> bool:
    """Note the calls of an assistant turn. True if code that the server runs has made one."""
    from_code = False
    for message in turn:
        for path, block in message.located:
            kind = block["type"]
            if kind == "tool_use":
                if block["id"] in used:
                    raise ApiError(f"{path}: `tool_use` ids must be unique")
                used.add(block["id"])
                waiting[block["id"]] = message.index
                from_code |= (block.get("caller") or {}).get("type", "direct") != "direct"
            elif kind in SERVER_CALLS:
                server_calls[block["id"]] = block
            elif kind == "fallback" and (lost := lost_in_fallback(message.blocks)):
                path, first = message.located[min(lost)]
                raise ApiError(f"{path}: `{first['type']}` blocks before the last `fallback` block must be omitted")
            elif "tool_use_id" in block and server_calls.pop(block["tool_use_id"], None) is None:
                raise ApiError(f"{path}: unexpected `tool_use_id` found in `{kind}` blocks: {block['tool_use_id']}.")
    return from_code


def _check_ending(request: Request, turn: list[Message], last: Message, paused: Container[bytes]) -> None:
    """A request whose last turn is the assistant's resumes a pause, asks for a summary, or is a prefill."""
    blocks = [block for message in turn for block in message.blocks]
    if not blocks:
        return
    calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
    unfinished = blocks[-1]["type"] in SERVER_CALLS or is_server_result(blocks[-1]) or ending_digest(blocks) in paused
    if request.compacts:
        if calls or unfinished:
            raise ApiError("compaction: the last assistant turn is unfinished", code="compaction_incomplete_turn")
        return
    if calls:
        raise _unanswered(turn[-1].index, calls)
    after_threshold = blocks[-1]["type"] == "compaction" and not blocks[-1].get("signature")
    if not (unfinished or after_threshold or request.model.prefill or last.role != "assistant"):
        raise ApiError(
            "This model does not support assistant message prefill. The conversation must end with a user message."
        )
