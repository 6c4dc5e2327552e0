"""What to change after an error so that the next attempt can succeed, or else which message to blame."""

from collections.abc import Iterable
from dataclasses import replace

from .api.errors import TOO_BIG, Problem, Trouble, classify, complaint, message_in
from .api.params import caller_binding
from .compaction.runner import too_big
from .history.history import NOWHERE, History
from .history.turn import Turn
from .plan.concessions import Compacting, Concessions, Guessing
from .plan.plan import Plan
from .records.record import Position
from .repairs import refused
from .repairs.refused import Fix, Located
from .report import Cause
from .wire.drops import mismatch_cause
from .wire.request import Request

_REFUSED = (400, 404, 422)
_CAREFUL_ROUNDS = 20  # after so many guesses in one call, each error takes all its suspects


def remedy(error: BaseException, request: Request, plan: Plan) -> Concessions | None:
    """The concessions for the next attempt, or None if the error is to reach the caller."""
    concessions, thinking, options = plan.concessions, plan.thinking, plan.desired.options
    if (trouble := classify(error, request)) is None:
        return _without_refused_content(error, request, plan)
    if trouble.problem == Problem.REFUSED_FEATURE:
        limits = {**concessions.refused, **trouble.limits}
        return replace(concessions, refused=limits) if limits != concessions.refused else None
    if trouble.problem in TOO_BIG:
        if options.compaction and not concessions.compacting.overflowed:
            return too_big(trouble, plan, plan.history.end)
        if trouble.problem == Problem.TOO_MANY_IMAGES:
            return _without_refused_content(error, request, plan)
        return _with_large_blocks_cut(trouble, plan) if options.compaction else None
    if trouble.problem == Problem.DAMAGED_SUMMARY:
        ours = plan.history.summary and plan.history.summary.signed
        return concessions.with_summary_as_text() if ours else _without_refused_content(error, request, plan)
    if trouble.problem == Problem.BAD_APPENDED_MESSAGE:
        plain = replace(concessions.restart(Cause.UNSUPPORTED_CHANGE), no_tool_changes=True)
        return None if concessions.no_tool_changes else plain
    if options.on_mismatch != "recover" or not thinking.read:
        return None
    if trouble.problem == Problem.DAMAGED_THINKING:
        return replace(concessions, thinking=thinking.without_unverified())
    if caller_binding(plan.desired.params) == "error":
        return None
    if request.binding == "error":
        return replace(concessions, drop_block=True, mismatched=not request.for_summary)
    # The setting can't be sent, or isn't arriving. The error's index is unreliable, so all thinking goes.
    return replace(concessions, thinking=thinking.without_bound(mismatch_cause(plan, thinking.read), unbound_too=True))


def _blocks_in(history: History) -> list[Located]:
    turns = history.between(history.start, history.end)
    return [found for position, turn in turns for found in refused.located(position, turn.blocks)]


def _question_in(history: History) -> int:
    """An answer without part of the question would be wrong, so a fault in that is an error until another follows."""
    return history.end - 1 if history.turns and history.turns[-1].is_question else NOWHERE


def _without_refused_content(error: BaseException, request: Request, plan: Plan) -> Concessions | None:
    if getattr(error, "status_code", None) not in _REFUSED or plan.desired.options.on_mismatch == "monitor":
        return None
    concessions, message, last = plan.concessions, message_in(error), plan.concessions.guessing
    if last and last.error == message and last.before.summary is concessions.summary:
        concessions, guesses = last.before, last.untried
    else:
        code = getattr(error, "error_code", None) or ""
        guesses = _guesses(f"{complaint(message)} {code}".strip(), request, plan)
    rounds = last.rounds + 1 if last else 1
    guesses = guesses if rounds <= _CAREFUL_ROUNDS else guesses[-1:]
    if not guesses:
        return None
    return replace(concessions.with_fixes(guesses[0]), guessing=Guessing(message, guesses[1:], concessions, rounds))


def _guesses(message: str, request: Request, plan: Plan) -> list[list[Fix]]:
    path = refused.along_path(message, request.params)
    if "input_schema" in message:
        named = [tool for tool in path if "input_schema" in tool]
        loose = [tool for tool in plan.desired.tools if "input_schema" in tool and not tool.get("strict")]
        groups = [named, loose] if named and not named[0].get("strict") else []
        return [[Fix(NOWHERE, 0, "tool_schema", tool["name"]) for tool in group] for group in groups]
    blocks = _blocks_in(plan.history)
    return refused.guesses(message, blocks, refused.inside(path, blocks), _question_in(plan.history))


def _taking_room(history: History, in_bytes: bool) -> Iterable[tuple[Position, Turn]]:
    """The turns before a threshold summary are sent, but cost no tokens."""
    return history.between(history.start if in_bytes else history.read_from, history.end)


def _with_large_blocks_cut(trouble: Trouble, plan: Plan) -> Concessions | None:
    """Compaction hasn't made room, because it can't part a block, nor a call from its result."""
    progress, in_bytes = plan.concessions.compacting, trouble.problem == Problem.TOO_MANY_BYTES
    if progress.error and not progress.error.endswith((" 400", " 413")):
        return None  # a summary may work next time, and nothing need be cut
    limit = plan.caps.body_limit if in_bytes else trouble.limits.get("window", plan.caps.window)
    question = _question_in(plan.history)
    turns = [(at, turn.role, turn.blocks) for at, turn in _taking_room(plan.history, in_bytes) if at != question]
    if not (fixes := refused.for_size(turns, limit, in_bytes=in_bytes)):
        return None
    again = Compacting(usage=progress.usage, overflowed=True, limits=trouble.limits)
    return replace(plan.concessions.with_fixes(fixes), compacting=again if progress.error else progress)


def culprit(error: BaseException, request: Request, plan: Plan) -> str:
    """Says which of the application's messages an error is about. Its own path counts ours, and merges neighbours."""
    history, trouble, found = plan.history, classify(error, request), []
    if trouble and trouble.problem in (Problem.TOO_MANY_TOKENS, Problem.TOO_MANY_BYTES):
        in_bytes = trouble.problem == Problem.TOO_MANY_BYTES
        sizes = {at: turn.size.counted(in_bytes) for at, turn in _taking_room(history, in_bytes)}
        total = sum(sizes.values()) + plan.desired.base_tokens
        found = [at for at, size in sizes.items() if size > total / 2]
    elif not trouble and getattr(error, "status_code", None) in _REFUSED:
        message, blocks = complaint(message_in(error)), _blocks_in(history)
        pointed = refused.inside(refused.along_path(message, request.params), blocks)
        suspects = next(filter(None, refused.guesses(message, blocks, pointed, NOWHERE)), pointed)
        found = [Position(at.position) for at in suspects]
    if not found:
        return ""
    return f" This seems to be about message {history.index(found[-1])} ({history.turn(found[-1]).role})."
