"""A refusal that is the fault of one request says nothing about the endpoint, so other conversations don't feel it."""

from keepthinking.testing import Fault
from tests.histories.test_demands import Trip, predict
from tests.llama_index import kit


def test_one_schema_that_is_too_complex_leaves_others_their_output_format(api):
    api.script(Fault(400, "Schema is too complex for compilation."))
    for _ in range(2):
        predict(kit.claude(api), Trip, streaming=False)
    assert ["output_config" in seen.body for seen in api.requests] == [True, False, True]


def test_one_misspelt_clear_at_costs_no_other_conversation_its_thinking(start, api):
    def remind(chat, clear_at):
        chat.messages += [chat.user("Hello."), reminder := chat.system("Be brief.")]
        reminder.additional_kwargs["clear_at"] = clear_at
        return chat.step()

    remind(careful := start(), "next_user_message")
    assert remind(start(), "next_user").notices == ("refused:clear_at",)
    assert (careful.ask().lost, api.last.thinking_kept) == (0, 1)
