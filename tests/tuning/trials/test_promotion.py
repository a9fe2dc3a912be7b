from unittest.mock import Mock

import pytest
import yaml

from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import ranked
from autoctr.tuning.trials.promotion import Promotion, estimate
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import run_trial
from tests.support import QUICK_SPACE, manifest_for

SPACE = yaml.safe_load(QUICK_SPACE + "  batch_size: 40\n")


@pytest.fixture
def search(prepared, tmp_path, monkeypatch):
    """On data that counts as large."""
    monkeypatch.setattr("autoctr.tuning.trials.promotion.MAX_SMALL_ROWS", 2000)
    monkeypatch.setattr("autoctr.tuning.trials.promotion.SAMPLE_ROWS", 800)

    def searched(budget):
        record = Record(tmp_path)
        study = Study(record, SearchSetup.of(manifest_for(prepared, SPACE, budget), prepared, Findings()))
        while plan := study.next_plan():
            for event in run_trial(plan, prepared.dataset, record.trials, RunOptions()):
                study.on_trial_event(plan.number, event)
        return study.trials

    return searched


def test_the_best_trial_on_a_sample_runs_again_on_all_rows_within_the_budget(search):
    *samples, promoted = search(budget=4)
    best = ranked(samples, "logloss")[0]
    assert [trial.curve[-1].rows_seen for trial in (*samples, promoted)] == [3 * 800] * 3 + [3 * 3200]
    assert (promoted.promoted_from, promoted.params) == (best.number, best.params)
    assert search(budget=6)[-1].promoted_from not in (None, best.number)


def test_a_budget_of_one_takes_all_rows(search):
    assert search(budget=1)[0].sample_rows is None


def test_a_near_deadline_promotes_early_and_once(search, monkeypatch):
    samples = [trial.replace(curve=(trial.curve[-1].replace(seconds=10),)) for trial in search(budget=3)[:2]]
    monkeypatch.setattr("autoctr.tuning.trials.promotion.time", clock := Mock(**{"time.return_value": 0}))
    promotion, taken = Promotion(3200, 50, "logloss", deadline=1000, concurrency=1), []
    for clock.time.return_value in (900, 995, 950, 950):
        taken.append(promotion.take_due(samples))
    assert taken == [None, None, ranked(samples, "logloss")[0], None]


def test_the_estimate_falls_with_more_workers(search, prepared):
    alone, together = estimate(prepared, 50, concurrency=1), estimate(prepared, 50, concurrency=3)
    assert (together.seconds, together.n_promoted) == (pytest.approx(alone.seconds / 3), 3)
