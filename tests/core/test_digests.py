"""Digests and states are stored, so a quicker way to work them out must give the same."""

import re
from hashlib import sha256

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from keepthinking.core.records.digests import digest, encode, message_digest, quick_digest
from keepthinking.core.records.record import Record, Update
from keepthinking.core.seal import Key, Sealer

text = st.text() | st.text(st.characters(max_codepoint=127))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text,
    lambda inner: st.lists(inner) | st.dictionaries(text, inner),
)


@given(values)
@example([1e-7])
@example([float("nan")])
@example(["\x7f"])
@example(["\ud800", 2**70])
def test_a_digest_is_that_of_the_standard_encoding(value):
    assert digest(value) == sha256(encode(value).encode()).digest()


@given(values)
@example([1e-7, 1e22, 2.0, "é\x7f\x1f\u2028😀"])
@example([float("nan")])
@example(["\ud800"])
@example([2**70])
def test_a_messages_digest_doesnt_depend_on_orjson(value):
    try:
        quick = quick_digest(value)
    except TypeError:
        assert re.search(r"NaN|Infinity|\d{19}|\\ud[89a-f]", encode(value))
    else:
        assert quick == message_digest(value)


@pytest.mark.parametrize("system", ["Be brief.", "簡潔に。", "Half an emoji: \ud83d", 2**70])
def test_a_sealed_record_has_the_same_base_and_state(system):
    sealer, record = Sealer(Key(("secret",), "")), Record(update=Update({"system": system, "tools": [], "data": []}))
    opened = Record.load(sealer.open(sealer.seal(record.dump())))
    assert (opened.update, opened.state) == (record.update, record.state)
