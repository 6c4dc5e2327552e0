"""Run in a new process: prints the CPU seconds of importing a model class, and of its first call."""

import importlib
import sys
import time


def main(module, framework_module, side):
    start = time.process_time()
    importlib.import_module(module)
    imported = time.process_time() - start

    from . import histories
    from .canned import Canned
    from .workload import Story

    framework, api = importlib.import_module(framework_module), Canned()
    messages = histories.loaded(framework, sys.stdin.read())
    request = histories.request(framework, Story(), messages)
    caller = framework.Caller(getattr(framework, side)(api), framework.TOOLS)
    api.queue(Story().reply(len(messages), "first"))
    start = time.process_time()
    reply = caller.call(request)
    print(imported, time.process_time() - start)
    if side == "ours":
        histories.check_all_kept(framework, reply, messages)


if __name__ == "__main__":
    main(*sys.argv[1:])
