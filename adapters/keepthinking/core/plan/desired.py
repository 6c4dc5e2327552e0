"""What the application means now: its prompt, its own system messages and its tools, in a form the endpoint takes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..api import features
from ..api.blocks import CHANGES, tool_changes
from ..api.capabilities import Capabilities
from ..api.content import TURN_SCOPED, Json, as_blocks, is_blank, is_turn_scoped, text_of, unmarked
from ..api.params import forced_choice
from ..caches import Converter
from ..history.history import History, positions
from ..history.turn import Turn
from ..options import Options
from ..prompt.edits import Comparer, Edit
from ..prompt.text import Text, normal
from ..records.record import Appended, Kind, Position
from ..repairs.tools import legal_name
from .placement import ending
from .toolbox import Toolbox, Tools

ASKS_FOR_CALL = "!"
"""Starts the id of the message that stands in for a forced tool. It is ours, so its end is no removal."""


@dataclass(frozen=True)
class Desired:
    params: Json
    options: Options
    system: str | list[Json] | None
    memory_blocks: list[int]
    """The indexes of the blocks of `system` that are stored memory."""
    texts: Mapping[Kind, str]
    """Of the prompt and the memory."""
    app_messages: Sequence[Appended]
    app_message_ids: frozenset[str]
    """With those that have joined the prompt, and those that the application stores but has asked us to clear."""
    joined: Sequence[Appended]
    """Those that are the end of the prompt instead, because no system message can be sent."""
    marked_app_messages: Mapping[str, list[Json]]
    """By id, the content of those that have a cache marker."""
    tools: list[Json]
    toolbox: Toolbox
    tool_repairs: tuple[str, ...]
    tool_choice: Json | None
    base_tokens: int
    window: int
    can_clear: bool
    """Turn-scoped messages may be sent."""
    comparer: Comparer = field(default_factory=Comparer, compare=False)

    def compare(self, kind: Kind, old: str, new: str) -> Sequence[Edit]:
        """Nothing in stored memory counts as a value."""
        return self.comparer(old, new, kind == Kind.PROMPT)

    @property
    def prunes(self) -> bool:
        return getattr(self.options.compaction, "prune", False)

    def may_run(self, call: Json) -> bool:
        toolbox, name = self.toolbox, call["name"]
        if call.get("toolset_name"):  # a toolset has no name, and doesn't list its members
            return any("name" not in tool for tool in toolbox.offered.values())
        return name in toolbox.offered or (name in toolbox.declared and name not in toolbox.removed)

    def base(self, texts: Mapping[Kind, Text]) -> Json:
        """`system` and `tools`, without the changing parts of `texts`."""
        system = [unmarked(block) for block in self.system] if isinstance(self.system, list) else self.system
        memory_blocks = self.memory_blocks
        if any(text.parts for text in texts.values()):  # all the memory that stays then goes as user content
            system, memory_blocks = texts[Kind.PROMPT].lasting.strip() or None, []
        return {"system": system, "tools": list(self.toolbox.declared.values()), "data": memory_blocks}


def has_app_text(message: Appended) -> bool:
    """Whether the message has words of the application's, as opposed to ours or to tool changes alone."""
    return bool(text_of(message.content)) and not message.target.startswith(ASKS_FOR_CALL)


def desire(
    history: History, params: Json, options: Options, caps: Capabilities, read_tools: Converter[Tools]
) -> Desired:
    leading = [turn for turn in history.prompt if turn.memory in ("", "system")]
    user_memory = [turn for turn in history.prompt if turn.memory in ("user", "user_only")]
    if params.get("system"):
        leading = [Turn.of("system", params["system"]), *(turn for turn in leading if turn.memory)]
    tool_choice, ask = _softened(params, caps, insist=options.insist)
    later = [*history.app_messages, *([(history.end, ask)] if ask else ())]
    lapsed = [(position, turn) for position, turn in later if turn.fields and _has_lapsed(history, position, turn)]
    later = [item for item in later if item not in lapsed] if lapsed else later
    # Where no system message can be sent, the application's later ones join the prompt.
    joins_prompt = not caps.system_messages or (bool(history.app_messages) and ending(history) == "closed")

    bound = [*(params.get("tools") or ()), *_missing_toolsets(params)]
    refused = [fix.detail for fix in history.fixes if fix.how == "tool_schema"]
    tools, toolbox, tool_tokens, tool_repairs = read_tools(bound, *refused)
    changes = tool_changes(block for turn in leading for block in turn.blocks)
    flatten = bool(changes) or joins_prompt
    changes += tool_changes(block for _, turn in later for block in turn.blocks)
    toolbox = toolbox.after(changes)
    if changes and (flatten or caps.tool_changes == "none" or (toolbox.by_value and caps.tool_changes != "value")):
        tools, flatten = toolbox.flattened(), True
        toolbox = Toolbox.of(tools)

    app_messages, marked = _app_messages(later, ask, with_tool_changes=not flatten)
    all_messages = [*app_messages, *_app_messages(lapsed, ask, with_tool_changes=not flatten)[0]]
    if joins_prompt:
        leading = [*leading, *(turn for _, turn in later)]
    system, memory_blocks = _system(leading)
    texts = texts_of(system, memory_blocks)
    texts[Kind.MEMORY] += "".join(normal(text_of(turn.blocks)) for turn in user_memory)
    desired = Desired(
        params=params,
        options=options,
        system=system,
        memory_blocks=memory_blocks,
        texts=texts,
        app_messages=() if joins_prompt else app_messages,
        app_message_ids=frozenset(message.target for message in all_messages),
        joined=app_messages if joins_prompt else (),
        marked_app_messages=marked,
        tools=tools,
        toolbox=toolbox,
        tool_repairs=tool_repairs,
        tool_choice=tool_choice,
        base_tokens=tool_tokens + sum(turn.size.tokens for turn in leading + user_memory),
        window=caps.window,
        can_clear=caps.prefix_check and caps.system_messages and caps.clear_at and options.on_mismatch != "monitor",
    )
    forced = params["tool_choice"].get("name") if ask else None
    if forced and not desired.may_run({"name": legal_name(forced)}) and not params.get("mcp_servers"):
        raise ValueError(f"tool_choice forces {forced!r}, which isn't one of this call's tools.")
    return desired


def _has_lapsed(history: History, position: Position, turn: Turn) -> bool:
    """Whether the application's own turn-scoped message has been answered, and a user message has followed."""
    answered = (history.turn(at).role == "assistant" for at in positions(position, history.last_user_turn))
    return is_turn_scoped(turn.fields or {}) and any(answered)


def _softened(params: Json, caps: Capabilities, *, insist: bool) -> tuple[Json | None, Turn | None]:
    """Where a forced tool is a 400, ask for the call in words."""
    if (choice := forced_choice(params)) is None:
        return params.get("tool_choice"), None
    choice = {**choice, "name": legal_name(choice["name"])} if "name" in choice else choice
    if caps.forced_tool and (params.get("thinking") or {}).get("type") != "enabled":
        return choice, None
    tool = f"the {json.dumps(choice['name'])} tool" if "name" in choice else "one of the tools"
    auto = {key: value for key, value in choice.items() if key != "name"} | {"type": "auto"}
    words = f"Respond by calling {tool}, not in text alone." + " A reply without that call is discarded." * insist
    return auto, Turn.of("system", words, fields=TURN_SCOPED)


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
            id_ = ASKS_FOR_CALL * (turn is ask) + turn.system_id + "+" * (len(content) < len(turn.blocks))
            messages.append(Appended(position, Kind.APP_MESSAGE, list(map(unmarked, content)), id_, turn.fields or {}))
            if turn.has_marker:
                marked[id_] = content
    return messages, marked


def texts_of(system: str | list[Json] | None, memory_blocks: list[int]) -> dict[Kind, str]:
    blocks = as_blocks(system)
    instructions = [block for index, block in enumerate(blocks) if index not in memory_blocks]
    return {
        Kind.PROMPT: normal(text_of(instructions)),
        Kind.MEMORY: normal(text_of([blocks[i] for i in memory_blocks])),
    }


def _is_text(block: Json) -> bool:
    return block.get("type") == "text" and not is_blank(block)


def _missing_toolsets(params: Json) -> list[Json]:
    """The API wants a toolset for each MCP server, unless its first beta is in use."""
    if not params.get("mcp_servers") or features.MCP_WITHOUT_TOOLSETS.beta in params.get("betas", ()):
        return []
    have = {tool.get("mcp_server_name") for tool in params.get("tools") or ()}
    names = [server["name"] for server in params["mcp_servers"] if server["name"] not in have]
    return [{"type": "mcp_toolset", "mcp_server_name": name} for name in names]
