"""A workload whose every trait is drawn at random."""

from .. import workload
from .stories import MCP_TOOLS, TOOLS


def traits(random):
    return {
        "users": random.choice([1, 1, 4, 12, 30]),
        "turns": random.choice([1, 2, 4, 8, 16]),
        "steps": random.choice([0, 0, 1, 3]),
        "pause": random.choice([20, 60, 240, 900, 6_000]),
        "period": random.choice([300, 3_600, 40_000]),
        "prompt": random.choice([0, 300, 1_500, 6_000]),
        "tools": random.choice([0, 3, 20]),
        "question": random.choice([30, 30, 1_500]),
        "personal": random.random() < 0.4,
        "change": random.choice(["", "", "", "clock", "passages", "tools", "agents", "window", "text only"]),
    }


def story(world, requests=1):
    """More users with the same traits follow the first ones, until there have been this many requests."""
    draw, has = world.random, traits(world.random)
    prompts = [workload.prose(name, has["prompt"]) if has["prompt"] else "" for name in ("one", "two")]
    turns = has["turns"] if has["users"] * has["turns"] > 3 else 8
    users = min(has["users"], 96 // turns)

    def talk(_):
        details = f"\nCustomer: C-{draw.randrange(10**8)}\n{world.text(80)}" if has["personal"] else ""
        messages, length = [], world.size(draw.randint(-(-turns // 2), turns))
        yield world.now + draw.uniform(0, has["period"])
        for turn in range(length):
            prompt, tools = prompts[turn % 2 if has["change"] == "agents" else 0] + details, TOOLS[: has["tools"]]
            if has["change"] == "clock":
                prompt += f"\nThe time is {world.now // 3_600 % 24:02.0f}:{world.now // 60 % 60:02.0f}."
            elif has["change"] == "passages":
                prompt += f"\n<documents>\n{world.text(world.about(2_000))}\n</documents>"
            elif has["change"] == "tools":
                tools = tools + MCP_TOOLS[:10] * (turn // 2 % 2)
            elif has["change"] == "window":
                del messages[: ([0, 0, 0, *world.framework.questions(messages)])[-3]]
            world.turn(messages, prompt.strip(), tools, steps=draw.randint(0, has["steps"]), question=has["question"])
            if has["change"] == "text only":
                messages[:] = map(world.framework.text_only, messages)
            yield world.now + has["pause"] * draw.lognormvariate(0, 0.8)

    while len(world.api.requests) < requests:
        world.interleave(map(talk, range(world.size(users))))
