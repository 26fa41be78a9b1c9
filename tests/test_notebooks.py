"""The notebooks run with no key or network, and are saved with clean outputs."""

import json
import os
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
FRAMEWORKS = {"langchain": "langchain", "llamaindex": "llama_index.core"}
NO_NETWORK = """
import sys

def refuse_connections(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("The notebooks must run offline.")

sys.addaudithook(refuse_connections)
"""

each_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def assert_clean(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"] == []
    assert any("text/html" in output.get("data", {}) for output in outputs)
    assert not re.search(r"/(tmp|home|root|Users)/|site-packages|Warning:", json.dumps(outputs))


@each_notebook
def test_a_notebook_runs_offline(path, tmp_path):
    pytest.importorskip(FRAMEWORKS.get(path.stem, "contextmode"))
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(NO_NETWORK))
    keyless = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute(env=keyless)
    assert_clean(notebook)


@each_notebook
def test_a_notebook_is_saved_as_run_from_top_to_bottom(path):
    notebook = nbformat.read(path, as_version=4)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert sum(cell.source.startswith("# REAL MODEL") for cell in cells) == 1
    assert_clean(notebook)
