import threading
from types import SimpleNamespace

import nbformat
import pytest
from nbclient import NotebookClient

from autoctr.api.notebook import NotebookObserver
from tests.manual import ROOT, copy_examples


@pytest.mark.slow
@pytest.mark.starts_ray
def test_the_tutorial_runs_and_a_search_draws_its_progress_and_result_and_nothing_else(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tutorial.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": copy_examples(tmp_path) / "examples"}}).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    progress, result = next(cell.outputs for cell in cells if "autoctr.search" in cell.source)
    assert "test rows, split by time" in progress.data["text/html"]
    assert progress.data["text/plain"].endswith("Done")
    assert "Search notebook: finished, 6 of 6 trials" in result.data["text/html"]
    assert not [output for cell in cells for output in cell.outputs if output.get("name") == "stderr"]


def test_a_stage_that_reports_nothing_is_drawn_anew():
    is_drawn = threading.Event()
    observer = NotebookObserver(SimpleNamespace(update=lambda content, raw: is_drawn.set()))
    with observer.ticking(seconds=0.01):
        assert is_drawn.wait(60)
