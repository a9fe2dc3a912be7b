"""What the tests' searches run on. `conftest.py` puts `IN_PROCESS` in use for all of them."""

from contextlib import nullcontext
from dataclasses import replace

import autoctr
from autoctr.api.services import Services, Tracking
from autoctr.tuning.baseline import BaselineGrid
from autoctr.tuning.executor import InProcessExecutor


class NoTracking(Tracking):
    def of_search(self, record, manifest, observer):
        return nullcontext(self)

    def show_search(self, summary, findings):
        pass

    def show_trials(self, trials):
        pass

    def log_refit(self, refit, observer):
        pass


QUICK_GRID = BaselineGrid(penalties=(10,), rates=(0.1,), n_steps=150)
"""The whole grid would take most of a small search. The tutorial and the demo run it."""
IN_PROCESS = Services(lambda address: InProcessExecutor(), NoTracking(), QUICK_GRID)
WITH_MLFLOW = replace(IN_PROCESS, tracking=Tracking())
ON_RAY = Services(tracking=NoTracking(), baseline_grid=QUICK_GRID)


def fill_in_mlflow(name):
    """Give MLflow the runs of a search that ran without it."""
    with WITH_MLFLOW.in_use():
        autoctr.resume(name)
