"""Places a request's cache markers: a function of the request, its records and what the process has seen.

Writing to the cache costs 1.25 times the price of input, or twice for an hour, and reading it next to nothing. So a
marker pays only where the same content will be sent again in time. In order of need, the free markers go on:

1. the end of the request, for the conversation's next one;
2. the end of its last request, if the API's look-back wouldn't reach that far, or if other questions go on from there;
3. the starts that conversations share.
"""

from typing import NamedTuple

from ...api.content import Json, as_blocks
from ...api.params import edits_of, forced_choice, takes_signed_summary
from ...plan.plan import Plan
from ...records.record import CLOCK_WRAPS, Position, Visit
from ..messages import Wire
from . import markers, splits, starts
from .experience import LONGEST_STREAK, Experience
from .fitting import fitted
from .markers import END, LONG, SHORT, Spot
from .starts import Start
from .traffic import Lesson, Traffic
from .visits import RESULTS, Previous, previous_of

_LOOK_BACK = 20
_CHOSEN = {"5m": SHORT, "1h": LONG}


class Caching(NamedTuple):
    params: Json
    is_repaired: bool  # the application's own markers would have been refused
    visit: Visit
    previous: Previous | None  # if this request is meant to read its entry
    lesson: Lesson


def plan_cache(
    plan: Plan, params: Json, wire: Wire, traffic: Traffic, *, stop: Position | None, in_batch: bool
) -> Caching:
    """`stop` ends a summary's request. A batch item is built twice, perhaps by two processes, so it learns no split."""
    options = plan.desired.options
    option = options.prompt_cache if options.on_mismatch != "monitor" else None
    tools = starts.tools_key(plan, params)
    system = as_blocks(params.get("system"))
    family = starts.checksum(system[0]["text"][:64] if system else "")
    shared, prompt_key = starts.starts_of(params, tools, (), traffic)
    start_key = starts.checksum(repr(params.get("tool_choice") or {"type": "auto"}), prompt_key)
    start = start_key % 10_000  # short, for the record
    previous = previous_of(plan, start, traffic)

    offsets, prompts = splits.inherited(plan, previous, traffic), None
    # Where thinking comes back without its record, another worker couldn't repeat the split that it was made under.
    replies, about_records = plan.history.replies, (family, "loses records")
    loses_records = replies[-1].record is None if replies else traffic.fact(about_records)
    if offsets is None and option and system and not in_batch and not loses_records:
        text = "\n".join(block["text"] for block in system)
        offsets, prompts = splits.learnt(text, options.scope or "", traffic.prompts(tools[0]))
    if offsets:
        blocks, ends = markers.split_system(system, offsets)
        params = params | {"system": blocks}
        shared, _ = starts.starts_of(params, tools, ends, traffic)
    if previous is None and params["messages"] and not wire.origins:
        shared += starts.starts_in_message(params["messages"][0], prompt_key, traffic)

    experience = _experience(plan, traffic, family, previous, start_key)
    streak, paused, chosen = _streak(previous), bool(previous and previous.has_paused), _CHOSEN.get(str(option), 0)
    lifetime = chosen or _lifetime_of_end(plan, experience, streak)
    wanted: dict[Spot, int] = {}
    if option and stop is None:
        wanted = _in_conversation(plan, params["messages"], wire, experience, lifetime, chosen)
        wanted |= _on_starts(shared, experience, lifetime, chosen)
    elif option:
        wanted = _for_summary(plan, params["messages"], stop, start, traffic.now)
    params, marked_for, is_repaired = fitted(plan, params, wanted, option)

    visit = Visit(int(traffic.now) % CLOCK_WRAPS, start, marked_for, 0, streak, int(paused), 0, list(offsets or ()))
    lesson = experience.lesson(streak, shared)
    facts = {**lesson.facts, about_records: loses_records}
    lesson = lesson._replace(facts=facts, prompts={tools[0]: prompts} if prompts else {})
    return Caching(params, is_repaired, visit, previous if option or marked_for else None, lesson)


def _experience(plan: Plan, traffic: Traffic, family: int, previous: Previous | None, start_key: int) -> Experience:
    history, opens_with_much = plan.history, starts.opens_with_much(plan.history)
    until = history.end if history.last_reply_at is None else history.last_reply_at + 1
    may_be_resent = not previous.is_step if previous else opens_with_much
    resendable = starts.start_of_history(history, until, start_key, traffic) if may_be_resent else None
    return Experience(traffic, family, previous, _may_loop(plan, previous), opens_with_much, resendable)


def _may_loop(plan: Plan, previous: Previous | None) -> bool:
    """Not if the call is forced, as for structured output, or if the last step already began afresh."""
    began_afresh = previous is not None and previous.is_step and not previous.extended
    return bool(plan.desired.tools) and not forced_choice(plan.desired.params) and not began_afresh


def _streak(previous: Previous | None) -> int:
    if previous is None or previous.visit is None:
        return int(previous is not None)
    if previous.extended and previous.is_step:
        return previous.visit.streak
    if previous.extended:
        return min(max(previous.visit.streak, 0) + 1, LONGEST_STREAK)
    return max(min(previous.visit.streak, 0) - 1, -LONGEST_STREAK)


def _lifetime_of_end(plan: Plan, experience: Experience, streak: int) -> int:
    if plan.desired.options.passages and not any(text.parts for text in plan.delivered.texts.values()):
        return 0  # the next request's prompt will have others
    return experience.lifetime_of_end(streak)


def _for_summary(plan: Plan, messages: list[Json], cut: Position | None, start: int, now: float) -> dict[Spot, int]:
    """It repeats an earlier request, and no later one extends it. So it only reads that one's entry, if it is alive."""
    record = next((reply.record for reply in plan.thinking.read if reply.position == cut), None)
    visit = Visit(*record.visit) if record and record.visit else None
    adds_a_question = not (plan.caps.compaction and takes_signed_summary(plan.desired.params))
    spot = markers.last_spot(messages, len(messages)) if adds_a_question else Spot(END)
    alive = visit and visit.start == start and visit.age(now) < visit.lifetime
    return {spot: visit.lifetime} if spot and visit and alive else {}


def _in_conversation(
    plan: Plan, messages: list[Json], wire: Wire, experience: Experience, end: int, chosen: int
) -> dict[Spot, int]:
    """`end` is the lifetime for the request's end, and `chosen` the one that the application asks for, or 0."""
    wanted = {Spot(END): end} if end else {}
    if (previous := experience.previous) is None:
        return wanted
    visit, read = previous.visit, plan.thinking.read
    if visit and visit.cleared & RESULTS and (stable := _before_kept_results(plan, messages)):
        wanted[stable] = end or (LONG if previous.has_paused else SHORT)
    # After a loss, the cache may still hold the request for the last reply that keeps its thinking.
    reply_at = read[-1].position if plan.thinking.lost and read else previous.reply_at
    index = next((at for at in reversed(list(wire.origins)) if wire.origins[at] <= reply_at), None)
    lifetime = end or (visit.lifetime if visit and previous.is_cached else 0)
    if experience.resendable and experience.is_resent and not previous.is_cached:
        lifetime = chosen or max(end, experience.lifetime_of_shared(experience.resendable))
    if index is not None and lifetime:
        since = sum(len(as_blocks(message["content"])) for message in messages[index - 1 :])
        # The earlier turns of a call that we don't know may be examples, which other calls have too.
        if since >= _LOOK_BACK - 1 or not end or visit is None or experience.is_resent:
            last = markers.last_spot(messages, index)
            is_very_last = last and last[1:] == (index - 1, len(as_blocks(messages[index - 1]["content"])) - 1)
            spot = last if is_very_last else next(markers.spots(messages, range(index, len(messages))), last)
            wanted |= {spot: lifetime} if spot else {}
    return wanted


def _before_kept_results(plan: Plan, messages: list[Json]) -> Spot | None:
    """The last place that stays the same when the API clears one more tool result."""
    edit: Json = next(iter(edits_of(plan.desired.params, "clear_tool_uses")), {})
    kept = (edit.get("keep") or {}).get("value", 3)
    for index in reversed(range(len(messages))):
        calls = [block for block in as_blocks(messages[index]["content"]) if block.get("type") == "tool_use"]
        kept -= sum(call["name"] not in (edit.get("exclude_tools") or ()) for call in calls)
        if calls and kept <= 0:
            return markers.last_spot(messages, index + (not edit.get("clear_tool_inputs")))
    return None


def _on_starts(shared: list[Start], experience: Experience, end: int, chosen: int) -> dict[Spot, int]:
    """The longest first, but for the whole prompt when a shorter start is known to be shared."""
    wanted: dict[Spot, int] = {}
    in_prompt = [start for start in shared if not start.blocks_after]
    in_message = [start for start in shared if start.blocks_after and start.seen][-1:]
    for start in reversed(in_prompt + in_message):
        if start.seen and (lifetime := chosen or experience.lifetime_of_shared(start) or end):
            # If the message has grown, mark the place that the next one will share with it.
            grown = [other.spot for other in shared if other.blocks_after == start.seen.blocks_after > 0]
            wanted |= dict.fromkeys([start.spot, *grown], lifetime)
    new = chosen or end or experience.lifetime_of_new_start()
    for start in reversed(in_prompt):
        is_split = start is not in_prompt[-1] and start.spot.section == markers.SYSTEM
        if not start.seen and (lifetime := chosen or (is_split and experience.lifetime_of_shared(start)) or new):
            wanted[start.spot] = lifetime
    return wanted
