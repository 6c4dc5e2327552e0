"""Runs the example notebooks. `python -m tests.examples.notebooks [NOTEBOOK...]` stores their output afresh."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
NOTEBOOKS = sorted(EXAMPLES.glob("*.ipynb"))
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
_GUARD = Path(__file__).resolve().parent / "guard"
# If ipykernel sees PYTEST_CURRENT_TEST, its stderr has no file descriptor to give to an MCP server.
_NOT_INHERITED = ("ANTHROPIC_", "KEEPTHINKING_", "LANGSMITH_", "LANGCHAIN_", "OPENAI_", "PYTEST_")


def read(path):
    return nbformat.read(path, as_version=4)


def execute(notebook, **variables):
    """Run it in a copy of the examples folder, with this interpreter, no keys and only loopback."""
    with tempfile.TemporaryDirectory() as name:
        folder = shutil.copytree(EXAMPLES, Path(name) / "examples")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
        path = os.pathsep.join(filter(None, [str(_GUARD), os.environ.get("PYTHONPATH")]))
        environment |= {"PYTHONPATH": path, "IPYTHONDIR": name, "TMPDIR": name, **variables}
        # With no folders to search, "python3" is this interpreter's own kernel.
        kernel = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        client = NotebookClient(notebook, kernel, timeout=300, record_timing=False, coalesce_streams=True)
        client.execute(cwd=folder, env=environment, cleanup_kc=True)
    notebook.metadata = nbformat.from_dict(METADATA)
    return notebook


def shown(notebook):
    """Each code cell's output as text, by the cell's id."""
    return {
        cell.id: "".join(output.get("text") or output.data["text/plain"] for output in cell.outputs)
        for cell in notebook.cells
        if cell.cell_type == "code"
    }


if __name__ == "__main__":
    for path in sys.argv[1:] or NOTEBOOKS:
        nbformat.write(execute(read(path)), path)
