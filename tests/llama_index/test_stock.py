"""Pins each private name of LlamaIndex's that the adapter calls or overrides."""

import ast
import inspect
from pathlib import Path

import pytest
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.memory import Memory
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore

import keepthinking.llama_index

OWNERS = (FunctionCallingLLM, Memory, SQLAlchemyChatStore)
SIGNATURES = {
    FunctionCallingLLM._get_messages: "self prompt prompt_args",
    FunctionCallingLLM._prepare_chat_with_tools: (
        "self tools user_msg chat_history verbose allow_parallel_tool_calls tool_required kwargs"
    ),
    FunctionCallingLLM._validate_chat_with_tools_response: "self response tools allow_parallel_tool_calls kwargs",
    Memory._estimate_token_count: "self message_or_blocks",
    Memory._format_memory_blocks: "self content_per_memory_block",
    Memory._get_memory_blocks_content: "self chat_history input block_kwargs",
    Memory._truncate_memory_blocks: "self content_per_memory_block memory_blocks_tokens chat_history_tokens",
    SQLAlchemyChatStore._initialize: "self",
    SQLAlchemyChatStore._setup_connections: "self",
}


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda function: function.__name__)
def test_a_signature_is_unchanged(function):
    assert " ".join(inspect.signature(function).parameters) == SIGNATURES[function]


def test_every_private_method_in_use_is_pinned():
    used = set()
    for path in Path(keepthinking.llama_index.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        used |= {getattr(node, "attr", None) or getattr(node, "name", None) or "" for node in nodes}
    methods = {name for owner in OWNERS for name in dir(owner) if callable(inspect.getattr_static(owner, name))}
    assert {name for name in used & methods if name[0] == "_" != name[1]} == {f.__name__ for f in SIGNATURES}


def test_the_sql_store_keeps_its_engine_where_we_look():
    assert "_async_engine" in SQLAlchemyChatStore.__private_attributes__
