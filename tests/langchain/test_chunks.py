"""Chunks are built without validation, for speed. They must equal the ones that LangChain would build."""

from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from keepthinking.adapter import Progress
from keepthinking.langchain.chunks import Chunker

CALL = {"type": "tool_use", "id": "toolu_1", "name": "a", "input": {}}
PIECES = [
    *[("start", 0, {"model": "m"}), ("open", 0, {"type": "text", "text": ""}), ("text", 0, "Hi")],
    *[("open", 1, {"type": "thinking"}), ("thinking", 1, "Hm"), ("text", 2, "So"), ("open", 3, CALL)],
    *[("json", 3, piece) for piece in ('{"a"', ": ", "1", ', "b": "x', '"', "}", "[1]", " ")],
    ("retract", 3, CALL),
]


def test_each_chunk_equals_a_validated_one_and_shares_nothing():
    chunks = list(Chunker([], {}, as_strings=True, may_fall_back=False, with_usage=True).chunks(Progress({}, PIECES)))
    assert len(chunks) == 15
    for chunk in chunks:
        given = chunk.message.model_dump(include={"content", "response_metadata", "tool_call_chunks"})
        assert chunk == ChatGenerationChunk(message=AIMessageChunk(**given))
    containers = [
        id(value) for chunk in chunks for value in vars(chunk.message).values() if isinstance(value, dict | list)
    ]
    assert len(set(containers)) == len(containers)
