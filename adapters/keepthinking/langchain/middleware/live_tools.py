"""`LiveToolsMiddleware`: tools that come and go while an agent runs, which `create_agent` otherwise fixes."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.middleware.types import ModelCallResult, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, tool
from langgraph.types import Command

from ...sources import Sources

_Outcome = ToolMessage | Command[Any]


class LiveToolsMiddleware(AgentMiddleware[Any, Any, Any], Sources[BaseTool]):
    """Offers and runs the tools of each source, such as an MCP server, from the next model call on.

    `set(source, tools)` adds or replaces a source's tools and `withdraw(source)` removes them, for every
    conversation of the agent. A call to a tool that has gone gets an error result.
    """

    def __init__(self) -> None:
        Sources.__init__(self, lambda item: item.name)

    def set(self, source: str, tools: Iterable[BaseTool | Callable[..., Any]]) -> None:
        super().set(source, [item if isinstance(item, BaseTool) else tool(item) for item in tools])

    def _offering(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        return request.override(tools=[*request.tools, *self.current().values()])

    def _resolved(self, request: ToolCallRequest) -> ToolCallRequest:
        found = self.current().get(request.tool_call["name"])
        return request.override(tool=found) if found is not None and request.tool is None else request

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelCallResult[Any]:
        return handler(self._offering(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelCallResult[Any]:
        return await handler(self._offering(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Outcome]) -> _Outcome:
        return handler(self._resolved(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Outcome]]
    ) -> _Outcome:
        return await handler(self._resolved(request))
