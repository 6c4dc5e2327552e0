"""LlamaIndex messages to the core's turns."""

import re
from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, TextBlock, ThinkingBlock, ToolCallBlock
from pydantic import BaseModel

from ...adapter import (
    EMPTY,
    MESSAGE_FIELDS,
    SKIPPED,
    Converter,
    Json,
    Turn,
    default_marker,
    malformed,
    not_run,
    shorthand,
    text_of,
)
from ..stored import HIDDEN, KEY
from . import content, hidden

MEMORY = "keepthinking_memory"
"""In the `additional_kwargs` of the message in which `CompactingMemory` gives its blocks' text."""
FILES = ("image", "document", "audio", "video", "citable")
"""The kinds of block that are or may hold a file."""

_ROLES = {
    "system": "system", "developer": "system", "user": "user", "tool": "tool", "function": "tool",
    "assistant": "assistant", "chatbot": "assistant", "model": "assistant",
}  # fmt: skip
_ALREADY_PLAIN = frozenset((TextBlock, ThinkingBlock, ToolCallBlock))
_NO_EXTRAS = (None, None, None, None, None, None)
# An agent's answer to a call that we renamed. Thinking from the first release is bound to it for a plain rename.
_NOT_FOUND = re.compile(rf"Tool (\S+__(?:unfinished|means_\S+){not_run.UNAVAILABLE}) not found\.")


def to_turns(messages: Sequence[ChatMessage], cache_at: int | None = None) -> list[Turn]:
    """One turn for each message, then any memory text that shared a message with instructions.

    Only the fields that matter are picked out here. Converting them is cached, because this runs on every call.
    """
    turns: list[Turn] = []
    memory: list[Turn] = []
    echoes: list[int] = []
    for index, message in enumerate(messages):
        try:
            extra = message.additional_kwargs
            if index == cache_at:
                extra = {"cache_control": default_marker(), **extra}
            blocks = [b.__dict__ if type(b) in _ALREADY_PLAIN else content.plain(b) for b in message.blocks]
            role = _ROLES[message.role]
            if extra:
                role, blocks, extra = _from_ag_ui(role, blocks, extra)
            extras = _extras(extra) if extra else _NO_EXTRAS
            is_prompt = index == 0 and role == "system"
            convert = _convert if is_prompt else _convert_cached  # to convert a prompt is quicker than to look it up
            turn, memory_text = convert((role, blocks, extras))
        except (*malformed.ERRORS, RecursionError) as error:
            if not isinstance(message, ChatMessage):
                raise TypeError(f"Message {index} must be a ChatMessage, not a {type(message).__name__}.") from None
            raise malformed.error_for(index, _ROLES.get(message.role), malformed.reason(error)) from error
        turns.append(turn)
        if memory_text:
            memory.append(memory_text)
        elif extra and turn.role == "assistant" and "tool_call_id" in extra:
            echoes.append(index)
    for index in echoes:
        # An agent repeats a `return_direct` tool's result as a reply. If the tool failed it then calls the model,
        # and the API takes no request that ends with a reply.
        if index + 1 == len(turns) or turns[index + 1].role == "assistant":
            turns[index] = SKIPPED
    _join_prompt(turns)
    return turns + memory


def without_files(message: ChatMessage, stand_in: str = "") -> ChatMessage:
    """For a turn that won't be sent: converting a file would read or download it."""
    text = TextBlock(text="" if message.role == "assistant" else stand_in)
    return message.model_copy(update={"blocks": [text if b.block_type in FILES else b for b in message.blocks]})


def _from_ag_ui(role: str, blocks: list[Json], extra: Json) -> tuple[str, list[Json], Json]:
    """LlamaIndex's AG-UI router gives the client's calls as lines of text, and their results as the user's words."""
    calls = extra.get("ag_ui_tool_calls")
    if not calls or any(block["block_type"] == "tool_call" for block in blocks):
        return "tool" if role == "user" and extra.get("tool_call_id") else role, blocks, extra
    said = [b | {"text": b["text"].partition("<tool_call><name>")[0]} if "text" in b else b for b in blocks]
    return role, said, extra | {"tool_calls": [{"id": call["id"], "function": call} for call in calls]}


def _extras(extra: Json) -> tuple[Any, ...]:
    get = extra.get
    if calls := get("tool_calls"):
        calls = [call.model_dump() if isinstance(call, BaseModel) else call for call in calls]
    fields = {name: extra[name] for name in MESSAGE_FIELDS if name in extra}
    return get("tool_call_id"), get("cache_control"), calls, get(MEMORY), fields, get("tool_result_status")


def _join_prompt(turns: list[Turn]) -> None:
    """The stock class sends leading system messages as one string, and thinking that it stored is bound to that."""
    count = next(
        (i for i, turn in enumerate(turns) if turn.role != "system" or turn.memory or turn.has_marker), len(turns)
    )
    if count > 1:
        text = "\n".join(block["text"] for turn in turns[:count] for block in turn.blocks)
        turns[:count] = [_prompt(text), *[SKIPPED] * (count - 1)]


@Converter
def _prompt(text: str) -> Turn:
    return Turn.of("system", text)


def _convert(data: tuple[Any, ...]) -> tuple[Turn, Turn | None]:
    """The message's turn, and a second one for any memory text that shares the message with instructions."""
    role, given, (answers, marker, calls, is_memory, fields, status) = data
    blocks = content.to_api(given, assistant=role == "assistant")
    held: Json = next((b["additional_information"] for b in given if b["block_type"] == "thinking"), {})
    if role == "assistant":
        blocks = _with_hidden(blocks, held.get(HIDDEN, {}))
        blocks += _listed_calls(calls, {block.get("id") for block in blocks}) if calls else ()
    elif role == "tool":
        if not answers:
            raise KeyError("additional_kwargs['tool_call_id']")
        said = shorthand(blocks)
        if isinstance(said, str) and (renamed := _NOT_FOUND.match(said)):
            said = not_run.why_not_run(renamed[1])
        result = {"type": "tool_result", "tool_use_id": content.call_id(answers), "content": said}
        blocks = [result | {"status": status} if status else result]
    if marker:
        content.mark(blocks, marker)

    if is_memory:
        return Turn.of("system", text_of(blocks), memory="user_only" if role == "user" else "user"), None
    if role == "system":
        return _system(blocks, fields)
    if role == "assistant":
        return Turn.of(role, blocks, held.get(KEY)), None
    return Turn.of("user", shorthand(blocks), held.get(KEY)) if blocks else EMPTY, None


_convert_cached = Converter(_convert, lambda turns: turns[0].weight)


def _with_hidden(blocks: list[Json], rest: Json) -> list[Json]:
    try:
        return hidden.join(blocks, rest)
    except malformed.ERRORS as error:
        raise ValueError(f"its {HIDDEN!r} entry is damaged; remove it or restore it") from error


def _listed_calls(calls: Any, known: set[Any]) -> list[Json]:
    """Older histories, and OpenAI's, list the calls in `additional_kwargs`."""
    blocks = [
        content.tool_use(call["id"], call["function"]["name"], call["function"]["arguments"])
        if "function" in call
        else content.tool_use(call["id"], call["name"], call["input"])
        for call in calls
        if isinstance(call, dict) and "id" in call and ("function" in call or "input" in call)
    ]
    return [block for block in blocks if block["id"] not in known]


def _system(blocks: list[Json], fields: Json | None) -> tuple[Turn, Turn | None]:
    """`Memory` puts its blocks' text, which users can influence, at the start of the first system message."""
    texts = [block for block in blocks if block["type"] == "text"]
    count = 0
    if texts and texts[0]["text"].lstrip().startswith("<memory>"):
        count = max((i + 1 for i, b in enumerate(texts) if b["text"].rstrip().endswith("</memory>")), default=0)
    memory = Turn.of("system", _joined(texts[:count]), memory="system") if count else None
    if count < len(texts):
        return Turn.of("system", _joined(texts[count:]), fields=fields), memory
    return memory or SKIPPED, None


def _joined(texts: list[Json]) -> str | list[Json]:
    return texts if any("cache_control" in block for block in texts) else "\n".join(b["text"] for b in texts)
