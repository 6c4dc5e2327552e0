"""Puts a run's figures between the markers of docs/benchmarks.md, and its chart in docs/benchmarks.svg."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from .chart import chart
from .figures import table

DOCS = Path(__file__).parents[2] / "docs"
_PACKAGES = ("anthropic", "langchain", "langchain-anthropic", "llama-index-core", "llama-index-llms-anthropic")


def machine():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return (
        f"Measured on {os.cpu_count()} cores of {named[1] if named else platform.machine()}, {platform.system()}, "
        f"Python {platform.python_version()}, with\n{packages}."
    )


def verdict(results):
    judged = [(name, figure) for name, figures in results.items() for figure in figures if figure.target]
    missed = [f"- Missed in `{name}`: {f.framework}, {f.case}." for name, f in judged if f.missed]
    return "\n".join([f"{len(judged) - len(missed)} of {len(judged)} targets are met.", "", *missed]).strip()


def write(results, docs=DOCS):
    path = docs / "benchmarks.md"
    text = path.read_text(encoding="utf-8")
    parts = {name: table(figures) for name, figures in results.items()} | {"run": f"{machine()}\n\n{verdict(results)}"}
    for name, part in parts.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        if start not in text:
            text += f"\n## {name.capitalize()}\n\n{start}\n{end}\n"
        text = f"{text[: text.index(start)]}{start}\n\n{part}\n\n{text[text.index(end) :]}"
    path.write_text(text, encoding="utf-8")
    (docs / "benchmarks.svg").write_text(chart(results["cost"], results["calls"]), encoding="utf-8")
