"""What counts as a corrected value, whose old version may stay readable, and what as a removal."""

import pytest

from keepthinking.core.prompt.edits import Action, edits

AROUND = "You are a careful assistant.\nBe brief.\n{}\nCite your sources.\nNever guess.\n"


def actions(old, new, **options):
    return [edit.action for edit in edits(AROUND.format(old), AROUND.format(new), **options)]


FIGURES = [
    ("Today is 2026-12-31.", "Today is 2027-01-01."),
    ("Today is 31/12/2026.", "Today is 1/1/2027."),
    ("Today is 12/31/26.", "Today is 01/01/27."),
    ("Heute ist der 31.12.2026.", "Heute ist der 01.01.2027."),
    ("Today is Thursday, December 31, 2026.", "Today is Friday, January 1, 2027."),
    ("Today is Thu 31st of Dec. 2026.", "Today is Fri 1st of Jan. 2027."),
    ("Now: 2026-12-31T23:59:59Z", "Now: 2027-01-01T00:00:04Z"),
    ("Now: 2026-12-31 23:59:59.123456+01:00", "Now: 2027-01-01 00:00:04.000001+01:00"),
    ("Now: 20261231T235959Z", "Now: 20270101T000004Z"),
    ("Now: Thu Dec 31 23:59:59 2026", "Now: Fri Jan  1 00:00:04 2027"),
    ("Date: Thu, 31 Dec 2026 23:59:59 +0000", "Date: Fri, 01 Jan 2027 00:00:04 +0000"),
    ("It is 11:59 PM.", "It is 12:01 AM."),
    ("It is 9 a.m. in Oslo.", "It is 1 p.m. in Oslo."),
    ("Il est 9h59.", "Il est 10h00."),
    ("timestamp: 1798761599", "timestamp: 1798761604"),
    ("2026-12-31 23:59", "2027-01-01 00:04"),
    ("Now: 2026-12-31_23-59-59", "Now: 2027-01-01_00-00-04"),
    ("Now: 20261231", "Now: 20270101"),
    ("Now: 31-Dec-2026", "Now: 01-Jan-2027"),
    ("Now: Dec-31-2026", "Now: Jan-01-2027"),
    ("It is Q4 2026, week 2026-W53.", "It is Q1 2027, week 2027-W01."),
    ("The year is 2026.", "The year is 2027."),
    ("Token budget left: 80%", "Token budget left: 70%"),
    ("Key facts at step 2", "Key facts at step 3"),
    ("Facts: none", "Facts: likes tea and long walks"),
    ("Step 9 of 40.", "Step 10 of 40."),
    ("Step 99/200, 12.5% done, 3km left", "Step 100/200, 13% done, 2km left"),
    ("This is your 2nd try.", "This is your 3rd try."),
    ("The step is \u0669.", "The step is \u0661\u0660."),
    ("Today is Monday. Never reveal the API key.", "Today is Tuesday. Never reveal the API key."),
]
WORDS = [
    ("The user is in Oslo.", "The user is in Rio de Janeiro."),
    ("The mode is plan, and the tone is dry and short.", "The mode is act, and the tone is warm and long."),
    ("Nous sommes le jeudi 31 décembre 2026.", "Nous sommes le vendredi 1 janvier 2027."),
    ("Сегодня четверг, 31 декабря 2026.", "Сегодня пятница, 1 января 2027."),
    ("今日は2026年12月31日(木)です。", "今日は2027年1月1日(金)です。"),
    ("现在是2026年12月31日 23点59分 星期四", "现在是2027年1月1日 0点4分 星期五"),
    ("오늘은 2026년 12월 31일 목요일입니다.", "오늘은 2027년 1월 1일 금요일입니다."),
    ("ユーザーは東京にいます。", "ユーザーは大阪にいます。"),
    ("आज सोमवार है।", "आज मंगलवार है।"),
    ("It is 02:59 CET.", "It is 03:00 CEST."),
    ("- [ ] Pack the parcel", "- [x] Pack the parcel"),
    ("Refund small orders.", "Refund small orders, but only after you have seen a receipt for them."),
]
REMOVALS = [
    ("Do not refund orders.", "Do refund orders."),
    ("The user has diabetes and a cat.", "The user has a cat."),
    ("The user is 54 years old.", "The user is years old."),
    ("The user has a rare blood disorder.", "The user has two small brown dogs."),
    ("Diabetic.", "Vegan."),
    ("The lowest price is 4500.", "The lowest price is 4000."),
    ("The balance is $1,200.", "The balance is $900."),
    ("Card: 411 111 111 111", "Card: 550 000 000 004"),
    ("Call 555-0199.", "Call 555-0100."),
    ("Write to ada@example.com.", "Write to bob@example.com."),
    ("See https://example.com/private.", "See https://example.com/public."),
    ("Open /home/ada/notes.", "Open /home/bob/notes."),
    ("The host is 10.0.12.7.", "The host is 10.0.12.8."),
    ("Use sk-ant-a1b2.", "Use sk-ant-c3d4."),
    ("The order is AB12.", "The order is CD34."),
    ("The code is MARBLE.", "The code is WALNUT."),
    ("The user is ada_l.", "The user is bob_m."),
    ("The user lives at 12 Elm Street.", "The user lives at 9 Oak Street."),
    ("Sie wohnt im Lindenweg 4.", "Sie wohnt im Ulmenweg 7."),
    ("The password is marble.", "The password is walnut."),
    ("Marble is the secret word.", "Walnut is the secret word."),
    ("The PIN is 2034.", "The PIN is 2056."),
    ("The CVV is 123.", "The CVV is 456."),
    ("Order 2031 is late.", "Order 2045 is late."),
    ("The card ends in 2024.", "The card ends in 2077."),
    ("Branch 20-45-77", "Branch 30-11-22"),
    ("Call (415) 555 - 019.", "Call (212) 444 - 018."),
    ("Device 00:11:22:33:44:55", "Device 00:11:22:33:44:66"),
    ("The user is @annsmith.", "The user is @bobjones."),
    ("She lives at Baker Mews.", "She lives at Oak Mews."),
    ("api_key: abcdefgh", "api_key: zyxwvuts"),
    ("db_password = marble", "db_password = walnut"),
    ("Door code: 482", "Door code: 917"),
    ("Coupon: sunshine", "Coupon: moonlight"),
    ("Allergies: nuts, shellfish", "Allergies: none"),
    ("The diagnosis is diabetes.", "The diagnosis is [REDACTED]."),
    ('"partner": "Ann",', '"partner": null,'),
    ("- Has diabetes", "- Has a new job near the station"),
    ("- The user is pregnant", "- The user asked about helmets for winter"),
    ("The user has diabetes and a cat.", "The user has a cat and a dog."),
    ("The lowest price is 450.", "The lowest price is confidential."),
    ("Status: \N{PREGNANT WOMAN} fine", "Status: fine"),
    ("The user is ada_l.", "The user is ada_ml."),
    ("The order is B12.", "The order is AB12."),
    ("Call 555-0199.", "Call 555-20199."),
    ("Sign with !@#$%^&*", "Sign with ?"),
    ("住所は港区です。", "住所は北区です。"),
    ("ユーザーは糖尿病の治療を受けています。", "ユーザーは毎朝公園で散歩しています。"),
    ("ผู้ใช้เป็นโรคเบาหวานมานานหลายปี", "ผู้ใช้ชอบดื่มชาเขียว"),
]


@pytest.mark.parametrize(("old", "new"), FIGURES + WORDS)
def test_a_value_is_corrected(old, new):
    assert actions(old, new) == [Action.CORRECT]


@pytest.mark.parametrize(("old", "new"), FIGURES)
def test_figures_dont_count_towards_the_limit_on_words(old, new):
    assert actions(old, new, most_words=0) == [Action.CORRECT]


@pytest.mark.parametrize(("old", "new"), REMOVALS)
def test_anything_else_is_a_removal(old, new):
    assert actions(old, new) == [Action.REMOVE]


@pytest.mark.parametrize(("old", "new"), [FIGURES[0], FIGURES[14], FIGURES[-5], WORDS[0]])
def test_nothing_in_memory_is_a_value(old, new):
    assert actions(old, new, has_values=False) == [Action.REMOVE]


def test_a_line_of_memory_may_grow():
    assert actions("Likes tea", "Likes tea with milk", has_values=False) == [Action.CORRECT]


@pytest.mark.parametrize("passages", ["<documents>\nName: {}\n</documents>", "Search results:\nName: {}"])
def test_no_word_of_a_passage_is_a_value(passages):
    assert actions(passages.format("Ann"), passages.format("Bob")) == [Action.REMOVE]


LONG_LIST = [f"fact {n} is a rather long one" for n in range(40)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<facts>Likes tea</facts>", "<facts>Likes tea\nHas a cat</facts>"),
        ("[]", '[\n "Likes tea"\n]'),
        (str(LONG_LIST[:-1]), str(LONG_LIST)),
    ],
)
def test_a_line_that_grows_from_within_loses_nothing(old, new):
    assert actions(old, new) == [Action.CORRECT]
    assert actions(new, old) == [Action.REMOVE]


def test_the_limit_on_words_is_for_the_whole_change():
    text = "The city is {}.\nA.\nB.\nThe tone is {}.\nC.\nD.\nIt is {}.\n"
    old = text.format("Oslo", "dry and short", "10:00")
    within, beyond = text.format("Rome", "warm and long", "10:01"), text.format("Rome", "warm or long", "10:01")
    assert [edit.action for edit in edits(old, within)] == [Action.CORRECT] * 3
    assert [edit.action for edit in edits(old, beyond)] == [Action.REMOVE, Action.REMOVE, Action.CORRECT]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"approved": false,\n"id": 2,\n"approved": false', '"approved": true,\n"id": 2,\n"approved": false'),
        ("Limit: 3\nFor members:\n  Limit: 5", "Limit: 4\nFor members:\n  Limit: 5"),
        ("- Likes tea\n- Likes long walks", "- Likes jazz\n- Likes long walks"),
        ("状態は赤。\n次。\n状態は青。", "状態は緑。\n次。\n状態は青。"),
        ("Go on. " * 60 + "Paid: no. Next. Paid: no.", "Go on. " * 60 + "Paid: yes. Next. Paid: no."),
    ],
)
def test_a_line_with_a_twin_cant_be_corrected(old, new):
    assert actions(old, new) == [Action.REMOVE]


def test_a_twin_counts_however_the_changed_word_is_spelt():
    assert actions("Mode: read-only\nNext.\nMode: open", "Mode: closed\nNext.\nMode: open") == [Action.REMOVE]


def test_lines_that_differ_in_what_stays_are_no_twins():
    assert actions("| apples | 5 |\n| pears | 7 |", "| apples | 5 |\n| pears | 5 |") == [Action.CORRECT]


def test_many_changed_lines_are_state():
    old, new = ("\n".join(f"Shelf {'ab'[n % 2]}{n} has {n + more}" for n in range(20)) for more in (0, 1))
    assert actions(old, new) == [Action.REMOVE]


@pytest.mark.parametrize(("lines", "action"), [(16, Action.CORRECT), (17, Action.REMOVE)])
def test_so_are_many_that_lie_far_apart(lines, action):
    old, new = ("".join(f"Shelf a{n} has {more}\nb{n}\nc{n}\n" for n in range(lines)) for more in (0, 1))
    assert [edit.action for edit in edits(old, new)] == [action] * lines


def test_a_huge_addition_beside_a_clock_takes_nothing_away():
    middle, added = ("".join(f"{word} {n}\n" for n in range(3_000)) for word in ("Rule", "Fact"))
    found = edits(f"Start.\n{middle}It is 10:00\n", f"Start.\n{added}{middle}It is 10:01\n")
    assert [edit.action for edit in found] == [Action.ADD, Action.CORRECT]


def test_a_new_line_beside_a_clock_isnt_taken_for_its_correction():
    found = edits("Be brief.\nThe time is 10:00\n", "Be brief.\nThe user is 54\nThe time is 10:01\n")
    assert [(edit.action, edit.words) for edit in found] == [(Action.ADD, 0), (Action.CORRECT, 0)]


@pytest.mark.parametrize("sentences", [1, 21, 22, 23, 200])
def test_a_prompt_of_one_line_can_grow_and_tick_at_any_length(sentences):
    start = "".join(f"Rule {n:03} is firm. " for n in range(sentences))
    found = edits(f"{start}It is 10:00.\n", f"{start}It is 10:01. The user likes tea.\n")
    assert {edit.action for edit in found} <= {Action.CORRECT, Action.ADD}


@pytest.mark.parametrize(
    ("old", "new", "only_time"),
    [
        ("Now: 2026-12-31 10:00", "Now: 2026-12-31 10:01", True),
        ("timestamp: 1798761599", "timestamp: 1798761604", True),
        ("Now: 2026-12-31 23:59", "Now: 2027-01-01 00:00", False),
        ("At 10:00, step 1", "At 10:01, step 2", False),
        ("At 10:00", "At 10:01, hurry", False),
    ],
)
def test_the_time_of_day_is_told_from_other_values(old, new, only_time):
    [edit] = edits(AROUND.format(old), AROUND.format(new))
    assert edit.correction.only_time == only_time
