"""Each part loads only what it needs."""

import ast
import subprocess
import sys
from collections import Counter
from importlib.metadata import packages_distributions, requires
from importlib.util import resolve_name
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import keepthinking

SOURCE = Path(keepthinking.__file__).parent


@pytest.mark.parametrize(
    ("module", "foreign"),
    [
        ("keepthinking.adapter", ("langchain", "langgraph", "llama_index")),
        ("keepthinking.core.call", ("langchain", "langgraph", "llama_index", "anthropic", "httpx", "socket")),
        ("keepthinking.langchain", ("llama_index",)),
        ("keepthinking.llama_index", ("langchain", "langgraph", "llama_index.llms.anthropic")),
    ],
)
def test_it_doesnt_import(module, foreign):
    code = f"import sys, {module}; print([name for name in sys.modules if name.startswith({foreign})])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def _imports(path, root):
    """The full name of all that a source file imports."""
    package = ".".join(path.relative_to(root.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_the_fake_shares_no_code_with_the_core():
    root = Path(keepthinking.__file__).parent
    used = {
        (path.relative_to(root).as_posix(), name.split(".")[1])
        for path in (root / "testing").rglob("*.py")
        for name in _imports(path, root)
        if name.startswith("keepthinking.") and not name.startswith("keepthinking.testing.")
    }
    # The assertion only words its message with the diagnosis; it decides nothing that the fake accepts.
    assert used == {("testing/assertion.py", "diagnosis")}


def test_no_folder_has_more_than_15_files():
    sizes = Counter(path.parent for path in SOURCE.rglob("*.py"))
    assert max(sizes.values()) <= 15, sizes.most_common(1)


def test_all_that_is_imported_is_declared():
    nodes = [node for path in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    declared = {canonicalize_name(Requirement(line).name) for line in requires("keepthinking") if "'dev'" not in line}
    providers = packages_distributions()
    outside = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"pytest"}  # pytest loads that
    assert [name for name in outside if not declared & {*map(canonicalize_name, providers[name])}] == []
