"""A turn that the API paused and that we resumed, kept as one reply for a framework that stores one for each call.

Nothing says that thinking survives joining two messages, so a marker stays at each pause and the wire parts there.
"""

from itertools import groupby

from .blocks import PAUSE, after_fallback, replayable
from .content import Json


def joined(responses: list[Json]) -> Json:
    """The last response with the content of all. Only the first says what was dropped from the history alone."""
    content = [block for response in responses for block in ({"type": PAUSE}, *after_fallback(response["content"]))]
    drops = {key: value for key, value in responses[0].items() if key == "input_transformations"}
    return responses[-1] | drops | {"content": content[1:]}


def parted(content: list[Json]) -> list[Json]:
    """The assistant messages that a reply came as."""
    groups = groupby(content, lambda block: block.get("type") == PAUSE)
    return [{"role": "assistant", "content": list(blocks)} for is_pause, blocks in groups if not is_pause]


def resuming(params: Json, paused: list[Json]) -> Json:
    """The arguments of the request that carries on from the `paused` responses to `params`."""
    params = params | {"messages": [*params["messages"], *parted(replayable(joined(paused)["content"]))]}
    if container := paused[-1].get("container"):  # or code would run on without its files
        given = params.get("container")
        params["container"] = given | {"id": container["id"]} if isinstance(given, dict) else container["id"]
    if token := ((paused[-1].get("stop_details") or {}).get("resumption") or {}).get("token"):
        params["resumption"] = {"type": "enabled", "token": token}
    return params
