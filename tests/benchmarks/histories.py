"""Stored histories of the agent, without the prompt. A test checks that they are what real calls would store."""

import json
from dataclasses import replace
from functools import cache

from keepthinking import Report
from keepthinking.core.history.read import Histories
from keepthinking.core.records.digests import short
from keepthinking.core.records.record import Record
from keepthinking.sending.secrets import sealer_for

from . import workload
from .canned import Canned, message_of
from .workload import TURN

_CALLED = 5  # messages: the first reply's record has the prompt and tools, and the second's is an ordinary one


def following(framework, story, messages, seed):
    """The question or tool result that comes next."""
    index = len(messages)
    if index % TURN:
        return framework.result(messages[-1])
    return framework.user(workload.question(seed), story.image_at(index))


def request(framework, story, messages):
    return [framework.system(story.prompt_at(len(messages))), *messages]


def check_all_kept(framework, reply, messages):
    if (kept := framework.adapter.report(reply).kept) != len(messages) // 2:
        raise AssertionError(f"{framework.NAME} kept {kept} thinking blocks of {len(messages) // 2}.")


def saved(framework, messages):
    return json.dumps(framework.dump(messages))


def loaded(framework, text):
    return framework.load(json.loads(text))


@cache
def by_model(framework, story, count):
    """`count` messages as JSON. Our class makes each reply as it does a batch's: a call without the sending."""
    model, messages = framework.ours(Canned()), []
    for index in range(count):
        if index % 2 == 0:
            messages.append(following(framework, story, messages, index))
        else:
            asked = request(framework, story, messages)
            reply = model.from_batch_result(message_of(story.reply(index, index)), asked, tools=framework.TOOLS)
            check_all_kept(framework, reply, messages)
            messages.append(reply)
    return saved(framework, messages)


@cache
def by_core(framework, story, count):
    """As `by_model` for a prompt that doesn't change, in linear time."""
    if story.clock or count <= _CALLED:
        return by_model(framework, story, count)
    messages = loaded(framework, by_model(framework, story, _CALLED))
    template, sealer = messages[_CALLED - 2], sealer_for((workload.SECRET,), None, "")
    holder, key = framework.record_holder(template)
    record, report = Record.load(sealer.open(holder[key])), Report.load(holder[key])
    for index in range(_CALLED, count):
        if index % 2:
            messages.append(framework.reply_like(template, story.reply(index, index)))
            del framework.record_holder(messages[-1])[0][key]
        else:
            messages.append(following(framework, story, messages, index))
    history = Histories(framework.to_turns(messages), sealer, {}).latest
    for index in range(_CALLED, count, 2):
        turn, before = history.turn(index), history.turns[index - 2 : index]
        made = replace(
            record,
            position=index,
            history_digest=history.digest(index),
            recent_tags="".join(earlier.tag for earlier in before),
            content_digest=short(turn.digest, len(record.content_digest)),
            thinking_ids=turn.thinking_ids,
            previous_thinking_id=before[0].thinking_ids[-1],
        )
        stored = sealer.seal(made.dump(), replace(report, kept=index // 2).dump())
        framework.record_holder(messages[index])[0][key] = stored
    return saved(framework, messages)
