"""Writes the stored histories of the current record format: `python -m tests.formats.make`. It overwrites none."""

import json
import warnings
from pathlib import Path

from langchain.agents import create_agent
from llama_index.core.llms import ChatMessage

from keepthinking import Compaction
from keepthinking.core.seal import VERSION
from keepthinking.langchain import CompactionMiddleware
from keepthinking.llama_index import CompactingMemory
from keepthinking.testing import FakeClaude, Reply, call, redacted_thinking, text, thinking
from tests.chats import CHATS, RULES, LangChainChat, tool
from tests.histories.kit import image, returned

FOLDER = Path(__file__).parent
CITATION = {
    "type": "char_location", "cited_text": "Tea.", "document_index": 0, "document_title": None,
    "start_char_index": 0, "end_char_index": 4,
}  # fmt: skip


def changes(chat):
    chat.prompt, chat.tools = RULES + "Today is Monday.", [tool("a"), tool("b")]
    chat.ask("Café, 1.0 😀?", call("a", query="x"))
    chat.prompt, chat.tools = RULES + "Today is Tuesday.", [tool("a", "Reworded."), tool("c")]
    chat.run_tools(
        "A result.",
        [thinking("Hm."), redacted_thinking(), {**text("Tea."), "citations": [CITATION]}, thinking(), text("So.")],
    )
    chat.messages += [chat.user("Go on."), chat.system("Once only.")]
    chat.step()
    chat.run_tools()
    chat.messages = [message for message in chat.messages if chat.role(message) != "system"]
    chat.ask()


def v1_format(chat):
    chat.reconfigure(output_version="v1")
    changes(chat)


def paused(chat):
    chat.reconfigure(max_continuations=1)
    chat.tools = [{"type": "web_search_20250305", "name": "web_search"}]
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tea"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    chat.ask("Search.", Reply([search], stop_reason="pause_turn"), Reply([found, thinking(), "Tea."], think=False))
    chat.ask()


def edited(chat):
    changes(chat)
    chat.set_text(4, "Edited.")
    chat.ask()
    chat.ask()


def restarted(chat):
    changes(chat)
    chat.prompt = "Another agent."
    chat.ask(on_prompt_change="restart")
    chat.ask()


def with_passages(chat, *names):
    for name in names:
        chat.prompt = f"{RULES}<documents>\nA passage about {name}, and nothing else.\n</documents>"
        chat.ask()


def changing_part(chat):
    with_passages(chat, "ALPHA1", "BRAVO2", "BRAVO2", "CHARLIE3")


def rewound(chat):
    changes(chat)
    before, chat.prompt = chat.prompt, chat.prompt + "\nA fact that is taken back."
    chat.ask()
    chat.prompt = before
    chat.ask()
    chat.ask()


def handoff(chat):
    for chat.prompt, name in [("You are the front desk.", "a"), ("You are in billing, and refund.", "b")] * 2:
        chat.tools = [tool(name)]
        chat.ask()


def effort(chat):
    for level in ["high", "low", "low", "medium"]:  # the last is the model's default
        chat.ask(output_config={"effort": level})


def compacted(chat):
    changes(chat)
    chat.ask(compaction=Compaction(("messages", 5), keep=("messages", 4)))
    chat.ask()


def pruned(chat):
    chat.ask()
    chat.prompt += "A change."
    chat.ask()
    chat.ask()
    if isinstance(chat, LangChainChat):
        pruning = CompactionMiddleware(trigger=("messages", 5), keep=("messages", 2), prune=True)
        agent = create_agent(chat.model, system_prompt=chat.prompt, middleware=[pruning])
        chat.messages = agent.invoke({"messages": [*chat.messages, chat.user("Go on.")]})["messages"]
    else:
        memory = CompactingMemory.from_defaults(chat_history=chat.messages, token_limit=1_000, keep=("messages", 2))
        memory.put(chat.user("Go on."))
        memory.put(chat.model.chat([chat.system(chat.prompt), *memory.get()]).message)
        chat.messages = [ChatMessage.model_validate_json(message.model_dump_json()) for message in memory.get()]
    assert chat.text(chat.messages[0]).startswith("Summary")


def repaired(chat):
    chat.tools = [tool("a")]
    chat.messages += [chat.result("gone", "Left over."), chat.user(" "), chat.user("Both.")]
    chat.messages += [chat.calling("c1", "a"), chat.calling("c2", "functions.a")]
    chat.messages += [chat.result("c1", "One."), chat.result("c2", "Two."), chat.result("c2", "Again.")]
    chat.ask("Go on.", call("withdrawn"))
    chat.run_tools("Tool withdrawn__unavailable not found. Please select a tool that is available.", call("a"))
    chat.messages += [chat.user("No result."), chat.calling("c1", "a"), chat.result("c1", "The same id.")]
    if VERSION != "kt1":
        chat.messages += [chat.calling("c3", "a"), returned(chat, "c3", image(9_000), text("Too tall."))]
        chat.tools.append(tool("files.read"))
        chat.ask("Think.", Reply(thinking(), "max_tokens"))
    chat.ask()


STORIES = [repaired, changes, edited, restarted, changing_part, rewound, handoff, effort, compacted, pruned]


def main():
    warnings.simplefilter("ignore")
    for kind in CHATS:
        for story in [*STORIES, v1_format if kind is LangChainChat else paused]:
            path = FOLDER / VERSION / f"{kind.name}-{story.__name__}.json"
            chat = kind(api := FakeClaude(), scope="a-user")
            story(chat)
            kept = api.last.thinking_kept + api.last.thinking_made
            stored = {"framework": kind.name, "prompt": chat.prompt, "tools": chat.tools, "thinking": kept}
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                path.write_text(json.dumps({**stored, "messages": chat.dump()}, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
