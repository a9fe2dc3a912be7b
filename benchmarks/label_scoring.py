"""What more labels add to the time of `predict`, with the model's other settings the same."""

from functools import partial

import pandas as pd

from autoctr.api.model import Model
from autoctr.config import Value
from autoctr.dataset.prepared import Prepared
from autoctr.host import torch_threads
from autoctr.rows import sample_of
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import Space
from autoctr.tuning.trials.footprints import milliseconds

_TRAINING_ROWS = 30_000
_TURNS = 3


def scoring_times(one: Prepared, several: Prepared, rows: pd.DataFrame) -> dict[str, list[float]]:
    """The milliseconds for one label and for several, of the default space's first trees and network."""
    trees, network = Space.read("default").start[:2]
    network = network | {"epochs": 1}
    alone = _trained(one, network)
    pairs = {
        name: (alone, _trained(several, network | {"sharing": name})) for name in ("bottom", "mmoe", "ple")
    }
    pairs["trees"] = (_trained(one, trees), _trained(several, trees))
    times = {}
    for name, models in pairs.items():
        calls = [partial(model.predict, rows) for model in models]
        turns = [list(map(milliseconds, calls)) for _ in range(_TURNS)]
        times[name] = list(map(min, *turns))
    return times


def _trained(prepared: Prepared, parameters: dict[str, Value]) -> Model:
    data = prepared.dataset
    learner = TrialSettings.from_parameters(parameters).learner(data, Findings())
    with torch_threads(1):
        run = learner.run_on(sample_of(data.train, _TRAINING_ROWS), data.valid, RunOptions())
        run.finish()
    return Model(ScoringPlan(prepared.encoder, [Part(1, run.predictor, parameters)]))
