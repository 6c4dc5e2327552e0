"""Claude for LangChain and LangGraph. Needs the `langchain` extra."""

try:
    import langchain_anthropic as _  # noqa: F401
except ImportError as error:
    raise ImportError("keepthinking.langchain needs the 'langchain' extra: keepthinking[langchain].") from error

from .chat_model import ChatAnthropic
from .middleware.compaction import CompactionMiddleware
from .middleware.context_editing import ContextEditingMiddleware
from .middleware.live_tools import LiveToolsMiddleware
from .model_strings import install
from .stock import to_stock
from .stored import forget, report

__all__ = [
    "ChatAnthropic",
    "CompactionMiddleware",
    "ContextEditingMiddleware",
    "LiveToolsMiddleware",
    "forget",
    "install",
    "report",
    "to_stock",
]
