from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from keepthinking.core.plan import prompt
from tests.chats import RULES, prompt_in_force

TRICKY = [
    "",
    "same",
    "same",
    'Replace "same" with:',
    "At the end, add:",
    'a "quote" \\ (no. 2)',
    "é\u2028😀",
    "\r",
    "x. " * 200,
]
lines = st.lists(st.sampled_from(TRICKY + RULES.splitlines()[:8]), max_size=40)


def texts(old, new):
    return [block["text"] for block in prompt.describe(old, new)]


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(lines, st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3), lines.map(lambda x: x[:2])), max_size=4))
def test_the_new_prompt_can_be_rebuilt_from_the_wire_alone(old_lines, edits):
    new_lines = list(old_lines)
    for at, removed, added in edits:
        new_lines[at : at + removed] = added
    old, new = "\n".join(old_lines).strip(), "\n".join(new_lines).strip()
    assert prompt.apply(old, prompt.describe(old, new)) == new
    assert prompt_in_force(SimpleNamespace(system=old, instructions=texts(old, new))) == new


def test_one_changed_line_costs_that_line_and_little_fixed_wording():
    header, edit = texts(f"{RULES}Today is Monday.\n{RULES}", f"{RULES}Today is Tuesday.\n{RULES}")
    assert edit == 'Replace "Today is Monday.\\n" with:\nToday is Tuesday.\n'
    assert len(header) + len('Replace "" (no. 1) through "" (no. 1) with:') < 250


def test_a_very_long_line_is_split_at_sentence_ends():
    line = RULES.replace("\n", " ")
    assert texts(line + "It is 9:00. Bye.", line + "It is 9:01. Bye.")[1:] == [
        'Replace "It is 9:00. " with:\nIt is 9:01. '
    ]


def test_a_removed_passage_is_pointed_at_not_repeated():
    [_, edit] = texts(RULES + "".join(f"Passage {n}.\n" for n in range(200)) + RULES, RULES + RULES)
    assert edit.startswith('Remove "Passage 0.')
    assert len(edit) < 130
