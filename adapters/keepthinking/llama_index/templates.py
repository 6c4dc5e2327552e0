"""A context chat engine makes one template of its prompt, the history and the question. This tells them apart."""

from collections.abc import Sequence

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.chat_engine import condense_plus_context, context
from llama_index.core.prompts.utils import format_string

from ..adapter import Json
from . import attached

_PASSAGES = ("context_str", "context_msg")
_STOCK_TEMPLATES = (
    context.DEFAULT_CONTEXT_TEMPLATE,
    context.DEFAULT_REFINE_TEMPLATE,
    condense_plus_context.DEFAULT_CONTEXT_PROMPT_TEMPLATE,
    condense_plus_context.DEFAULT_CONTEXT_REFINE_PROMPT_TEMPLATE,
)


def restore(messages: list[ChatMessage], templates: Sequence[ChatMessage], values: Json) -> None:
    """Put the memory's messages back as they were, whatever braces they hold, and note where the passages are."""
    passages = ""
    for index, template in enumerate(templates, -len(templates)):  # the model's own system prompt may come first
        if attached.read(template, attached.CompactionOrder):
            messages[index] = template.model_copy()
        elif template.role == "system":
            passages = passages or _passages(template.content or "", values)
    if passages:
        attached.attach(messages[0], attached.Passages(passages))


def _passages(template: str, values: Json) -> str:
    """With LlamaIndex's own words round them, which it swaps for others when the passages take more than one call."""
    places = (*_STOCK_TEMPLATES, *(f"{{{name}}}" for name in _PASSAGES))
    return format_string(next((place for place in places if place in template), ""), **values)
