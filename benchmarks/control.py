"""A DeepFM on ids alone, with the recipe of BARS's entry for Frappe_x1."""

import time

from autoctr.training.metrics import scores
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from benchmarks.tables import known
from benchmarks.time_to_quality import Curve

CONTROL = {
    "model": "deepfm",
    "rates": False,
    "counts": False,
    "min_count": 1,
    "embedding_size": 10,
    "mlp.width": 400,
    "mlp.depth": 3,
    "mlp.dropout": 0.2,
    "mlp.norm": "batch",
    "learning_rate": 0.001,
    "batch_size": 4096,
    "l2": 0.05,
    "epochs": 30,
}


def deepfm(table: str, seconds: float) -> Curve:
    """However long it takes. As on the leaderboard, the validation rows only say when to stop."""
    started = time.time()
    prepared = known(table)
    data = prepared.dataset
    learner = TrialSettings.from_parameters(CONTROL).learner(data, Findings())
    run = learner.run_on(data.train, data.valid, RunOptions())
    run.finish()
    test = scores(prepared.test, run.predictor.logits(prepared.test))
    return [{"seconds": time.time() - started, "test": dict(test)}]
