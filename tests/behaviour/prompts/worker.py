"""A second process for a conversation, which has nothing to go on but the stored messages."""

import pickle
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import anthropic

from keepthinking.sending import endpoints
from keepthinking.testing import FakeClaude


class Worker:
    def __init__(self):
        command, root = [sys.executable, "-m", __name__], Path(__file__).resolve().parents[3]
        self.process = subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def run(self, function, *arguments):
        """The result of a module's function there. Its warnings are given here."""
        pickle.dump((function, arguments), self.process.stdin)
        self.process.stdin.flush()
        result, caught = pickle.load(self.process.stdout)
        for warning in caught:
            warnings.warn(warning, stacklevel=2)
        return result

    def take_turns_with(self, chat):
        """From now on the messages are stored after each call, and the worker makes every other call."""
        here, calls = chat.step, []

        def step(**arguments):
            calls.append(arguments)
            if len(calls) % 2:
                here(**arguments)
            else:
                state = (chat.mode, chat.prompt, chat.tools, chat.options, chat.dump())
                chat.messages = chat.load(self.run(_step, type(chat), chat.api.base_url, state, arguments))
            chat.save_and_load()
            return chat.report()

        chat.step = step
        return chat


def reaching(url):
    """Stands for the fake in another process."""
    client = partial(anthropic.Anthropic, base_url=url, api_key=FakeClaude.api_key)
    return SimpleNamespace(client=client, async_client=lambda: None)


def _step(kind, url, state, arguments):
    mode, prompt, tools, options, messages = state
    chat = kind(reaching(url), mode=mode, prompt=prompt, tools=tools, **options)
    chat.messages = chat.load(messages)
    chat.step(**arguments)
    return chat.dump()


def _serve():
    while sys.stdin.buffer.peek(1):
        function, arguments = pickle.load(sys.stdin.buffer)
        endpoints.clear()  # and with it all that the process remembers of the conversation
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            result = function(*arguments)
        given = [item.message for item in caught if isinstance(item.message, UserWarning)]
        pickle.dump((result, given), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
