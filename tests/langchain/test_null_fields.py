"""A store or a front end may write null for a field that a block didn't have."""

import pytest
from langchain_core.messages import AIMessage

from tests.langchain.apps import claude


@pytest.mark.parametrize("provider", ["anthropic", "bedrock_converse"])
def test_a_reply_whose_extras_are_null_is_sent(api, provider):
    blocks = [
        {"type": "reasoning", "reasoning": "Hm.", "extras": None},
        {"type": "text", "text": "Hi.", "extras": None, "annotations": None},
    ]
    origin = {"output_version": "v1", "model_provider": provider, "model_name": "claude-opus-5-6"}
    claude(api).invoke(["Hello.", AIMessage(blocks, response_metadata=origin), "Again."])
    assert (api.last.passages, api.failed) == (["Hello.", "Hi.", "Again."], [])
