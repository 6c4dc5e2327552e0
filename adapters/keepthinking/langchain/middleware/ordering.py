"""The base of middleware that works by giving orders to the agent's model, which has to be ours."""

import warnings
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.middleware.types import ModelCallResult, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel

from .. import orders
from ..chat_model import ChatAnthropic
from ..orders import Orders
from ..turns import KEY


class _WatchedRequest(ModelRequest[Any]):
    """Tells the current orders what later middleware makes of it, since `override` keeps a request's class."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        orders.current().requests.append(self)


class OrderingMiddleware(AgentMiddleware[Any, Any, Any]):
    replaces: str
    """What to use with any other model."""

    def orders_for(self, request: ModelRequest[Any]) -> dict[str, Any]:
        raise NotImplementedError

    def finish(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> ModelCallResult[Any]:
        return response

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelCallResult[Any]:
        with self._ordering(request) as watched:
            return self.finish(request, self._checked(handler(watched)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelCallResult[Any]:
        with self._ordering(request) as watched:
            return self.finish(request, self._checked(await handler(watched)))

    @contextmanager
    def _ordering(self, request: ModelRequest[Any]) -> Iterator[ModelRequest[Any]]:
        model = orders.unwrapped(request.model)
        if isinstance(model, BaseChatModel) and not isinstance(model, ChatAnthropic):  # or the context grows unchecked
            raise TypeError(
                f"{type(self).__name__} works through keepthinking.langchain.ChatAnthropic, but this call's model is "
                f"{type(model).__module__}.{type(model).__name__}. Pass an instance of ours, call "
                "keepthinking.langchain.install() before a model is built from a string, or use LangChain's "
                f"{self.replaces}. With a fallback to another provider, list the fallback middleware after this one."
            )
        earlier = orders.current()  # those of another agent, if this one runs inside its middleware
        same_agent = earlier.requests and earlier.requests[-1].runtime is request.runtime
        with orders.given(replace(earlier if same_agent else Orders(), **self.orders_for(request))):
            yield _WatchedRequest(**{item.name: getattr(request, item.name) for item in fields(request)})

    def _checked(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        """A later middleware may have picked another model. That can be a fallback, so it isn't an error."""
        metadata = response.result[0].response_metadata if response.result else {}
        if "model_provider" in metadata and not (KEY in metadata and orders.current().taken_by):
            warnings.warn(
                f"{type(self).__name__} had no effect on this call, and the whole stored history was sent. A later "
                "middleware chose a model that isn't keepthinking.langchain.ChatAnthropic, or built a new request "
                "instead of using request.override.",
                stacklevel=2,
            )
        return response
