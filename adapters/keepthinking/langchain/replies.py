"""The core's replies to LangChain messages, and its errors to LangChain's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from langchain_core.exceptions import ModelRefusalError, OutputParserException
from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langchain_core.outputs import ChatGeneration, ChatResult

from ..adapter import Json, MissingOutputError, Result, shorthand, without
from . import orders, upstream
from .turns import KEY, READABLE


def header_of(result: Result) -> Json:
    header = without(result.header, "role", "type")
    return header | {"model_name": header.get("model")}


def closing_metadata(result: Result, history: Sequence[BaseMessage]) -> Json:
    """What is known only when the reply is whole. This also tells `CompactionMiddleware` of a new summary."""
    if result.pruning:
        orders.current().prunings[result.stored] = (result.pruning, history)
    finish = upstream.finish_fields(result.header.get("stop_reason"))
    return {"model_provider": "anthropic", **finish, KEY: result.stored, READABLE: str(result.report)}


def to_message(result: Result, history: Sequence[BaseMessage]) -> AIMessage:
    blocks = result.content
    return AIMessage(
        content=cast(Any, shorthand(list(blocks))),
        tool_calls=[
            ToolCall(type="tool_call", name=block["name"], args=block["input"], id=block["id"])
            for block in blocks
            if block["type"] == "tool_use"
        ],
        response_metadata=header_of(result) | closing_metadata(result, history),
        usage_metadata=upstream.usage_metadata(result.usage),
    )


def to_result(result: Result, history: Sequence[BaseMessage], info: Json) -> ChatResult:
    generation = ChatGeneration(message=to_message(result, history), generation_info=info or None)
    return ChatResult(generations=[generation], llm_output=header_of(result))


class MissingOutput(OutputParserException):
    raw_message: AIMessage


@contextmanager
def errors() -> Iterator[None]:
    """Raise what the stock class and its parsers would."""
    try:
        with upstream.langchain_errors():
            yield
    except MissingOutputError as error:
        message = to_message(cast(Result, error.result), ())
        for block in message.content_blocks:
            if block["type"] == "refusal":
                raise ModelRefusalError.from_refusal(block, raw_message=message) from None
        missing = MissingOutput(str(error), llm_output=message.text)
        missing.raw_message = message
        raise missing from None
