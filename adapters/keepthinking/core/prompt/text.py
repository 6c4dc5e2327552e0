"""A prompt as Claude has it: text that stays on the wire, and changing parts that each request states afresh."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from .diff import Hunk, Span, hunks, line_end, line_start

Splice = Sequence[Any]
"""`[start, end, from, to]` replaces a span of the lasting text by a span of the message that says so, and
`[start, end, text]` replaces it by that text."""


def normal(text: str) -> str:
    return text + "\n" if text else ""


@dataclass(frozen=True)
class Text:
    lasting: str = ""
    parts: tuple[tuple[int, str], ...] = ()
    """Where each changing part belongs in the lasting text, and its latest version."""

    @classmethod
    def of(cls, whole: str, parts: Sequence[Span] = ()) -> "Text":
        shifts = accumulate((span.end - span.start for span in parts), initial=0)
        placed = tuple((span.start - shift, span.of(whole)) for span, shift in zip(parts, shifts, strict=False))
        return cls(spliced(whole, [[*span, ""] for span in parts]), placed)

    @cached_property
    def whole(self) -> str:
        return spliced(self.lasting, [[at, at, text] for at, text in self.parts])

    @cached_property
    def spans(self) -> list[Span]:
        """Of the parts, in the whole."""
        shifts = pairwise(accumulate((len(text) for _, text in self.parts), initial=0))
        return [Span(at + before, at + after) for (at, _), (before, after) in zip(self.parts, shifts, strict=True)]

    def in_whole(self, span: Span) -> Span:
        """A span of the lasting text, with any parts that it touches."""
        return Span(
            span.start + sum(len(text) for at, text in self.parts if at < span.start),
            span.end + sum(len(text) for at, text in self.parts if at <= span.end),
        )

    def matched(self, new: str) -> "Text":
        """The new version of the whole, with its changing parts where this one has them."""
        if not self.parts:
            return Text(new)
        return Text.of(new, self._between_unchanged_pieces(new) or self._by_comparison(new))

    def _between_unchanged_pieces(self, new: str) -> list[Span] | None:
        cuts = [at for at, _ in self.parts]
        first, *middle, last = (self.lasting[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        start, limit, spans = len(first), len(new) - len(last), []
        for piece in middle:
            if (at := f"\n{new}".find(f"\n{piece}", start)) < 0:
                return None
            spans.append(Span(start, at))
            start = at + len(piece)
        fits = start <= limit == line_start(new, limit) and new.startswith(first) and new.endswith(last)
        return [*spans, Span(start, limit)] if fits else None

    def _by_comparison(self, new: str) -> list[Span]:
        old, found, spans, done = self.whole, hunks(self.whole, new), [], 0
        for part in self.spans:
            start = max(_moved(old, new, found, part.start, is_start=True), done)
            done = max(_moved(old, new, found, part.end, is_start=False), start)
            spans.append(Span(start, done))
        return spans


def _moved(old: str, new: str, found: list[Hunk], edge: int, *, is_start: bool) -> int:
    """Where a part's edge is now. If the lasting lines beside it have changed, they are taken to be as many."""
    shift = 0
    for hunk in found:
        if edge < hunk.old.start:
            break
        if edge <= hunk.old.end:
            beside, lines = old[hunk.old.start : edge] if is_start else old[edge : hunk.old.end], hunk.new.of(new)
            if beside.strip() and (at := (str.find if is_start else str.rfind)(f"\n{lines}", f"\n{beside}")) >= 0:
                return hunk.new.start + at + len(beside) * is_start
            at = hunk.new.start if is_start else hunk.new.end
            for _ in range(beside.count("\n")):
                at = line_end(new, at) if is_start else line_start(new, max(at - 1, 0))
            return min(max(at, hunk.new.start), hunk.new.end)
        shift = hunk.new.end - hunk.old.end
    return edge + shift


def source_of(splice: Splice, message: str) -> str:
    return str(splice[2]) if len(splice) == 3 else message[splice[2] : splice[3]]


def spliced(text: str, splices: Iterable[Splice], message: str = "") -> str:
    pieces, done = [], 0
    for splice in splices:
        pieces += [text[done : splice[0]], source_of(splice, message)]
        done = splice[1]
    return "".join([*pieces, text[done:]]) if pieces else text


def splices_between(old: str, new: str) -> list[Splice]:
    return [[*hunk.old, hunk.new.of(new)] for hunk in hunks(old, new)]
