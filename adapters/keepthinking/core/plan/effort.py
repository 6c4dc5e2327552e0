"""A change of effort. In the request's own parameter it costs the whole cache, and in a message it costs nothing."""

from ..api import features
from ..api.capabilities import Capabilities
from ..api.params import DEFAULT_EFFORT, effort_of, thinking_if_on
from ..history.history import History
from ..records.record import Appended, Kind
from .delivered import Delivered
from .desired import Desired


def difference(
    history: History, delivered: Delivered, desired: Desired, caps: Capabilities
) -> tuple[list[Appended], str]:
    """A message that sets the effort, or else the new value for the parameter."""
    wanted = effort_of(desired.params)
    if _level(delivered.message_effort or delivered.request_effort, caps) == _level(wanted, caps):
        return [], ""
    possible = thinking_if_on(desired.params) and caps.system_messages and caps.has(features.MESSAGE_EFFORT)
    # Such a message takes effect at the user's next words, so in a tool loop only the parameter can help.
    at_once = history.questions_since(history.end - 1) > 0
    if delivered.message_effort or (possible and at_once and delivered.request_effort):
        return [Appended(history.end, Kind.EFFORT, [], "", {"output_config": {"effort": _level(wanted, caps)}})], ""
    return [], wanted


def _level(effort: str, caps: Capabilities) -> str:
    return caps.default_effort if effort == DEFAULT_EFFORT else effort
