"""Claude for LlamaIndex. Needs the `llamaindex` extra."""

try:
    import llama_index.core as _  # noqa: F401
except ImportError as error:
    raise ImportError("keepthinking.llama_index needs the 'llamaindex' extra: keepthinking[llamaindex].") from error

from .convert.replies import AnthropicChatResponse, AnthropicCompletionResponse
from .convert.stock import to_stock
from .forgetting import forget
from .live_tools import LiveTools
from .llm import Anthropic
from .memory import CompactingMemory
from .stored import report

__all__ = [
    "Anthropic",
    "AnthropicChatResponse",
    "AnthropicCompletionResponse",
    "CompactingMemory",
    "LiveTools",
    "forget",
    "report",
    "to_stock",
]
