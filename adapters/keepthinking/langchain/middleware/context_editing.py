"""`ContextEditingMiddleware`: the stock class's edits, carried out by the API so that they cost no thinking."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, cast

from langchain.agents import middleware
from langchain.agents.middleware import ClearToolUsesEdit
from langchain.agents.middleware.types import ModelRequest

from ...adapter import Json
from .. import orders
from .ordering import OrderingMiddleware


class ContextEditingMiddleware(OrderingMiddleware):
    """Has the API clear old tool results from what Claude reads, while the history that is sent stays as it is.

    Takes the arguments of LangChain's class of the same name. The API counts the tokens and words the placeholder.
    Where an endpoint refuses that, LangChain's class edits the request, which costs thinking. Only then do
    `token_count_method`, `token_counter` and an edit's `placeholder` apply.
    """

    replaces = "own ContextEditingMiddleware"

    def __init__(
        self,
        *,
        edits: Iterable[ClearToolUsesEdit] | None = None,
        token_count_method: Literal["approximate", "model"] = "approximate",
        token_counter: Callable[..., int] | None = None,
    ) -> None:
        edits = list(edits or ()) or [ClearToolUsesEdit()]
        self.edit, *others = map(_for_api, edits)
        if others:
            raise ValueError("The API takes one ClearToolUsesEdit for each request. Combine them into one.")
        self._stock: Any = middleware.ContextEditingMiddleware(
            edits=edits, token_count_method=token_count_method, token_counter=token_counter
        )

    def _edited(self, request: ModelRequest[Any], messages: list[Any]) -> list[Any]:
        """`messages` are those that reached the model, the prompt among them."""
        with orders.given(orders.Orders()):  # counting tokens may call the model
            request = request.override(system_message=None, messages=messages)
            return cast(list[Any], self._stock.wrap_model_call(request, lambda edited: edited.messages))

    def orders_for(self, request: ModelRequest[Any]) -> dict[str, Any]:
        return {"clearing": self.edit, "clear_here": partial(self._edited, request)}


def _for_api(edit: ClearToolUsesEdit) -> Json:
    if type(edit) is not ClearToolUsesEdit:
        raise TypeError(f"The API can carry out ClearToolUsesEdit only, not {type(edit).__name__}.")
    at_least = {"type": "input_tokens", "value": edit.clear_at_least}
    return {
        "type": "clear_tool_uses_20250919",
        "trigger": {"type": "input_tokens", "value": max(edit.trigger, 1)},
        "keep": {"type": "tool_uses", "value": edit.keep},
        "clear_tool_inputs": edit.clear_tool_inputs,
        **({"clear_at_least": at_least} if edit.clear_at_least else {}),
        **({"exclude_tools": list(edit.exclude_tools)} if edit.exclude_tools else {}),
    }
