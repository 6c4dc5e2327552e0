"""The base of middleware that works by giving orders to the agent's model, which has to be ours."""

import warnings
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.middleware.types import ModelCallResult, ModelRequest, ModelResponse

from .. import orders
from ..chat_model import ChatAnthropic
from ..orders import Orders
from ..stored import KEY


def _unbound(model: Any) -> Any:
    return getattr(model, "bound", model)


class _Watched(ModelRequest[Any]):
    """Adds each model that is put on it to the current orders. `override` keeps a request's class."""

    @property
    def model(self) -> Any:
        return vars(self)["model"]

    @model.setter
    def model(self, model: Any) -> None:
        vars(self)["model"] = model
        orders.current().models.append(_unbound(model))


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
        model = _unbound(request.model)
        if not isinstance(model, ChatAnthropic):  # fail at once, rather than let the context grow unchecked
            raise TypeError(
                f"{type(self).__name__} works through keepthinking.langchain.ChatAnthropic, but this call's model is "
                f"{type(model).__module__}.{type(model).__name__}. Pass an instance of ours (a model string builds "
                f"the stock class), or use LangChain's {self.replaces}. With a fallback to another provider, list the "
                "fallback middleware after this one."
            )
        # An unwatched request is the first of ours in its agent, which may run inside another agent's middleware.
        earlier = orders.current() if isinstance(request, _Watched) else Orders()
        with orders.given(replace(earlier, **self.orders_for(request))):
            given = {item.name: getattr(request, item.name) for item in fields(request)}
            yield _Watched(**given)

    def _checked(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        """A later middleware may have picked another model. That can be a fallback, so it isn't an error."""
        metadata = response.result[0].response_metadata if response.result else {}
        if "model_provider" in metadata and KEY not in metadata:
            warnings.warn(
                f"{type(self).__name__} had no effect on this call: a later middleware gave it to a model that isn't "
                "keepthinking.langchain.ChatAnthropic, which was sent the whole stored history.",
                stacklevel=2,
            )
        return response
