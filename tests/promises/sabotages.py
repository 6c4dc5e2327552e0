"""Each function breaks one rule of the core on purpose, to show that the random test would notice."""

from dataclasses import replace

import pytest

from keepthinking.core import call, seal
from keepthinking.core.compaction import request, runner
from keepthinking.core.history import lineage, read, thinking
from keepthinking.core.plan import agents, delivered, desired, difference, effort, planner, system_messages, texts
from keepthinking.core.plan.removal import review, summaries
from keepthinking.core.plan.removal.change import Change
from keepthinking.core.prompt import edits, wording
from keepthinking.core.report import Cause
from keepthinking.core.wire import reply
from keepthinking.sending import secrets

SABOTAGES = []


def breaks(promise, *rules):
    """To get there sooner, the application uses only `turn` and these rules."""
    return lambda sabotage: SABOTAGES.append(pytest.param(promise, sabotage, {"turn", *rules}, id=sabotage.__name__))


def always(value):
    return lambda *_, **__: value


@breaks(1)
def never_freeze(patch):
    patch.setattr(planner, "_continued", always(Cause.API_MISMATCH))


@breaks(1, "set_effort")
def change_the_effort_by_its_parameter(patch):
    patch.setattr(effort, "difference", lambda _, __, wanted, ___: ([], effort.effort_of(wanted.params)))


@breaks(2)
def never_announce(patch):
    patch.setattr(difference, "appended_to", lambda before: before)


@breaks(2, "add_system_message", "remove_system_message", "set_on_prompt_change")
def never_withdraw(patch):
    patch.setattr(system_messages, "WITHDRAWAL", "")


@breaks(2, "set_effort")
def never_change_the_effort(patch):
    patch.setattr(effort, "difference", always(([], "")))


@breaks(2, "set_reminder")
def let_reminders_pile_up(patch):
    patch.setattr(system_messages, "_cannot_lapse", always(True))


@breaks(2, "add_system_message")
def ignore_the_applications_clear_at(patch):
    patch.setattr(desired, "_has_lapsed", always(False))


@breaks(2, "set_compaction")
def leave_earlier_statements_in_force_after_a_summary(patch):
    patch.setattr(wording, "_AFRESH", "")


@breaks(3, "set_compaction", "edit")
def trust_every_summary(patch):
    def trusting(self, summary):
        if summary and self.shared.first <= summary.cut <= self.shared.position:
            self.summary = summary

    patch.setattr(lineage.Lineage, "_take_summary", trusting)


@breaks(3)
def overlook_removed_text(patch):
    patch.setattr(Change, "removals", [])


@breaks(3, "set_compaction", "change_memory")
def overlook_removed_memory(patch):
    find = Change.removals.func
    patch.setattr(Change, "removals", property(lambda change: find(change) if change.kind == "prompt" else []))


@breaks(3, "add_system_message", "remove_system_message")
def overlook_removed_system_messages(patch):
    patch.setattr(delivered, "has_app_text", always(False))


@breaks(3, "change_prompt")
def rewind_too_little(patch):
    patch.setattr(Change, "takes_from", lambda change, earlier: earlier == change.old.lasting != "")


@breaks(3)
def leave_a_changing_part_in_a_paused_turn(patch):
    patch.setattr(Change, "takes_from_a_part", False)


@breaks(3, "set_compaction", "rewrite_prompt")
def never_retire_a_summary(patch):
    patch.setattr(summaries, "hold_removed_text", always(False))


@breaks(3, "set_compaction")
def summarise_with_a_changing_part_in_view(patch):
    patch.setattr(request, "_turn_scoped_in_view", always(set()))


@breaks(3)
def share_thinking_between_agents(patch):
    patch.setattr(agents, "is_handoff", always(False))


@breaks(4)
def say_nothing(patch):
    patch.setattr(thinking, "_count", always(None))


@breaks(4)
def restart_at_each_change(patch):
    patch.setattr(planner, "_continued", always(Cause.TOOL_STEP_CHANGES))


@breaks(4, "edit")
def drop_everything_after_an_edit(patch):
    def overreact(history):
        found = thinking.predict(history)
        return found.without_bound(Cause.HISTORY_EDITED) if found.losses else found

    patch.setattr(call, "predict", overreact)


@breaks(4, "set_compaction")
def drop_the_kept_turns_thinking(patch):
    with_outcome = runner._with_outcome

    def overreact(*arguments):
        made = with_outcome(*arguments)
        return replace(made, thinking=made.thinking.without_bound(Cause.HISTORY_TRIMMED))

    patch.setattr(runner, "_with_outcome", overreact)


@breaks(4)
def take_a_corrected_value_for_a_removal(patch):
    patch.setattr(edits, "correction", always(None))


@breaks(4)
def restart_where_a_rewind_would_do(patch):
    patch.setattr(review, "_clean_start", always(None))


@breaks(4)
def never_make_a_changing_part(patch):
    patch.setattr(Change, "parts_widened", always([]))
    patch.setattr(Change, "parts_beside", always([]))


@breaks(4, "hand_over")
def forget_an_agent_that_has_handed_over(patch):
    known = read.Histories.with_a_base.fget
    patch.setattr(read.Histories, "with_a_base", property(lambda histories: known(histories)[:1]))


@breaks(4, "switch_model", "tool_loop")
def tell_the_time_after_each_tool_result(patch):
    patch.setattr(texts, "_can_wait_for_the_user", always(False))


@breaks(4, "slide_a_window")
def trust_a_prompt_that_wasnt_stored(patch):
    for module in (planner, reply):
        patch.setattr(module, "start_id", always("the same"))


@breaks(5, "cut_off", "change_prompt")
def ignore_secret_and_scope(patch):
    patch.setattr(secrets, "_sealer", always(seal.Sealer(seal.Key(("one secret for everybody",), ""))))


@breaks(6)
def append_from_the_start(patch):
    fresh = planner._fresh
    patch.setattr(planner, "_fresh", lambda wanted, *rest: fresh(replace(wanted, system=None), *rest))
