import math

import pytest

from autoctr.dataset.costs import Cost
from autoctr.training.run import RunOptions
from autoctr.tuning.forecast import forecast
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.sizing import table_bytes
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.workers import Workers
from tests.support import manifest_for

SPACE = Space.read("default").model_dump(mode="json", exclude_defaults=True)


@pytest.fixture
def forecast_for(prepared, monkeypatch):
    monkeypatch.setattr("autoctr.tuning.sizing.FIRST_RUNG_ROWS", 400)

    def found(budget=50, n_trainers=1, deadline=math.inf):
        workers = Workers()
        workers.n_trainers = n_trainers
        setup = SearchSetup.of(manifest_for(prepared, SPACE, budget), prepared, Findings())
        return forecast(setup, (), workers, RunOptions(deadline=deadline))

    return found


def test_the_time_follows_the_budget_and_the_workers(forecast_for, monkeypatch):
    monkeypatch.setattr("autoctr.tuning.forecast._seconds_per_row", lambda data, task: 1.0)
    alone, two = forecast_for(), forecast_for(n_trainers=2)
    assert two.seconds == pytest.approx(alone.seconds / 2, rel=0.01)
    assert forecast_for(budget=100).seconds == pytest.approx(2 * alone.seconds, rel=0.05)
    assert two.memory_bytes > alone.memory_bytes


def test_a_rehearsal_gives_a_time_unless_a_limit_does(forecast_for):
    assert 0 < forecast_for().seconds < forecast_for(deadline=2e9).seconds == math.inf


@pytest.mark.parametrize("peak", ["memory_bytes", "disk_bytes"])
def test_stages_that_follow_each_other_count_by_the_larger(forecast_for, monkeypatch, peak):
    def with_extension(n_bytes):
        monkeypatch.setattr("autoctr.tuning.forecast.extension_cost", lambda *_: Cost(0, n_bytes, n_bytes))
        return getattr(forecast_for(deadline=2e9), peak)

    assert with_extension(100) == with_extension(0)
    assert with_extension(2e12) - with_extension(1e12) == pytest.approx(1e12)


def test_a_space_that_keeps_rare_values_at_any_size_needs_more_memory(prepared, monkeypatch):
    monkeypatch.setattr("autoctr.tuning.sizing.FIRST_RUNG_ROWS", 1)
    growing, fixed = (
        SearchSetup.of(manifest_for(prepared, space, 50), prepared, Findings())
        for space in (SPACE, {"parameters": {"model": "fm", "min_count": 1}})
    )
    assert growing.table_bytes == table_bytes(prepared.dataset)
    assert fixed.table_bytes == table_bytes(prepared.dataset, min_count=1) > growing.table_bytes
