"""`CompactionMiddleware`: hands a policy to the agent's own model, and prunes the state if asked to."""

import warnings
from collections.abc import Callable
from typing import Any

from langchain.agents.middleware.types import ExtendedModelResponse, ModelCallResult, ModelRequest, ModelResponse
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.constants import TAG_NOSTREAM
from langgraph.types import Command

from ...adapter import MemoryPolicy, Size, Summariser, Trigger
from .. import orders
from ..turns import KEY
from .ordering import OrderingMiddleware

_UNSEEN: RunnableConfig = {"tags": [TAG_NOSTREAM], "metadata": {"lc_source": "summarization"}}
_Writer = str | Runnable[Any, Any] | Callable[[list[BaseMessage]], Any]
_NOT_NEEDED = ("token_counter", "trim_tokens_to_summarize")


class CompactionMiddleware(OrderingMiddleware):
    """Keeps an agent's context bounded with the API's compaction, so that the latest turns keep their thinking.

    Args:
        model: Writes the summary only where on-demand compaction is unavailable. Default: the agent's model.
        summarizer: Takes the place of `model`. It may also be a function from messages to text.
        trigger: As for `SummarizationMiddleware`, counting what is sent since the last summary.
        keep: As for `SummarizationMiddleware`. Default: the latest quarter.
        instructions: Replaces the API's prompt for the summary. `summary_prompt` is taken as the same.
        background: Write the summary while the conversation goes on.
        prune: Also replace the summarised messages in the agent's state, by one ordinary message. An agent compacts
            without pruning inside another graph, or where another middleware adds to the messages that are summarised.
    """

    replaces = "SummarizationMiddleware"

    def __init__(
        self,
        model: str | BaseChatModel | None = None,
        *,
        trigger: Trigger | None = None,
        keep: Size | None = None,
        instructions: str | None = None,
        background: bool = False,
        prune: bool = False,
        summary_prompt: str | None = None,
        summarizer: _Writer | None = None,
        **stock_arguments: Any,
    ) -> None:
        if unknown := [name for name in stock_arguments if name not in _NOT_NEEDED]:
            raise TypeError(f"CompactionMiddleware has no argument {unknown[0]!r}.")
        if stock_arguments:
            names = " and ".join(stock_arguments)
            warnings.warn(f"No need for {names}: the API counts the tokens and reads every message.", stacklevel=2)
        if instructions is None and summary_prompt is not None:
            instructions = summary_prompt.replace("{messages}", "(the conversation so far)")
        self.policy = MemoryPolicy(trigger, keep, instructions, background, prune, _summariser(summarizer or model))

    @property
    def name(self) -> str:
        """deepagents replaces its built-in summariser only with a middleware of this name."""
        return "SummarizationMiddleware"

    def orders_for(self, request: ModelRequest[Any]) -> dict[str, Any]:
        return {"compaction": self.policy}

    def finish(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> ModelCallResult[Any]:
        """The response, with the update that prunes the state if its reply came with a new summary."""
        prunings = orders.current().prunings
        replies = (message.response_metadata.get(KEY) for message in reversed(response.result))
        found = next((prunings[stored] for stored in replies if stored in prunings), None)
        if found is None or _is_nested(request):
            return response
        pruning, answered = found
        # Only what the summary covers goes: another middleware may have kept some of the state from the model.
        covered = [message for message in answered[: pruning.cut] if message.type != "system"]
        state = [message for message in request.state["messages"] if message.type != "system"]
        ids = [message.id for message in covered if message.id]
        # The kept thinking holds only if the summary comes first, as it is, and stands for all of these.
        # A middleware that adds or rewrites messages would do so again.
        in_state = len(ids) == len(covered) and set(ids) <= {message.id for message in state}
        if not (ids and in_state and (state[0].id, state[0].content) == (ids[0], covered[0].content)):
            return response
        # Under a known id, the summary takes that message's place, and LangGraph doesn't stream it as a new one.
        summary = HumanMessage(
            pruning.text,
            id=ids[0],
            response_metadata={KEY: pruning.stored},
            additional_kwargs={"lc_source": "summarization"},
        )
        return ExtendedModelResponse(response, Command(update={"messages": [summary, *map(RemoveMessage, ids[1:])]}))


def _summariser(writer: _Writer | None) -> Summariser | None:
    if writer is None:
        return None
    writer = init_chat_model(writer) if isinstance(writer, str) else writer
    runnable = writer if isinstance(writer, Runnable) else RunnableLambda(writer)

    def run(prompt: str) -> str:
        return _text(runnable.invoke([HumanMessage(prompt)], _UNSEEN))

    async def arun(prompt: str) -> str:
        return _text(await runnable.ainvoke([HumanMessage(prompt)], _UNSEEN))

    return Summariser(run, arun)


def _text(summary: BaseMessage | str) -> str:
    return str(summary.text) if isinstance(summary, BaseMessage) else summary


def _is_nested(request: ModelRequest[Any]) -> bool:
    """A parent graph takes a subgraph's new messages but not its removals, so pruning there would corrupt the state."""
    execution = request.runtime.execution_info
    return execution is not None and "|" in execution.checkpoint_ns
