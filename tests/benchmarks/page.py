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


def write(results, docs=DOCS):
    """Only the groups that have a place on the page."""
    path = docs / "benchmarks.md"
    text = path.read_text(encoding="utf-8")
    parts = {name: table(figures) for name, figures in results.items()}
    for name, part in (parts | ({"machine": machine()} if "calls" in results else {})).items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        if start in text:
            text = f"{text[: text.index(start)]}{start}\n\n{part}\n\n{text[text.index(end) :]}"
    path.write_text(text, encoding="utf-8")
    if "traffic" in results:
        (docs / "benchmarks.svg").write_text(chart(results["traffic"]), encoding="utf-8")
