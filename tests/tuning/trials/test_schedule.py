import math
from collections import Counter
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest
import yaml

from autoctr.training.metrics import N_VALIDATIONS, Progress, Scores
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import TrialSummary
from autoctr.tuning.record.trials import TrialFiles
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.schedule import Schedule, rungs_of
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.trials.study import Study
from autoctr.tuning.trials.trial import run_trial
from tests.support import QUICK_SPACE, manifest_for

N_ROWS = 32_000_000
SPACE = yaml.safe_load(QUICK_SPACE + "  batch_size: 40\n") | {
    "growth": {"batch_size": {"power": 0.5, "limit": 64}}
}


def ended(number, losses, n_rows=250_000, parent=None, model="mlp", state="complete", seconds=10):
    """Its loss falls evenly between these two."""
    curve = [
        Progress(
            validation=n + 1,
            rows_seen=1,
            seconds=seconds,
            train_logloss=0,
            scores=Scores(auc=0.5, logloss=loss),
        )
        for n, loss in enumerate(np.linspace(*losses, N_VALIDATIONS))
    ]
    return TrialSummary(
        number=number,
        state=state,
        params={"model": model},
        metrics=curve[-1].scores.by_metric,
        curve=curve,
        reason=None,
        started_at=0,
        finished_at=1,
        sample_rows=None if n_rows == N_ROWS else n_rows,
        promoted_from=parent,
    )


def schedule_of(budget):
    return Schedule(N_ROWS, budget, "logloss", lambda trial, n_rows: n_rows)


def played(schedule, trials, budget):
    while len(trials) < budget:
        step = schedule.next_step(trials, math.inf)
        loss = 1 / math.log(step.n_rows) + 1e-5 * len(trials)
        trials.append(ended(len(trials), (loss, loss), step.n_rows, step.parent and step.parent.number))
    return trials


@pytest.fixture
def clock(monkeypatch):
    clock = Mock(**{"time.return_value": 0})
    monkeypatch.setattr("autoctr.tuning.trials.schedule.time", clock)
    monkeypatch.setattr("autoctr.tuning.trials.study.time", clock)
    return clock.time


@pytest.mark.parametrize("budget", [1, 2, 5, 12, 50, 200])
def test_more_rows_never_plan_less_work_nor_more_than_in_proportion(budget):
    epochs = Space.read("default").growth["epochs"]

    def work(n_rows):
        rungs = rungs_of(n_rows, budget)
        assert sum(rung.n_trials for rung in rungs) == budget
        assert sum(rung.time_share for rung in rungs) == pytest.approx(1)
        assert (rungs[-1].n_rows, min(rungs[-1].n_trials, 1)) == (n_rows, 1)
        return sum(n_trials * rows * epochs.applied(8.0, rows / 250_000) for rows, n_trials, _ in rungs)

    for few, more in pairwise(np.geomspace(1e4, 1e8, 100).astype(int).tolist()):
        assert work(few) <= work(more) <= 1.01 * work(few) * more / few


def test_each_rung_gets_its_trials_from_the_best_below_and_a_higher_budget_adds_to_all():
    trials = played(schedule_of(50), [], 50)
    assert Counter(trial.sample_rows for trial in trials) == {
        250_000: 30,
        2_000_000: 10,
        8_000_000: 6,
        None: 4,
    }
    assert [trial.promoted_from for trial in trials[30:]] == [*range(10), *range(30, 36), *range(40, 44)]
    trials = played(schedule_of(100), trials, 100)
    assert Counter(trial.sample_rows for trial in trials) == {
        250_000: 60,
        2_000_000: 20,
        8_000_000: 12,
        None: 8,
    }
    assert max(Counter(trial.promoted_from for trial in trials if trial.promoted_from).values()) == 1


def test_any_extension_ends_with_a_trial_on_all_rows():
    for earlier in (played(schedule_of(50), [], 50), [ended(n, (0.4, 0.4), N_ROWS) for n in range(50)]):
        assert played(schedule_of(52), earlier, 52)[-1].sample_rows is None


def test_a_slow_starter_that_is_still_improving_goes_before_a_trial_that_has_levelled_off():
    trials = [ended(0, (0.400, 0.400)), ended(1, (0.450, 0.401))]
    assert schedule_of(3).waiting(trials) == trials[::-1]
    trials += [ended(2, (0.39, 0.39), 2_000_000, 0), ended(3, (0.39, 0.39), 2_000_000, 1)]
    assert schedule_of(5).waiting(trials) == [trials[3], trials[2]]


def test_among_the_best_an_architecture_that_the_rung_lacks_goes_first():
    models = ["mlp", "mlp", "dcnv2", *["mlp"] * 26, "lr"]
    trials = [ended(n, (0.4 + n / 1000,) * 2, model=model) for n, model in enumerate(models)]
    trials.append(ended(30, (0.3, 0.3), 2_000_000, parent=0))
    assert schedule_of(50).next_step(trials, math.inf).parent.number == 2
    trials[1] = ended(1, (0.39, 0.39))
    assert schedule_of(50).next_step(trials, math.inf).parent.number == 1


def test_a_promotion_waits_for_most_of_the_rung_below():
    for n_running, waits in ((30, True), (8, True), (7, False)):
        trials = [ended(n, (0.4, 0.4), state="running" if n < n_running else "complete") for n in range(30)]
        assert (schedule_of(50).next_step(trials, math.inf) is None) == waits


def test_the_clock_ends_a_rung_and_a_trial_is_sized_for_the_time_that_is_left(clock):
    schedule, trials = schedule_of(None), [ended(0, (0.4, 0.4), seconds=1)]
    steps = []
    for clock.return_value in (100, 250, 400, 500, 990):
        steps.append(schedule.next_step(trials, deadline=1000))
    assert [step.n_rows for step in steps[:4]] == [250_000, 2_000_000, 8_000_000, N_ROWS]
    assert 20 * 250_000 < steps[4].n_rows <= 30 * 250_000
    assert 100 < steps[0].deadline < steps[1].deadline < steps[2].deadline < steps[3].deadline == 1000


@pytest.fixture
def study_of(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr("autoctr.tuning.sizing.FIRST_RUNG_ROWS", 800)

    def study(budget, deadline=math.inf, **changes):
        manifest = manifest_for(prepared, SPACE, budget).replace(**changes)
        return Study(Record(tmp_path), SearchSetup.of(manifest, prepared, Findings()), deadline)

    return study


def run_next(study):
    plan = study.next_plan()
    for event in run_trial(plan, study.setup.data, study.files, RunOptions()):
        study.on_trial_event(plan.number, event)
    return study.trials[-1]


def test_a_promoted_trial_grows_and_goes_on_from_its_parents_weights(study_of):
    study = study_of(budget=3)
    *first, promoted = (run_next(study) for _ in range(3))
    parent = first[promoted.promoted_from]
    assert [trial.curve[-1].rows_seen for trial in study.trials] == [3 * 800] * 2 + [3 * 3200]
    assert promoted.params == parent.params | {"batch_size": 64}
    study.files.delete(str(parent.number))
    anew, *_ = run_trial(study.setup.plan_of(promoted), study.setup.data, study.files / "..", RunOptions())
    assert promoted.curve[0].train_logloss < anew.train_logloss - 0.01


def test_a_running_trials_parent_keeps_its_weights(study_of, monkeypatch):
    monkeypatch.setattr("autoctr.tuning.trials.upkeep.contenders", lambda trials, metric: [])
    study = study_of(budget=2)
    run_next(study)
    assert study.next_plan().parent == 0
    resumed = study_of(budget=2)
    TrialFiles(resumed.files, 0).check()
    assert run_next(resumed).state == "complete"
    assert not resumed.files.names()


def test_a_budget_of_one_takes_all_rows(study_of):
    trial = run_next(study_of(budget=1))
    assert (trial.sample_rows, trial.params["batch_size"]) == (None, 64)


def test_without_a_budget_of_the_users_trials_go_on_until_the_time_is_up(study_of, clock):
    deadline = 2e9
    run_next(study_of(budget=1))
    assert not study_of(1, deadline).has_work
    assert not study_of(1, is_budget_open=True).has_work
    assert study_of(1, deadline, is_budget_open=True).has_work
    clock.return_value = deadline
    assert not study_of(1, deadline, is_budget_open=True).has_work
