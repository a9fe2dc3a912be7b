from itertools import product

import pytest

from autoctr.storage import Store
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import BaselineGrid, tune_baseline
from autoctr.tuning.workers import Workers


def test_the_descent_ends_near_the_best_of_the_whole_grid_with_fewer_fits(data, tmp_path):
    class Counting(Workers):
        n_fits = 0

        def map(self, task, shared, items, **options):
            self.n_fits += len(items)
            return super().map(task, shared, items, **options)

    def loss_of(grid, workers):
        return tune_baseline(data, data, workers, Store(tmp_path), RunOptions(), grid).valid.logloss

    grid = BaselineGrid(n_steps=50)
    settings = list(product(grid.penalties, grid.rates))
    best = min(
        loss_of(grid.replace(penalties=[penalty], rates=[rate]), Workers()) for penalty, rate in settings
    )
    workers = Counting()
    assert loss_of(grid, workers) == pytest.approx(best, abs=5e-4)
    assert workers.n_fits <= len(settings) / 2
