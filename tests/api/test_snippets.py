"""Runs the manual's commands and Python, page by page. Searches get one small trial.

`cli/test_manual.py` runs the tutorial as it is written.
"""

import runpy
import shlex
import shutil
import sys

import pytest

import autoctr
from autoctr.features.feature import FEATURES
from autoctr.models.block import BLOCKS
from autoctr.tuning.space.space import Space
from tests.manual import PAGES, ROOT, blocks_of, copy_examples
from tests.support import command

pytestmark = pytest.mark.slow

TUTORIAL = ROOT / "docs" / "tutorial.md"
SMALL = {
    "default": {"parameters": {"model": "deepfm", "mlp.width": 16, "epochs": 1}},
    "retrieval": {"parameters": {"model": "two_towers", "epochs": 1}},
}


def runnable(page):
    return [block for block in blocks_of(page) if block.language in ("sh", "python") and not block.excuse]


def run_line(line):
    program, *words = shlex.split(line, comments=True)
    assert program == "autoctr"
    command(*words, *(["--budget", 1] if words[0] == "search" else []))


def keep_searches_small(patch, folder):
    read = Space.read
    patch.setattr(Space, "read", lambda source: read(SMALL.get(str(source), source)))
    patch.setenv("AUTOCTR_HOME", str(folder / "autoctr-runs"))
    patch.chdir(folder)


@pytest.fixture(scope="module")
def after_tutorial(tmp_path_factory):
    """A folder with the shop's files and its search."""
    folder = copy_examples(tmp_path_factory.mktemp("shop"))
    with pytest.MonkeyPatch.context() as patch:
        keep_searches_small(patch, folder)
        patch.setattr(sys, "argv", ["make_shop.py"])
        runpy.run_path("examples/make_shop.py", run_name="__main__")
        run_line(next(block.text for block in runnable(TUTORIAL) if "autoctr search" in block.text))
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if p != TUTORIAL and runnable(p)], ids=lambda p: p.stem)
def test_a_page_runs(page, after_tutorial, tmp_path, monkeypatch):
    keep_searches_small(monkeypatch, shutil.copytree(after_tutorial, tmp_path / "shop"))
    search = autoctr.search
    for name in ("autoctr.search", "autoctr.api.estimator.search"):
        monkeypatch.setattr(name, lambda *data, **options: search(*data, **options | {"budget": 1}))
    monkeypatch.delitem(BLOCKS, "extremes", raising=False)  # Other tests have a block of this name.
    names = {"__name__": "page"}
    try:
        for block in runnable(page):
            if block.language == "python":
                exec(block.text, names)
            else:
                for line in block.text.splitlines():
                    run_line(line)
    finally:
        BLOCKS.pop("extremes", None)
        FEATURES.pop("markup", None)
    assert {summary.state for summary in autoctr.list_searches()} <= {"finished"}
