import nbformat
import pytest
from nbclient import NotebookClient

CELL = """
import autoctr
autoctr.search("demo", budget=2, space={"parameters": {"model": ["lr", "trees"]}})
"""


@pytest.mark.slow
def test_a_search_draws_its_progress_and_its_result_and_prints_nothing_else():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    NotebookClient(notebook).execute()
    progress, result = notebook.cells[0].outputs
    assert "20,000 training" in progress.data["text/html"]
    assert progress.data["text/plain"].endswith("Done")
    assert "Search demo: finished, 2 of 2 trials" in result.data["text/html"]
