"""What records add to a stored 200-turn history with a clock in its prompt."""

from . import histories
from .canned import Canned
from .figures import Figure, Target
from .frameworks import FRAMEWORKS
from .workload import TURN, Story

CASES = {"Thinking text stored": Story(clock=TURN), "Thinking text omitted": Story(clock=TURN, thinking_tokens=0)}


def _as_stock_stores(framework, story, messages):
    """A stock reply doesn't depend on the history, so each is asked for with the first question alone."""
    api, stored = Canned(), list(messages)
    caller = framework.Caller(framework.stock(api), framework.TOOLS[:1])
    for index in range(1, len(messages), 2):
        api.queue(story.reply(index, index))
        stored[index] = caller.call(messages[:1])
    return stored


def measure(framework, case, turns=200):
    story = CASES[case]
    text = histories.by_model(framework, story, turns * TURN)
    messages = histories.loaded(framework, text)
    for reply in messages[1::2]:
        holder, key = framework.record_holder(reply)
        del holder[key]
        holder.pop("keepthinking_report", None)  # LangChain also stores the report in words
    bare = len(histories.saved(framework, messages))
    stock = len(histories.saved(framework, _as_stock_stores(framework, story, messages)))
    sizes = {"Ours": len(text), "Without records": bare, "Stock": stock}
    added = len(text) / bare - 1
    cells = {name: f"{size / 1_000:,.0f} KB" for name, size in sizes.items()} | {"Records add": f"{added:.1%}"}
    return Figure(framework.NAME, case, cells, added, Target("≤ 15%", high=0.15))


def run(tiny):
    for framework in FRAMEWORKS:
        for case in CASES:
            yield measure(framework, case, 2 if tiny else 200)
