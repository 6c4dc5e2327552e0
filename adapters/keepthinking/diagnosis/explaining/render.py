"""Findings in words, for a terminal or a test's failure message."""

import textwrap

from ..findings import Finding, Totals
from ..words import counted, inert

_PATHS = 3
_WIDTH = 100


class Renderer:
    """Gives each cause's fix the first time only."""

    def __init__(self) -> None:
        self._explained: set[str] = set()

    def finding(self, finding: Finding, where: str = "") -> str:
        count = counted(len(finding.thinking), "thinking block")
        if finding.kind == "left_out":
            headline = f"leaves out {count}, which the API allows"
        elif finding.kind == "malformed":
            headline = "is malformed, so the API refuses it"
        else:
            headline = f"invalidates {count}" if finding.thinking else "invalidates thinking"
        lines = [f"Request {finding.request}{where} {headline}."]
        if finding.made_by is not None:
            doubt = " (paired by resemblance: ignore this if it is another conversation)" if finding.guessed else ""
            lines.append(f"  Since request {finding.made_by}{doubt}:")
        for change in finding.changes:
            lines.append(inert(f"  {change.place}: {change.what}"))
            lines += [f"    {inert(line)}" for line in change.diff]
        if paths := list(dict.fromkeys(finding.thinking)):
            more = f" and {len(paths) - _PATHS:,} more" if len(paths) > _PATHS else ""
            lines.append(f"  Thinking: {', '.join(paths[:_PATHS])}{more}")
        for change in finding.changes:
            if change.cause not in self._explained:
                self._explained.add(change.cause)
                lines += textwrap.wrap(change.fix, _WIDTH, initial_indent="  Fix: ", subsequent_indent=" " * 7)
        return "\n".join(lines)


def summary(totals: Totals) -> str:
    verdict = counted(totals.breaks, "break") if totals.breaks else "No break"
    malformed = f", {totals.malformed:,} of them malformed" if totals.malformed else ""
    lines = [
        f"{verdict} in {counted(totals.requests, 'request')}{malformed}. "
        f"Thinking blocks: {totals.replayed:,} sent back, {totals.invalid:,} invalid, {totals.left_out:,} left out."
    ]
    if not totals.replayed:
        lines.append("No thinking was sent back, so there was nothing to check. Does the client discard it?")
    if totals.unchecked:
        lines.append(
            f"{counted(totals.unchecked, 'block')} couldn't be fully checked, because the log lacks an earlier "
            "request. Capture each conversation from its start."
        )
    elif totals.replayed and not (totals.breaks or totals.responses):
        lines.append("The log has no responses, so a reply that was altered before it first went back wouldn't show.")
    return "\n".join(lines)
