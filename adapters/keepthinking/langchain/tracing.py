"""Finds the span of an async model call.

Langfuse's handler makes that span the current one. But in an async call LangChain runs the handler in another context,
so we ask the handler. LangChain doesn't tell `_astream` which run it is in, so the run goes by a context variable.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext
from types import SimpleNamespace
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.utils.uuid import uuid7
from opentelemetry import trace

from ..variables import holding
from . import upstream


async def stream_in_run(
    stream: Callable[[RunnableConfig], Any], config: RunnableConfig | None, own: Callbacks
) -> AsyncGenerator[Any, None]:
    """`own` are the model's callbacks. The call begins with the first chunk, so only that is fetched in the run."""
    config = ensure_config(config)
    run_id = config["run_id"] = config.get("run_id") or uuid7()
    given: tuple[Any, ...] = (config.get("callbacks"), own)
    handlers = [handler for callbacks in given for handler in getattr(callbacks, "handlers", callbacks) or ()]
    async with aclosing(stream(config)) as chunks:
        with holding(upstream.RUN, SimpleNamespace(handlers=handlers, run_id=run_id)):
            first = await anext(chunks)
        yield first
        async for chunk in chunks:
            yield chunk


def on_its_span(run_manager: Any) -> AbstractContextManager[Any]:
    run = run_manager or upstream.RUN.get()
    span = upstream.langfuse_span(run.handlers, run.run_id) if run else None
    return trace.use_span(span, record_exception=False, set_status_on_exception=False) if span else nullcontext()
