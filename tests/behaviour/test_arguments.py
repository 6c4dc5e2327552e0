"""Arguments and inputs that can be given in several ways, which both adapters must treat alike."""

import json

import pytest
from langchain_core.messages import AIMessage
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock

from keepthinking import Compaction
from tests.chats import LangChainChat, LlamaIndexChat, tool

POLICY = {"trigger": ("messages", 5), "keep": ("messages", 2)}
SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}


@pytest.mark.parametrize(
    "argument",
    [
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}, "effort": "low"}},
        {"stop_sequences": ["END"]},
        {"max_tokens": 100},
    ],
    ids=lambda argument: next(iter(argument)),
)
def test_with_compaction_an_argument_in_extra_body_is_as_the_plain_one(start, api, mode, argument):
    def bodies(**arguments):
        api.requests.clear()
        chat = start(mode=mode, compaction=Compaction(**POLICY))
        assert [chat.ask("Go on.", "{}", **arguments).compacted for _ in range(3)] == [0, 0, 3]
        assert (api.failed, api.last.thinking_kept) == ([], 1)
        return [{key: value for key, value in seen.body.items() if key != "messages"} for seen in api.requests]

    assert bodies(extra_body=argument) == bodies(**argument)
    assert argument.items() <= api.last.body.items()


@pytest.mark.parametrize("empty", ["", " \n", []], ids=repr)
def test_an_empty_question_is_refused_and_the_conversation_goes_on(start, api, mode, empty):
    chat = start(mode=mode)
    for index in (1, 4):
        chat.messages.append(chat.user(empty))
        with pytest.raises(ValueError, match=rf"Message {index} \(user\) is empty"):
            chat.step()
        chat.ask()
    assert ([seen.status for seen in api.requests], api.last.thinking_kept) == ([200, 200], 1)


def openai_call(text):
    return {"id": "call_1", "type": "function", "function": {"name": "a", "arguments": text}}


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (LangChainChat, lambda text: AIMessage("", invalid_tool_calls=[{"id": "call_1", "name": "a", "args": text}])),
        (
            LlamaIndexChat,
            lambda text: ChatMessage(role="assistant", additional_kwargs={"tool_calls": [openai_call(text)]}),
        ),
        (
            LlamaIndexChat,
            lambda text: ChatMessage(
                role="assistant", blocks=[ToolCallBlock(tool_call_id="call_1", tool_name="a", tool_kwargs=text)]
            ),
        ),
    ],
    ids=["langchain", "llama_index-openai", "llama_index-block"],
)
@pytest.mark.parametrize(("text", "value"), [("[1, 2]", [1, 2]), ('"Oslo"', "Oslo"), ("7", 7), ('{"cut', '{"cut')])
def test_another_providers_arguments_that_arent_an_object_are_wrapped(start, api, reply, text, value):
    chat = start(tools=[tool("a")])
    chat.messages = [chat.user("Look it up."), reply(text), chat.result("call_1", "Bad arguments.")]
    chat.step()
    [call] = api.last.body["messages"][1]["content"]
    assert (call["id"], call["input"]) == ("call_1", {"input": value})


@pytest.mark.parametrize("policy", [POLICY, json.loads(json.dumps(POLICY))], ids=["tuples", "from JSON"])
def test_a_dict_on_the_model_holds_the_arguments_of_a_policy(start, api, policy):
    chat = start(compaction=policy)
    assert chat.model.compaction == Compaction(**policy)
    assert [chat.ask().compacted for _ in range(3)] == [0, 0, 3]
    assert (api.failed, api.last.thinking_kept) == ([], 1)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"type": "summarize"}, "compaction must be"),
        ({"triger": 5}, "compaction must be"),
        ({"keep": "all"}, "keep must be"),
    ],
)
def test_any_other_dict_on_the_model_is_refused(start, policy, words):
    with pytest.raises(ValueError, match=words):
        start(compaction=policy)


def test_a_call_takes_a_policy_as_a_dict_too(start, api):
    chat = start()
    assert [chat.ask(compaction=POLICY).compacted for _ in range(3)] == [0, 0, 3]


def test_none_in_extra_body_takes_a_parameter_away(start, api):
    chat = start(compaction=POLICY)
    assert [chat.ask(extra_body={"output_config": None}).compacted for _ in range(3)] == [0, 0, 3]
    assert (api.failed, "output_config" in api.last.body) == ([], False)
