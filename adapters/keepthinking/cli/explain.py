"""`keepthinking explain`: prints each finding as it is made, so that memory doesn't grow with the log."""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict

from ..diagnosis import Checker, Finding, Unreadable
from ..diagnosis.explaining.render import Renderer, summary
from ..diagnosis.reading.log import read_log
from ..diagnosis.words import inert
from . import CommandError


def run(file: str, as_json: bool) -> int:
    checker = Checker()
    (_print_json if as_json else _print_text)(_findings(file, checker), checker)
    return 1 if checker.totals.breaks or checker.totals.malformed else 0


def _findings(file: str, checker: Checker) -> Iterator[tuple[int, Finding]]:
    name = "standard input" if file == "-" else inert(file)
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            for entry in read_log(stream):
                try:
                    found = checker.check(entry.body, entry.response)
                except Unreadable as error:
                    raise Unreadable(f"line {entry.line}: {error}") from None
                yield from ((entry.line, finding) for finding in found)
    except OSError as error:
        raise CommandError(f"{name}: {error.strerror}.") from None
    except Unreadable as error:
        raise CommandError(f"{name}, {inert(str(error))}.") from None
    if not checker.totals.requests:
        raise CommandError(f"{name} holds no requests.")


def _print_text(findings: Iterator[tuple[int, Finding]], checker: Checker) -> None:
    renderer = Renderer()
    for line, finding in findings:
        print(renderer.finding(finding, f" (line {line})"), end="\n\n")
    print(summary(checker.totals))


def _print_json(findings: Iterator[tuple[int, Finding]], checker: Checker) -> None:
    print('{"findings": [', end="")
    separator, failure = "", None
    try:
        for line, finding in findings:
            changes = [asdict(change) | {"fix": change.fix} for change in finding.changes]
            print(separator, json.dumps(asdict(finding) | {"line": line, "changes": changes}), sep="\n", end="")
            separator = ","
    except CommandError as error:
        failure = error
    print(f'\n], "totals": {json.dumps(asdict(checker.totals))}, "error": {json.dumps(failure and str(failure))}}}')
    if failure:
        raise failure
