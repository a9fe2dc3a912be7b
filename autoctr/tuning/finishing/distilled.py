"""The distilled net learns from the labels and the winner's logits (Rocket Launching, Zhou et al., 2018)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from autoctr.config import Value
from autoctr.host import torch_threads
from autoctr.models.predictor import Predictor
from autoctr.rows import Dataset, sample_of
from autoctr.runtime.plan import ScoringPlan
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.sizing import is_large
from autoctr.tuning.space.settings import TrialSettings

_MAX_ROWS = 300_000
_ROWS_SEEN = 400_000
_MAX_CROSSES = 4


def distilled_parameters(
    data: Dataset, best: Mapping[str, Value], members: Sequence[Mapping[str, Value]]
) -> dict[str, Value]:
    """One small layer, on the inputs that served the best model.

    It gets the crosses of the winner's members too, being too small to learn them as a larger net may have.
    """
    n_rows = min(len(data.train), _MAX_ROWS)
    inputs = {
        name: best[name]
        for name in ("rates", "counts", "past", "side_vectors", "history.length", "history.contrast", "esmm")
        if name in best
    }
    return inputs | {
        "model": "wide_deep",
        "embedding_size": 16 if data.has_history else 4,
        "history.encoder": "recent",
        "min_count": 5 * len(data.train) // n_rows,
        "n_crosses": min(max(int(given.get("n_crosses", 0)) for given in (best, *members)), _MAX_CROSSES),
        "mlp.width": 32,
        "mlp.depth": 1,
        "learning_rate": 0.01,
        "batch_size": min(1024, max(32, n_rows // 32)),
        "epochs": min(8, _ROWS_SEEN / n_rows),
        "l2": 0 if is_large(data) else 3 / n_rows,
    }


def train_distilled(
    data: Dataset, parameters: Mapping[str, Value], teacher: ScoringPlan | None, run_options: RunOptions
) -> Predictor:
    settings = TrialSettings.from_parameters(parameters)
    rows = sample_of(data.train, _MAX_ROWS)
    # Its work is small and bounded, and it ships unopposed: a deadline would leave it untrained.
    run_options = replace(run_options, deadline=math.inf)
    with torch_threads(1):  # More threads gain little on steps this small, and stall on a busy machine.
        if teacher:
            rows = replace(rows, teacher_logits=teacher.logits(rows).astype("float32"))
        run = settings.learner(data, Findings()).run_on(rows, data.valid, run_options)
        run.finish()
    return run.predictor
