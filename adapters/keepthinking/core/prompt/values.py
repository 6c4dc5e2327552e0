"""Decides whether a line has only had values corrected, so that its old version may stay readable.

A value is a date, a time, a number of up to three digits, or a few ordinary words that a few others replace. A
deletion isn't one, and nor is anything like an identifier. When in doubt, it isn't.
"""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import NamedTuple

from .diff import Span, times_there, units

MOST_WORDS = 3
_MOST_MARKS = 4  # symbols can spell a secret too
_LONGEST_LINE = 1_000  # characters

_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"  # Thai to Chinese
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])"  # or digit; with the marks that `\w` leaves out
_MONTH = (
    r"(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|oct(?:ober)?|(?:sept?|nov|dec)(?:ember)?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TIME = (
    r"T?\d\d?:\d\d?(?::\d\d?(?:[.,]\d+)?)?(?:\s?[ap]\.?m\b\.?)?(?:Z|\s?[+-]\d\d:?\d\d)?|T\d{6}Z?"
    r"|\d\d?(?:\.\d\d)?\s?[ap]\.?m\b\.?|\d\d?h\d\d|\d\d?[時时点시](?: ?\d\d?[分분])?(?:\d\d?秒)?"
)
_DATE = (
    rf"\d\d?[-/]?(?:{_MONTH})[-/]?(?:\d{{4}}|\d\d)|(?:{_MONTH})-\d\d?-\d{{4}}"
    rf"|(?:{_DAY} (?:of )?)?(?:{_MONTH})\b\.?(?: +{_DAY}(?![\d:]))?(?:,? \d{{4}})?"
    r"|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b"
    r"|\d{4}([-/.])[01]?\d\1[0-3]?\d(?:[_T]\d\d-\d\d(?:-\d\d)?)?|[0-3]?\d([-/.])(?:[012]?\d|3[01])\2(?:\d{4}|\d\d)"
    r"|\d{4}(?:년|(?=年))|\d\d?[월일]|20[2-9]\d(?:(?:0\d|1[0-2])[0-3]\d|-W\d\d|-Q\d)|Q[1-4] 20\d\d"
)
_UNIT = r"(?:st|nd|rd|th|ms|min|[smhdkxcf]|k[gm]|[kmg]b)"
_STREET = r"\d+\w? (?:\w+ ){1,3}(?:st|street|rd|road|ave|avenue|lane|drive|way|blvd)\b|\w{1,30}(?:straße|weg) \d+"
_NUMBER = rf"\d{{1,3}}/\d{{1,3}}|\d+(?:(?:[ ,.'-]| - |\) ?)\d+)*{_UNIT}?"
_NOTHING = r"none|null|nothing|unknown|empty|n/a|redacted|removed|deleted|withheld|hidden"
_TOKEN = re.compile(
    rf"(?i)(?:{_DATE})(?!\d|[-/.]\d)(?P<date>)|(?<!\d:)(?:{_TIME})(?!\d|:\w)(?P<time>)|(?:{_STREET})(?P<identifier>)"
    rf"|(?<!\d:)(?:{_NUMBER})(?!{_LETTER}|[-./@]{_LETTER}|:\d)(?P<number>)|(?:{_NOTHING})(?![-./@]?\w)(?P<nothing>)"
    rf"|@?{_LETTER}+(?:[-./@+'\u2019\\]{_LETTER}+)*(?P<word>)"
    rf"|[{_UNSPACED}\U0001f300-\U0001faff](?P<character>)|\S(?P<mark>)"
)
_ORDINARY = re.compile(r"[^\d_./@+\\-]{1,20}(?:-[^\d_./@+\\-]{1,20})?")
_NAMES_A_SECRET = re.compile(
    r"(?i)(?<![a-z])(?:pass(?:word|code|phrase)s?|secrets?|pin|otp|cv[vc]|coupon|voucher|username|lives at"
    r"|(?:door|access|security|verification|promo|discount|sort).code|(?:api)?keys?(?! facts| points)"
    r"|token(?!.(?:budget|count|limit|usage))|address(?! the| them))(?![a-z])|住所|地址"
)
# Long numbers that are a time or a year, going by what comes before them.
_UNIX_TIME = re.compile(r"(?i)(?:time|timestamp|epoch)\W{1,3}(?:is )?([12]\d{9}(?:\d{3})?(?:\.\d+)?)")
_YEAR = re.compile(r"(?i)(?:\b(?:year|date|today|now|it is)\b\D{0,30}|\d\w*\.? (?:\w+[,.]? ){1,3}|:\d\d )(20[2-9]\d)")
_FIGURES = ("date", "time", "number")
_WORDS = {"word": 1, "character": 0.5}  # what each kind counts for


class _Token(NamedTuple):
    kind: str
    text: str

    @property
    def key(self) -> str:
        """What is compared. Any date, time or number can stand for any other."""
        return "" if self.kind in _FIGURES else self.text


class Correction(NamedTuple):
    before: list[_Token]
    replaced: list[int]  # indexes into `before`
    has_new_words: bool

    @property
    def words(self) -> float:
        """How many ordinary words were replaced."""
        return _count_words(self.before[index] for index in self.replaced)

    @property
    def only_time(self) -> bool:
        return not self.has_new_words and {self.before[index].kind for index in self.replaced} == {"time"}

    def has_twin(self, line: str, text: str, *, sentences: bool) -> bool:
        """Whether another line differs from the old one only where the new one does, so that either could be meant."""
        patterns = [_any(token) if i in self.replaced else re.escape(token.text) for i, token in enumerate(self.before)]
        twin = r"\s*+".join(["", *patterns]).removesuffix(",") + r"[\s,]*+"
        staying = [line]  # the longest stretch of it is the quickest to search for
        for gap in ("  ", *(self.before[index].text for index in self.replaced)):
            staying = [part.strip(", \t\r\n") for stretch in staying for part in stretch.split(gap)]
        words = max(staying, key=len)
        return times_there(words, lambda it: it == line or re.fullmatch(twin, it), text, sentences=sentences) != 1


def correction(old: str, new: str) -> Correction | None:
    """None if the new line takes away more than values, or keeps nothing of the old one. It may add anything."""
    if max(len(old), len(new)) > _LONGEST_LINE:
        return None
    before, after = _tokens(old), _tokens(new)
    steps = SequenceMatcher(None, [t.key for t in before], [t.key for t in after], autojunk=False).get_opcodes()
    gone: list[int] = []
    come: list[_Token] = []
    for action, start, end, new_start, new_end in steps:
        if action == "equal":
            gone += [i for i in range(start, end) if before[i] != after[i - start + new_start]]
        elif _is_deletion(before[start:end], after[new_start:new_end]):
            return None
        else:
            gone += range(start, end)
            come += after[new_start:new_end]
    found = Correction(before, [i for i in gone if before[i].kind != "mark"], any(s[0] != "equal" for s in steps))
    has_moved = any(before[index].kind == "word" and before[index] in come for index in gone)
    if has_moved or (found.words and _count_words(come) > MOST_WORDS):
        return None  # one fact has gone and another has come, in like words
    only_values = found.words <= MOST_WORDS and all(before[index].kind != "identifier" for index in gone)
    is_recognisable = not found.has_new_words or _has_words([t for i, t in enumerate(before) if i not in gone])
    return found if only_values and is_recognisable and len(gone) - len(found.replaced) <= _MOST_MARKS else None


def _count_words(tokens: Iterable[_Token]) -> float:
    return sum(_WORDS.get(token.kind, 0) for token in tokens)


def _is_deletion(gone: list[_Token], come: list[_Token]) -> bool:
    """Words give way to none, or a number to no figure."""
    loses_number = any(token.kind == "number" for token in gone) and all(token.key for token in come)
    return loses_number or (_has_words(gone) and not _has_words(come))


def _has_words(tokens: list[_Token]) -> bool:
    """To put "none" or "redacted" in the place of some words is to delete them."""
    return any(token.kind not in ("mark", "nothing") for token in tokens)


def _tokens(line: str) -> list[_Token]:
    found = []
    known = {match.span(1): "time" for match in _UNIX_TIME.finditer(line)}
    known |= {match.span(1): "date" for match in _YEAR.finditer(line)}
    for sentence in units(line, Span(0, len(line)), sentences=True):
        is_secret = bool(_NAMES_A_SECRET.search(line, *sentence))
        for match in _TOKEN.finditer(line, *sentence):
            kind, text = known.get(match.span(), match.lastgroup or ""), match[0]
            found.append(_Token("identifier" if _is_identifier(kind, text, is_secret) else kind, text))
    return found


def _is_identifier(kind: str, text: str, is_secret: bool) -> bool:
    if is_secret and (kind in _WORDS or kind == "number" or text.isdigit()):
        return True
    if kind == "word":  # such as a_b, x1, iPhone or ABCDEF
        odd = (part[1:] != part[1:].lower() and not (part.isupper() and len(part) < 5) for part in text.split("-"))
        return not _ORDINARY.fullmatch(text) or any(odd)
    return kind == "number" and "/" not in text and sum(map(str.isdigit, text)) > 3


def _any(token: _Token) -> str:
    """A pattern for what could stand in its place. It mustn't match more, or it would tell of other lines' text."""
    if token.kind in _WORDS:
        return r"[^\W\d]++(?: [^\W\d]++){0,2}" if token.kind == "word" else r"\w"
    return re.sub(r"\d+|[^\W\d]+", lambda run: r"\d++" if run[0].isdigit() else r"[^\W\d]++", re.escape(token.text))
