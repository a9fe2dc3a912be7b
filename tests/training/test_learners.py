"""What every family of models must do. A new `Learner` adds its parameters to `FAMILIES`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from autoctr.models.predictor import Predictor
from autoctr.runtime.plan import Part
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.retrain import learner_of
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from tests.retrieval import event_log, prepare_events
from tests.trained import NET, TREES

SCORERS = [NET | {"epochs": 1}, TREES | {"trees.max_trees": 20}]
FAMILIES = [*SCORERS, {"model": "two_towers", "epochs": 1}]


def learner_for(parameters, data):
    return TrialSettings.from_parameters(parameters).learner(data, Findings())


def finished(learner, data, options):
    run = learner.run_on(data.train, data.valid, options)
    run.finish()
    return run


@pytest.mark.parametrize("parameters", FAMILIES, ids=lambda parameters: parameters["model"])
def test_a_learner_travels_and_is_found_again_from_its_stored_model(parameters, data, tmp_path):
    options = RunOptions()
    if parameters not in SCORERS:
        data = prepare_events(event_log(200), tmp_path, order="step").dataset
        options = RunOptions(metric="recall")
    learner = learner_for(parameters, data)
    assert pickle.loads(pickle.dumps(learner)) == learner
    first = finished(learner, data, options)
    stored = Predictor.from_bytes(first.predictor.to_bytes())
    assert stored.n_fields == learner.n_fields
    assert learner_of(Part(1, stored, parameters), data) == learner

    validation = first.best.validation
    again = finished(
        learner.repeating(stored, validation), data, replace(options, last_validation=validation)
    )
    assert not again.was_cut_short
    assert again.history[-1].scores.loss(options.metric) == pytest.approx(
        first.best.scores.loss(options.metric), abs=0.02
    )


@pytest.mark.parametrize("parameters", SCORERS, ids=lambda parameters: parameters["model"])
def test_a_model_that_is_carried_over_to_its_own_encoder_only_shifts(parameters, prepared, data):
    learner = learner_for(parameters, data)
    trained = finished(learner, data, RunOptions()).predictor
    carried = learner.carried_over(trained, prepared.encoder, prepared.encoder, shift=1)
    assert np.median(carried.logits(data.valid) - trained.logits(data.valid)) == pytest.approx(1, abs=1e-4)
