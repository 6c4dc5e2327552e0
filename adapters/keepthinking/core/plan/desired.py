"""What the application means now: its prompt, its own system messages and its tools, in a form the endpoint takes."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..api import features
from ..api.blocks import CHANGES, estimate_tokens, tool_changes
from ..api.capabilities import Capabilities
from ..api.content import Json, as_blocks, is_blank, text_of, unmarked
from ..api.params import FORCED, THINKING_ON
from ..history.history import History
from ..history.turn import Turn
from ..options import Options
from ..records.digests import short
from ..records.record import Appended, Kind, Position
from .placement import ending
from .system_messages import ASKS_FOR_CALL, to_state
from .toolbox import Toolbox, Tools


@dataclass(frozen=True)
class Desired:
    params: Json
    options: Options
    system: str | list[Json] | None
    memory_blocks: list[int]
    """The indexes of the blocks of `system` that are stored memory."""
    prompt: str
    memory: str
    app_messages: Sequence[Appended]
    marked_app_messages: Mapping[str, list[Json]]
    """By id, the content of those that have a cache marker."""
    tools: list[Json]
    toolbox: Toolbox
    tool_choice: Json | None
    fits_in_base: bool
    """`system` and `tools` say all of it."""
    base_tokens: int
    window: int

    def stated(self, history: History) -> list[Appended]:
        """`app_messages`, less the older ones for which a summary now has to stand."""
        summarised = max(history.start if history.summary else -1, history.threshold_summary_at)
        return to_state(self.app_messages, summarised, self.window)

    def tokens(self, history: History) -> int:
        return self.base_tokens + sum(estimate_tokens(as_blocks(item.content)) for item in self.stated(history))

    def may_run(self, call: Json) -> bool:
        toolbox, name = self.toolbox, call["name"]
        if call.get("toolset_name"):  # a toolset has no name, and doesn't list its members
            return any("name" not in tool for tool in toolbox.offered.values())
        return name in toolbox.offered or (name in toolbox.declared and name not in toolbox.removed)

    def base(self) -> Json:
        system = [unmarked(block) for block in self.system] if isinstance(self.system, list) else self.system
        return {"system": system, "tools": list(self.toolbox.declared.values()), "data": self.memory_blocks}


def desire(
    history: History, params: Json, options: Options, caps: Capabilities, read_tools: Callable[[list[Json]], Tools]
) -> Desired:
    leading = [turn for turn in history.prompt if turn.memory != "user"]
    user_memory = [turn for turn in history.prompt if turn.memory == "user"]
    if params.get("system"):
        leading = [Turn.of("system", params["system"]), *(turn for turn in leading if turn.memory)]
    tool_choice, ask = _softened(params, caps)
    later = [*history.app_messages, *([(history.end, ask)] if ask else ())]
    # Where no system message can be sent, the application's later ones join the prompt.
    joins_prompt = not caps.system_messages or (bool(history.app_messages) and ending(history) == "closed")

    tools, toolbox, tool_tokens = read_tools([*(params.get("tools") or ()), *_missing_toolsets(params)])
    changes = tool_changes(block for turn in leading for block in turn.blocks)
    flatten = bool(changes) or joins_prompt
    changes += tool_changes(block for _, turn in later for block in turn.blocks)
    toolbox = toolbox.after(changes)
    if changes and (flatten or caps.tool_changes == "none" or (toolbox.by_value and caps.tool_changes != "value")):
        tools, flatten = toolbox.flattened(), True
        toolbox = Toolbox.of(tools)

    if joins_prompt:
        leading, later = [*leading, *(turn for _, turn in later)], []
    system, memory_blocks = _system(leading)
    prompt, memory_in_system = split(system, memory_blocks)
    memory = "\n".join(filter(None, [memory_in_system, *(text_of(turn.blocks) for turn in user_memory)]))
    app_messages, marked = _app_messages(later, ask, with_tool_changes=not flatten)
    desired = Desired(
        params, options, system, memory_blocks, prompt, memory, app_messages, marked, tools, toolbox, tool_choice,
        fits_in_base=memory == memory_in_system and not later,
        base_tokens=tool_tokens + sum(turn.size.tokens for turn in leading + user_memory),
        window=caps.window,
    )  # fmt: skip
    forced = params["tool_choice"].get("name") if ask else None
    if forced and not desired.may_run({"name": forced}) and not params.get("mcp_servers"):
        raise ValueError(f"tool_choice forces {forced!r}, which isn't one of this call's tools.")
    return desired


def _softened(params: Json, caps: Capabilities) -> tuple[Json | None, Turn | None]:
    """Where a forced tool is a 400 or turns off the thinking that was asked for, ask for the call in words."""
    choice = params.get("tool_choice")
    thinks = (params.get("thinking") or {}).get("type") in THINKING_ON
    if not isinstance(choice, dict) or choice.get("type") not in FORCED or (caps.forced_tool and not thinks):
        return choice, None
    tool = f"the {json.dumps(choice['name'])} tool" if "name" in choice else "one of the tools"
    auto = {key: value for key, value in choice.items() if key != "name"} | {"type": "auto"}
    return auto, Turn.of("system", f"Respond by calling {tool}, not in text alone.")


def _system(turns: list[Turn]) -> tuple[str | list[Json] | None, list[int]]:
    blocks = [(block, turn.memory) for turn in turns for block in turn.blocks if _is_text(block)]
    memory_blocks = [index for index, (_, is_memory) in enumerate(blocks) if is_memory]
    if len(turns) == 1 and blocks and turns[0].message and isinstance(turns[0].message["content"], str):
        return turns[0].message["content"], memory_blocks
    return [block for block, _ in blocks] or None, memory_blocks


def _app_messages(
    turns: list[tuple[Position, Turn]], ask: Turn | None, *, with_tool_changes: bool
) -> tuple[list[Appended], dict[str, list[Json]]]:
    messages, marked = [], {}
    for position, turn in turns:
        content = [b for b in turn.blocks if _is_text(b) or (with_tool_changes and b.get("type") in CHANGES)]
        if content:
            id_ = ASKS_FOR_CALL * (turn is ask) + short(turn.digest, 11) + "+" * (len(content) < len(turn.blocks))
            messages.append(Appended(position, Kind.APP_MESSAGE, list(map(unmarked, content)), id_, turn.fields))
            if turn.has_marker:
                marked[id_] = content
    return messages, marked


def split(system: str | list[Json] | None, memory_blocks: list[int]) -> tuple[str, str]:
    """The text of the instructions, and that of the memory among them."""
    if not memory_blocks:
        return text_of(system), ""
    blocks = as_blocks(system)
    instructions = [block for index, block in enumerate(blocks) if index not in memory_blocks]
    return text_of(instructions), text_of([blocks[index] for index in memory_blocks])


def _is_text(block: Json) -> bool:
    return block.get("type") == "text" and not is_blank(block)


def _missing_toolsets(params: Json) -> list[Json]:
    """The API wants a toolset for each MCP server, unless its first beta is in use."""
    if not params.get("mcp_servers") or features.MCP_WITHOUT_TOOLSETS.beta in params.get("betas", ()):
        return []
    have = {tool.get("mcp_server_name") for tool in params.get("tools") or ()}
    names = [server["name"] for server in params["mcp_servers"] if server["name"] not in have]
    return [{"type": "mcp_toolset", "mcp_server_name": name} for name in names]
