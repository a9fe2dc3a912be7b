"""Each way in which a search can end, with each kind of label, and the trials that the driver runs."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.tuning.executor import InProcessExecutor, TrialWorkers
from autoctr.tuning.observer import Observer
from autoctr.tuning.workers import EndedTasks
from tests.retrieval import OPTIONS, event_log
from tests.services import IN_PROCESS, ON_RAY
from tests.support import click_log, outcome_log

LABELS = {
    "binary": ["click"],
    "amount": ["spend"],
    "classes": ["shelf"],
    "several": ["click", "bought", "spend", "shelf"],
}
KINDS = [*LABELS, "retrieval"]
LOG = outcome_log(1500)
EVENTS = event_log(200)


def search(kind, parameters, **options):
    options |= {"name": kind, "space": {"parameters": parameters}}
    if kind == "retrieval":
        return autoctr.search(EVENTS, **OPTIONS, **options)
    others = [name for name in LABELS["several"] if name not in LABELS[kind]]
    return autoctr.search(LOG.drop(columns=others), label=LABELS[kind], **options)


def network_for(kind):
    return {"model": "two_towers" if kind == "retrieval" else "dcnv2"}


def assert_gives_a_model(result):
    assert (result.state, autoctr.show(result.name).test) == ("finished", result.test)
    model = autoctr.load(result.name)
    if result.name == "retrieval":
        assert model.recommend(EVENTS, k=3).groupby("user").size().eq(3).sum() == 200
    else:
        predictions = pd.DataFrame(model.predict(LOG))
        assert len(predictions) == len(LOG)
        assert np.isfinite(predictions.select_dtypes("number")).all(axis=None)


@pytest.mark.parametrize("kind", KINDS)
def test_out_of_time_the_baseline_wins(kind):
    result = search(kind, network_for(kind), time="1s")
    assert (result.trials, {member.trial for member in result.winner}) == ((), {None})
    assert_gives_a_model(result)


@pytest.mark.parametrize("kind", LABELS)
def test_trees_alone_give_a_model(kind):
    result = search(kind, {"model": "trees", "trees.learning_rate": 0.3}, budget=1)
    assert [(trial.architecture, trial.state) for trial in result.trials] == [("trees", "complete")]
    assert_gives_a_model(result)


def test_trees_cannot_retrieve():
    with pytest.raises(autoctr.InputError, match="'trees' does not suit the task"):
        search("retrieval", {"model": "trees"})


@pytest.mark.parametrize("kind", KINDS)
def test_if_no_trial_completes_the_search_says_why_and_a_resume_ships_the_baseline(kind):
    with pytest.raises(autoctr.AutoCTRError, match=r"^the only trial failed: training diverged"):
        search(kind, network_for(kind) | {"learning_rate": 1e30}, budget=1)
    result = autoctr.resume(kind)
    assert [trial.state for trial in result.trials] == ["failed"]
    assert {member.trial for member in result.winner} == {None}
    assert_gives_a_model(result)


OPENING_SPACE = {
    "interactions": {"autofis": {"order": 2}},
    "parameters": {
        "model": ["trees", "lr", "autofm"],
        "n_pairs": [0, 2],
        "epochs": 2,
        "learning_rate": {"low": 0.01, "high": 0.05},
    },
    "start": [{"model": "trees"}, {"model": "lr", "n_pairs": 0}, {"model": "autofm", "n_pairs": 2}],
}


class Stages(Observer):
    """Notes the stage in which each trial starts."""

    def __init__(self):
        super().__init__()
        self.of_trials = {}

    def stage(self, text):
        self.latest = text

    def trials(self, trials):
        self.of_trials.setdefault(trials[-1].number, self.latest)


class SlowTasks(EndedTasks):
    def leave_core_idle(self):
        return True


class SlowWorkers(TrialWorkers):
    @contextmanager
    def submit(self, *arguments, **options):
        with super().submit(*arguments, **options) as tasks:
            yield SlowTasks(tasks.results())


class WithIdleCore(InProcessExecutor):
    @contextmanager
    def start(self, *arguments):
        with super().start(*arguments) as workers:
            yield SlowWorkers(workers.trainer)


def opening_search(services, name, **options):
    """Each trial's parameters and scores, and the stage in which it started."""
    with services.in_use():
        options |= {"name": name, "space": OPENING_SPACE, "budget": 4, "_observer": (stages := Stages())}
        result = autoctr.search(click_log(1500), **options)
    return [(trial.params, trial.scores) for trial in result.trials], list(stages.of_trials.values())


def test_trials_that_need_no_interaction_run_while_autofis_does_and_come_out_the_same():
    in_turn, stages = opening_search(IN_PROCESS, "in-turn")
    assert stages == ["Training a first model", *["Running trials"] * 3]
    overlapping, stages = opening_search(replace(IN_PROCESS, executor_at=lambda _: WithIdleCore()), "overlap")
    assert stages == [
        "Training a first model",
        "Searching pairs and triples (AutoFIS)",
        *["Running trials"] * 2,
    ]
    assert overlapping == in_turn


@pytest.mark.slow
def test_ray_gives_the_trials_that_this_process_does(module_ray):
    on_ray = opening_search(ON_RAY, "on-ray", trainer={"device": "cpu", "max_concurrent": 1})
    assert on_ray == opening_search(IN_PROCESS, "in-process")


@pytest.mark.slow
def test_the_driver_runs_a_trial_on_the_core_that_autofis_leaves_idle(module_ray):
    from autoctr.cluster.session import usable_cpus

    if usable_cpus() < 2:
        pytest.skip("there is only one core")
    _, stages = opening_search(ON_RAY, "overlap", trainer="cpu")
    assert stages[:3] == ["Training a first model", "Searching pairs and triples (AutoFIS)", "Running trials"]
