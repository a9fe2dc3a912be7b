"""An interaction stage that a time limit cut short, and the trials that come before and after it."""

import time

import pytest

from autoctr.training.metrics import Progress, Scores
from autoctr.training.run import RunOptions
from autoctr.tuning.interactions.stage import finding_interactions
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.findings import AutoFisFindings, CrossFindings, FoundTuple, Saving
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Baseline, Footprint
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import Completed
from autoctr.tuning.workers import Workers
from tests.support import manifest_for

SPACE = {
    "interactions": {"autofis": {"order": 2}, "crosses": {"max_crosses": 2, "evaluations": 40}},
    "parameters": {"model": "autofm", "n_pairs": [0, 8], "n_crosses": [0, 1, 2], "l2": [0, 0.1]},
    "start": [{"n_pairs": 8, "n_crosses": 2}],
}
SCORES = Scores(auc=0.7, logloss=0.6)
BASELINE = Baseline(l2=0.001, learning_rate=0.1, valid=SCORES)
USER_AND_AD = (0, 1)


def search_interactions(record, data, seconds, deadline=float("inf")):
    """Returns the stages that were announced."""
    announced = []
    observer = Observer()
    observer.stage = announced.append
    settings = Space.model_validate(SPACE).interactions
    options = RunOptions(deadline=deadline)
    with finding_interactions(settings, data, BASELINE, record, Workers(), options, observer, seconds):
        pass
    return announced


def run_trials(record, prepared, budget):
    """Returns the plan of every trial, earlier ones included."""
    findings = record.findings()
    crossed = prepared.with_crosses(findings.crosses.offered)
    setup = SearchSetup.of(manifest_for(prepared, SPACE, budget), crossed, findings)
    study = Study(record, setup)
    footprint = Footprint(latency_ms=1, size_mb=1)
    while plan := study.next_plan():
        progress = Progress(validation=1, rows_seen=1, seconds=1, train_logloss=1, scores=SCORES)
        study.on_trial_event(plan.number, progress)
        study.on_trial_event(
            plan.number, Completed(n_pairs=0, n_triples=0, was_cut_short=False, footprint=footprint)
        )
    return [setup.plan_of(trial) for trial in study.trials]


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path)


def test_a_hurried_stage_is_not_repeated_with_about_the_same_time(record, data):
    assert search_interactions(record, data, seconds=10, deadline=time.time())
    assert record.read(AutoFisFindings).was_cut_short
    assert record.read(CrossFindings).seconds_allowed == 10
    assert search_interactions(record, data, seconds=12) == []


def test_with_time_to_spare_it_is_completed_and_earlier_trials_keep_their_meaning(record, prepared):
    poor = [FoundTuple(fields=(2, 3), saving=Saving(loss_saved=0, standard_error=1))]
    record.save(AutoFisFindings(tuples=poor, was_cut_short=True, seconds_allowed=10))
    record.save(CrossFindings(crosses=poor, was_cut_short=True, seconds_allowed=10))
    before = run_trials(record, prepared, budget=10)

    search_interactions(record, prepared.dataset, seconds=3600)
    findings = record.findings()
    assert findings.tuples(2)[:2] == findings.crosses.offered[:2] == [(2, 3), USER_AND_AD]
    assert search_interactions(record, prepared.dataset, seconds=float("inf")) == []

    after = run_trials(record, prepared, budget=24)
    assert after[:10] == before
    assert any(USER_AND_AD in plan.learner.spec.pairs for plan in after[10:])
