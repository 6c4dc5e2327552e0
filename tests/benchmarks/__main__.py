"""`python -m tests.benchmarks [GROUP ...] [--write] [--profile TEXT]`"""

import argparse
import time

from . import calls, cost, fake, features, growth, mixed, page, prompts, records, startup, streams, traffic, waiting
from .figures import table
from .frameworks import conditions
from .timing import profile

GROUPS = {
    module.__name__.rpartition(".")[2]: module
    for module in (traffic, mixed, cost, calls, streams, waiting, records, features, prompts, startup, growth, fake)
}


def measure(name, *, tiny=False, profiled=None):
    figures = []
    with conditions():
        for figure in GROUPS[name].run(tiny):
            if figure.trial and (figure.missed or (profiled and profiled in figure.case)):
                figure.profile = profile(figure.trial)
            figure.trial = None  # it holds a whole history
            figures.append(figure)
    return figures


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks", description="keepthinking beside the stock classes."
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; default: all")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md and docs/benchmarks.svg")
    parser.add_argument("--profile", metavar="TEXT", help="also profile the cases whose name has this text")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")

    print(page.machine())
    results = {}
    for name in arguments.groups or GROUPS:
        start = time.perf_counter()
        results[name] = measure(name, profiled=arguments.profile)
        print(f"\n## {name} ({time.perf_counter() - start:.0f} s)\n\n{GROUPS[name].__doc__}\n")
        print(table(results[name]), flush=True)
        for figure in results[name]:
            if figure.profile:
                print(f"\nProfile of {figure.framework}, {figure.case}:", *figure.profile, sep="\n")
    if arguments.write:
        page.write(results)


if __name__ == "__main__":
    main()
