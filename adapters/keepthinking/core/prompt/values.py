"""Decides whether a line has only had values corrected, so that its old version may stay readable.

A value is a date, a time, a number of up to three digits, or an ordinary word that other words replace. A deletion
isn't one, and nor is anything like an identifier. When in doubt, it isn't.
"""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

MOST_WORDS = 3
_MOST_TOKENS = 400

_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"  # Thai to Chinese
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])"  # or digit; with the marks that `\w` leaves out
_MONTH = (
    r"(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|oct(?:ober)?|(?:sept?|nov|dec)(?:ember)?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TIME = (
    r"T?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[ap]\.?m\b\.?)?(?:Z|\s?[+-]\d\d:?\d\d)?|T\d{6}Z?"
    r"|\d\d?(?:\.\d\d)?\s?[ap]\.?m\b\.?|\d\d?h\d\d|\d\d?[時时点](?:\d\d?分)?(?:\d\d?秒)?"
)
_DATE = (
    rf"(?:{_DAY} (?:of )?)?(?:{_MONTH})\b\.?(?: +{_DAY}(?![\d:]))?(?:,? \d{{4}})?"
    r"|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b"
    r"|\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d{4}|\d\d)|\d{4}[年년]|20\d{6}(?=T\d)|20[2-9]\d(?![ ,.-]\d)"
)
_UNIT = r"(?:st|nd|rd|th|ms|min|[smhdkxcf]|k[gm]|[kmg]b)"
_STREET = (
    r"\d+\w? (?:\w+ ){1,3}(?:st|street|rd|road|ave|avenue|lane|drive|way|blvd|place|square)\b|\w+(?:straße|weg) \d+"
)
_TOKEN = re.compile(
    rf"(?i)(?:{_DATE})(?!\d|[-/.]\d)(?P<date>)|(?:{_TIME})(?!\d|:\w)(?P<time>)|(?:{_STREET})(?P<identifier>)"
    rf"|(?:\d{{1,3}}/\d{{1,3}}|\d+(?:[ ,.'-]\d+)*{_UNIT}?)(?!{_LETTER}|[-./@]{_LETTER}|:\d)(?P<number>)"
    rf"|{_LETTER}+(?:[-./@+'\u2019\\]{_LETTER}+)*(?P<word>)|[{_UNSPACED}](?P<character>)|\S(?P<mark>)"
)
_ORDINARY = re.compile(r"[^\d_./@+\\-]{1,20}(?:-[^\d_./@+\\-]{1,20})?")
_NAMES_A_SECRET = re.compile(r"(?i)\b(?:pass(?:word|code|phrase)|secret|pin|cv[vc]|token|key|address)\b|住所|地址")
_UNIX_TIME = re.compile(r"(?i)((?:time|timestamp|epoch)\W{1,3}(?:is )?)[12]\d{9}(?:\d{3}|\.\d+)?(?!\d)")
_FREE = ("date", "time", "number")
_WEIGHT = {"word": 1, "character": 0.5}


class _Token(NamedTuple):
    kind: str
    text: str


class Correction(NamedTuple):
    words: float  # how many ordinary words were replaced
    only_adds: bool
    only_time: bool  # nothing but the time of day changed
    twin_pattern: str  # matches a line that differs from the old one, if at all, only where the new one does
    longest_piece: str  # every such line holds it


def _tokens(line: str) -> list[_Token]:
    return [_classified(match) for match in _TOKEN.finditer(_UNIX_TIME.sub(r"\g<1>0:00", line))]


def _classified(match: re.Match[str]) -> _Token:
    kind, text = match.lastgroup or "", match[0]
    if kind == "number" and "/" not in text and sum(map(str.isdigit, text)) > 3:
        kind = "identifier"
    elif kind == "word":
        odd_case = any(
            part[1:] != part[1:].lower() and not (part.isupper() and len(part) < 5) for part in text.split("-")
        )
        kind = "word" if _ORDINARY.fullmatch(text) and not odd_case else "identifier"
    return _Token(kind, text)


def correction(old: str, new: str) -> Correction | None:
    """None if the new line takes away more than values. It may add anything."""
    before, after = _tokens(old), _tokens(new)
    if len(before) + len(after) > 2 * _MOST_TOKENS:
        return None
    keys = [["" if token.kind in _FREE else token.text for token in tokens] for tokens in (before, after)]
    changed: list[int] = []
    kept = added = False
    for action, i1, i2, j1, j2 in SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_opcodes():
        gone = [i for i in range(i1, i2) if before[i].kind != "mark"]
        if action == "equal":
            changed += [i for i in gone if before[i].text != after[i - i1 + j1].text]
            kept |= bool(gone)
        elif gone and all(token.kind == "mark" for token in after[j1:j2]):
            return None
        else:
            changed, added = changed + gone, True
    kinds = [before[i].kind for i in changed]
    words = sum(_WEIGHT.get(kind, 0) for kind in kinds)
    secret = {"word", "number", "character"}.intersection(kinds) and _NAMES_A_SECRET.search(old)
    if not kept or "identifier" in kinds or words > MOST_WORDS or secret:
        return None
    pieces = [_any(token) if i in changed else re.escape(token.text) for i, token in enumerate(before)]
    longest = max((token.text for i, token in enumerate(before) if i not in changed), key=len, default="")
    only_time = not added and set(kinds) <= {"time"} and old.split() != new.split()
    return Correction(words, not changed, only_time, "[ \t]*".join(pieces), longest)


def _any(token: _Token) -> str:
    """A pattern for tokens of the same kind. It mustn't match more, or its result would tell of other lines' text."""
    return {"word": r"[^\W\d]+", "character": r"\w"}.get(token.kind) or re.sub(
        r"\d+|[^\W\d]+", lambda run: r"\d+" if run[0].isdigit() else r"[^\W\d]+", re.escape(token.text)
    )


def has_twin(found: Correction, text: str) -> bool:
    """Whether a reader of `text` couldn't tell which of its lines was corrected."""
    if text.count(found.longest_piece) < 2:
        return False
    lines = re.finditer(rf"\n[ \t]*{found.twin_pattern.removesuffix(',')}[ \t,\r]*(?=\n)", "\n" + text)
    return next(lines, None) is not None and next(lines, None) is not None
