"""The errors for messages that can't be sent, in the same words for each framework."""

from collections.abc import Sequence

from ..api.content import is_blank
from .turn import EMPTY, Turn

ERRORS = (KeyError, ValueError, TypeError, AttributeError)
"""What converting a message raises if its content doesn't have the expected shape."""


def reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply for JSON"
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)


def error_for(index: int, role: object, why: str) -> ValueError:
    return ValueError(f"Message {index} ({role}) can't be sent: {why}")


def require_question(turns: Sequence[Turn]) -> None:
    """An empty message isn't sent, and the API would take the reply before it for a prefill.

    An answer without part of the question would be wrong too.
    """
    empty = None
    for index in reversed(range(len(turns))):
        turn = turns[index]
        if turn is EMPTY or (turn.role == "user" and all(map(is_blank, turn.blocks))):
            empty = index if empty is None else empty
        elif turn.unsendable and turn.is_question:
            raise error_for(index, "user", turn.unsendable)
        elif turn.role == "user" or turn.calls or turn.open_server_calls:
            return
        elif turn.role == "assistant":
            break
    if empty is not None:
        raise ValueError(f"Message {empty} (user) is empty, so Claude has nothing to answer.")
