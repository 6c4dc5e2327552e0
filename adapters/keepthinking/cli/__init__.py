"""The `keepthinking` command. Each subcommand is a module with a `run`, imported only when it is asked for."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

_BROKEN_PIPE, _INTERRUPTED = 141, 130  # as a shell reports those signals


class CommandError(Exception):
    """The command can't do its job. The message is printed and the exit status is 2."""


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    name = options.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = import_module(f"{__name__}.{name}").run(**options)
        sys.stdout.flush()
    except CommandError as error:
        sys.stdout.flush()
        print(f"keepthinking {name}: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails again
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keepthinking", description="Keep Claude's thinking when an agent's prompt and tools change."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    demo = commands.add_parser(
        "demo",
        help="compare an agent with and without keepthinking; needs no key",
        description="Run an agent whose date and tools change, for several users, with and without keepthinking, in "
        "each installed framework. It uses a fake of the API unless you pass --live.",
    )
    demo.add_argument("--live", action="store_true", help="use the real API with ANTHROPIC_API_KEY; this is billed")
    demo.add_argument("--model", default="claude-opus-5-6", help="default: %(default)s")
    demo.add_argument("--framework", choices=["langchain", "llamaindex"], help="default: each one that is installed")

    explain = commands.add_parser(
        "explain",
        help="find what invalidated thinking in a log of requests",
        description="Read Messages API request bodies from any client, in the order sent, and show each place where "
        "thinking was invalidated, with a diff and the fix. Conversations may be interleaved. Nothing is sent "
        "anywhere. One request may have up to 64 million characters.",
        epilog="Exit status: 0 for no break, 1 for a break or a malformed request, 2 for unreadable input.",
    )
    explain.add_argument(
        "file",
        metavar="FILE",
        help='JSON Lines or a JSON array in UTF-8, or - for standard input; each entry is a body or {"request": body, '
        '"response": body}',
    )
    explain.add_argument("--json", action="store_true", dest="as_json", help="print one JSON object, for scripts")

    probe = commands.add_parser(
        "probe",
        help="test whether your account gets the 400 or the silent case; billed",
        description="Get a reply with thinking from the real API, change the system prompt, and send it back. The "
        "result is enforced (a 400), silent (Claude reads the stale thinking) or inconclusive. This makes up to "
        "three billed calls with ANTHROPIC_API_KEY.",
        epilog="Exit status: 0 for enforced or silent, 1 for inconclusive, 2 if a call failed for another reason.",
    )
    probe.add_argument("--model", required=True, help="the model to test, such as claude-opus-5-5")
    return parser
