"""The way back to `langchain_anthropic.ChatAnthropic`."""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, MessageLikeRepresentation

from ..adapter import Json, Turn, shorthand, stock_blocks, without
from . import upstream
from .stored import listed
from .turns import KEY, READABLE, to_turns


def to_stock(messages: Iterable[MessageLikeRepresentation]) -> list[BaseMessage]:
    """Copies of the messages that the stock class can continue: without thinking or records, but with their summaries.

    Ids are kept, so `graph.update_state(config, {"messages": to_stock(messages)})` replaces the stored ones.
    """
    turns = to_turns(given := listed(messages, "to_stock"))
    return list(map(_for_stock, given, turns, stock_blocks(turns, only_text_and_calls=False)))


def _for_stock(message: BaseMessage, turn: Turn, blocks: list[Json]) -> BaseMessage:
    metadata = without(message.response_metadata, KEY, READABLE)
    from_claude = turn.role == "assistant" and metadata.get("model_provider", "anthropic") == "anthropic"
    if turn.role == "system" or (blocks == turn.blocks and not from_claude):
        return message.model_copy(update={"response_metadata": metadata})
    fields: Json = {"content": shorthand(blocks), "id": message.id, "name": message.name}
    fields["additional_kwargs"] = without(message.additional_kwargs, "tool_calls")
    if turn.role == "user":
        return HumanMessage(**fields, response_metadata=metadata)
    # The message's own calls have the names that keep a call from running.
    ids, reply = {block.get("id") for block in blocks}, dict[str, Any](message)
    for name in ("tool_calls", "invalid_tool_calls"):
        fields[name] = [call for call in reply.get(name, ()) if upstream.call_id(call["id"]) in ids]
    metadata = without(metadata, "output_version") | {"model_provider": "anthropic"}
    return AIMessage(**fields, response_metadata=metadata, usage_metadata=reply.get("usage_metadata"))
