"""The four structured methods: through the API's output format where it can be used, else through a tool call.

LlamaIndex's own tool program isn't used: streamed, it doesn't read a `ToolCallBlock` and ends with an empty object.
"""

import re
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any, Generic, TypeVar, cast

from anthropic import transform_schema
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, TextBlock, ToolCallBlock
from llama_index.core.instrumentation.events import llm as events
from llama_index.core.program.utils import FlexibleModel, create_flexible_model
from llama_index.core.prompts import PromptTemplate
from llama_index.core.types import PydanticProgramMode
from pydantic import BaseModel

from ..adapter import Json, without
from .convert.streams import GrowingJson
from .events import dispatcher
from .settings import AnthropicSettings

Model = TypeVar("Model", bound=BaseModel)

_ROOM_FOR_OUTPUT = 8_192  # tokens
_MOST_OPTIONAL, _MOST_UNIONS = 24, 16  # the API's limits for an output format


class StructuredOutput(AnthropicSettings):
    def _structured(
        self, output_cls: type[Model], prompt: PromptTemplate, llm_kwargs: Json | None, prompt_args: Json
    ) -> "_Request[Model] | None":
        """None if the application has chosen one of LlamaIndex's other programs."""
        mode = self.pydantic_program_mode
        if mode not in (PydanticProgramMode.DEFAULT, PydanticProgramMode.FUNCTION):
            return None
        dispatcher.event(
            events.LLMStructuredPredictStartEvent(output_cls=output_cls, template=prompt, template_args=prompt_args)
        )
        schema, arguments = output_cls.model_json_schema(), dict(llm_kwargs or {})
        name, as_object = re.sub(r"[^a-zA-Z0-9_-]", "_", output_cls.__name__)[:64], without(schema, "$ref")
        if "$ref" in schema:  # a recursive model; a tool's schema must itself be an object
            as_object |= schema["$defs"][schema["$ref"].rpartition("/")[2]]
        tool = {"name": name, "description": "Give the answer.", "input_schema": as_object}
        # The model's limits are meant for its chat replies. Like the stock class, don't let them cut an object short.
        arguments.setdefault("stop_sequences", None)
        if self._capabilities.structured_output:
            limit = self.additional_kwargs.get("max_tokens", self.max_tokens)
            arguments.setdefault("max_tokens", max(limit, _ROOM_FOR_OUTPUT))
        if mode == PydanticProgramMode.DEFAULT and _expressible(schema):
            config = arguments.get("output_config") or self.additional_kwargs.get("output_config") or {}
            form = {"type": "json_schema", "schema": transform_schema(schema)}
            arguments |= {"output_config": config | {"format": form}, "instead_of_format": tool}
        else:
            arguments["tools"] = [tool]
            arguments["tool_choice"] = {"type": "tool", "name": name, "disable_parallel_tool_use": True}
        return _Request(output_cls, self._get_messages(prompt, **prompt_args), arguments, name)

    def structured_predict(
        self, output_cls: type[Model], prompt: PromptTemplate, llm_kwargs: Json | None = None, **prompt_args: Any
    ) -> Model:
        if (request := self._structured(output_cls, prompt, llm_kwargs, prompt_args)) is None:
            return cast(Model, super().structured_predict(output_cls, prompt, llm_kwargs, **prompt_args))
        return request.output(self.chat(request.messages, **request.arguments))

    async def astructured_predict(
        self, output_cls: type[Model], prompt: PromptTemplate, llm_kwargs: Json | None = None, **prompt_args: Any
    ) -> Model:
        if (request := self._structured(output_cls, prompt, llm_kwargs, prompt_args)) is None:
            return cast(Model, await super().astructured_predict(output_cls, prompt, llm_kwargs, **prompt_args))
        return request.output(await self.achat(request.messages, **request.arguments))

    def stream_structured_predict(
        self, output_cls: type[Model], prompt: PromptTemplate, llm_kwargs: Json | None = None, **prompt_args: Any
    ) -> Generator[Model | FlexibleModel, None, None]:
        if (request := self._structured(output_cls, prompt, llm_kwargs, prompt_args)) is None:
            yield from super().stream_structured_predict(output_cls, prompt, llm_kwargs, **prompt_args)
            return
        with closing(self.stream_chat(request.messages, **request.arguments)) as responses:
            for response in responses:
                yield from request.partial_outputs(response)
        yield request.output(response)

    async def astream_structured_predict(
        self, output_cls: type[Model], prompt: PromptTemplate, llm_kwargs: Json | None = None, **prompt_args: Any
    ) -> AsyncGenerator[Model | FlexibleModel, None]:
        if (request := self._structured(output_cls, prompt, llm_kwargs, prompt_args)) is None:
            return await super().astream_structured_predict(output_cls, prompt, llm_kwargs, **prompt_args)

        async def outputs() -> AsyncGenerator[Model | FlexibleModel, None]:
            async with aclosing(await self.astream_chat(request.messages, **request.arguments)) as responses:
                async for response in responses:
                    for output in request.partial_outputs(response):
                        yield output
            yield request.output(response)

        return outputs()


class _Request(Generic[Model]):
    def __init__(self, output_cls: type[Model], messages: list[ChatMessage], arguments: Json, tool: str) -> None:
        self.messages, self.arguments = messages, arguments
        self._class, self._tool = output_cls, tool
        self._flexible: type[FlexibleModel] | None = None
        self._json = GrowingJson()
        self._shown: Any = None

    def _tool_input(self, response: ChatResponse) -> Any:
        calls = (block for block in response.message.blocks if isinstance(block, ToolCallBlock))
        return next((call.tool_kwargs for call in calls if call.tool_name == self._tool), None)

    def partial_outputs(self, response: ChatResponse) -> list[FlexibleModel]:
        fields = self._tool_input(response) or (response.delta and self._json.add(response.delta))
        if not fields or fields is self._shown:
            return []
        self._shown, self._flexible = fields, self._flexible or create_flexible_model(self._class)
        output = self._flexible.model_validate(fields)
        dispatcher.event(events.LLMStructuredPredictInProgressEvent(output=output))
        return [output]

    def output(self, response: ChatResponse) -> Model:
        stop_reason = response.additional_kwargs["stop_reason"]
        texts = [block.text for block in response.message.blocks if isinstance(block, TextBlock)]
        if stop_reason == "tool_use" and (fields := self._tool_input(response)) is not None:
            output = self._class.model_validate(fields)
        elif stop_reason == "end_turn" and texts:
            output = self._class.model_validate_json(texts[-1])  # with server tools, other text may come first
        else:
            raise ValueError(f"Claude stopped ({stop_reason}) without a complete {self._class.__name__}.")
        dispatcher.event(events.LLMStructuredPredictEndEvent(output=output))
        return output


def _expressible(schema: Json) -> bool:
    """The output format has no recursion, untyped values or free keys: a `dict` field would always come back empty."""
    definitions = schema.get("$defs", {})
    models = [schema, *definitions.values()]
    fields = [(field, name in m.get("required", ())) for m in models for name, field in m.get("properties", {}).items()]
    if (
        sum(not required for _, required in fields) > _MOST_OPTIONAL
        or sum("anyOf" in f for f, _ in fields) > _MOST_UNIONS
    ):
        return False

    def fits(node: Any, within: tuple[str, ...]) -> bool:
        if not isinstance(node, dict):
            return False
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            return name not in within and fits(definitions.get(name), (*within, name))
        options = [option for key in ("anyOf", "oneOf", "allOf") for option in node.get(key, ())]
        if node.get("type") == "object":
            options = list(node["properties"].values()) if "properties" in node else [None]
        elif node.get("type") == "array":
            options = [node.get("items")]
        return bool(options or "type" in node) and all(fits(option, within) for option in options)

    return fits(schema, ())
