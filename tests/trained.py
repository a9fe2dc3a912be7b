"""Stores a model as a search would, in this process and in a second."""

from autoctr.monitoring.lineage import lineage_of
from autoctr.monitoring.stability import expected_shares
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.calibration import calibration_for
from autoctr.tuning.model_writer import save_models
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from tests.support import prepare_data

TREES = {"model": "trees"}
NET = {"model": "mlp", "mlp.width": 16, "learning_rate": 0.02, "epochs": 3}


def stored_model(frame, folder, parameters=TREES, metric="logloss", **options):
    prepared = prepare_data(frame, folder.parent, **options)
    data = prepared.dataset
    learner = TrialSettings.from_parameters(parameters).learner(data, Findings())
    run = learner.run_on(data.train, data.valid, RunOptions())
    run.finish()
    calibration = calibration_for(data.valid, run.predictor.logits(data.valid))
    parts = [
        Part(
            prepared.encoder.outputs.per_logit([1.0] * len(prepared.encoder.outputs)),
            run.predictor,
            parameters,
        )
    ]
    model = ScoringPlan(prepared.encoder, parts, calibration, expected_shares(prepared.encoder, data.valid))
    model.lineage = lineage_of(prepared, metric)
    save_models(folder, {"winner": model}, prepared.examples)
    return folder
