"""The distilled net learns the winner's logits (Rocket Launching, Zhou et al., 2018), in little time.

Its fields and size are weighed by its gap: the variance of its logits about the winner's, on validation
rows. That has none of the labels' noise, and as a share of the baseline's gap it is about the gain lost.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from autoctr.config import Value
from autoctr.features.encoder import Encoder
from autoctr.host import torch_threads
from autoctr.models.network import NetworkPredictor
from autoctr.models.predictor import Predictor
from autoctr.rows import Dataset, Rows, sample_of
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.tasks.task import Array
from autoctr.training.learners import Learner, NetworkLearner
from autoctr.training.metrics import N_VALIDATIONS
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.retrain import learner_of
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.sizing import is_large
from autoctr.tuning.space.settings import TrialSettings

_MAX_ROWS = 300_000
_ROWS_SEEN = 300_000
_MAX_EPOCHS = 6
_MAX_CROSSES = 4
_GOING_ON_RATE_SHARE = 0.5
_SMALL_GAP = 0.02
"""With less than this share of the baseline's gap, a net of half the size is tried."""
_GAP_FOR_ALL_TIME = 0.05
"""What time is worth: a field that takes a fifth of it must close a hundredth of the baseline's gap."""
_TIME_OF_BUILT_FIELD = 5
"""In the compiled graph, beside 1 for a field that is only looked up."""
_SHUFFLED_ROWS = 2000
_WATCHED_ROWS = 200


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
        "embedding_size": 16 if data.has_history else 8,
        "history.encoder": "recent",
        "min_count": 3 * len(data.train) // n_rows,
        "n_crosses": min(max(int(given.get("n_crosses", 0)) for given in (best, *members)), _MAX_CROSSES),
        "signal_scale": 0.3,
        "mlp.width": 32,
        "mlp.depth": 1,
        "mlp.norm": "batch",  # The graph folds it into the layer.
        "learning_rate": 0.03,
        "batch_size": min(1024, max(32, n_rows // 32)),
        "epochs": min(_MAX_EPOCHS, _ROWS_SEEN / n_rows),
        "l2": 0 if is_large(data) else 30 / n_rows,
        "weight_decay": 0.1,
    }


class Distiller:
    def __init__(self, data: Dataset, teacher: ScoringPlan, run_options: RunOptions) -> None:
        self._data = data
        self._teacher = teacher
        # Its work is small and bounded, and it ships unopposed: a deadline would leave it untrained.
        self._run_options = replace(run_options, deadline=math.inf, runtime=Runtime(device="cpu"))
        rows = sample_of(data.train, _MAX_ROWS)
        with torch_threads(1):  # More threads gain little on steps this small, and stall on a busy machine.
            self._rows = replace(rows, teacher_logits=teacher.logits(rows).astype("float32"))

    def distilled(self, parameters: dict[str, Value], baseline: Predictor) -> Part:
        """A net with the size and the fields that are worth their time."""
        rows = sample_of(self._data.valid, _SHUFFLED_ROWS)
        with torch_threads(1):
            target = self._teacher.logits(rows)

            def gap_of(model: Predictor) -> float:
                return _gap(model.logits(rows), target)

            whole_gap = gap_of(baseline)
            spare = _GAP_FOR_ALL_TIME * whole_gap
            part = self._trained(parameters)
            if gap_of(part.predictor) < _SMALL_GAP * whole_gap:
                halves = {name: int(parameters[name]) // 2 for name in ("embedding_size", "mlp.width")}
                smaller = self._trained(parameters | halves)
                part = smaller if gap_of(smaller.predictor) < spare else part
            leaner = self._gone_on(part, part.predictor, idle_fields(part.predictor, self._data, rows, spare))
            return leaner if gap_of(leaner.predictor) <= gap_of(part.predictor) + spare else part

    def relearned(self, part: Part, old: Encoder, new: Encoder) -> Part:
        """A net that was distilled with the `old` encoder, gone on to follow this teacher of more rows."""
        learner = learner_of(part, self._data)
        start = learner.carried_over(part.predictor, old, new, 0)
        with torch_threads(1):
            return self._gone_on(part, start, _unread(start))

    def _trained(self, parameters: dict[str, Value]) -> Part:
        learner = TrialSettings.from_parameters(parameters).learner(self._data, Findings())
        return Part(1, self._predictor(learner, ()), parameters)

    def _gone_on(self, part: Part, start: Predictor, unread: Sequence[int]) -> Part:
        learner = learner_of(part, self._data)
        assert isinstance(learner, NetworkLearner)
        recipe = learner.recipe
        rate = _GOING_ON_RATE_SHARE * recipe.learning_rate
        learner = learner.replace(recipe=recipe.replace(learning_rate=rate, epochs=recipe.epochs / 2))
        return replace(part, predictor=self._predictor(learner, unread, start))

    def _predictor(
        self, learner: Learner, unread: Sequence[int], start: Predictor | None = None
    ) -> Predictor:
        """No labels judge the run, since its end is where it is closest to the teacher."""
        assert isinstance(learner, NetworkLearner)
        learner = learner.replace(spec=learner.spec.replace(unread=tuple(unread)))
        options = replace(self._run_options, last_validation=N_VALIDATIONS)
        run = learner.run_on(self._rows, sample_of(self._rows, _WATCHED_ROWS), options, start)
        run.finish()
        return run.predictor


def idle_fields(model: Predictor, data: Dataset, rows: Rows, worth_of_all: float) -> list[int]:
    """The fields that move its logits by less than their share of the time is worth.

    Lists, histories and side vectors are read whether or not their field is.
    """
    counts = data.counts[: model.n_fields]
    times = np.array([_TIME_OF_BUILT_FIELD if field.is_built else 1 for field in counts])
    held = {field.history_of for field in counts}
    order = np.random.default_rng(0).permutation(len(rows))
    intact = model.logits(rows)
    idle = []
    for index, field in enumerate(counts):
        if field.tokens is None and field.history_of is None and not field.vector_width and index not in held:
            fields = list(rows.fields)
            fields[index] = replace(fields[index][order], past=fields[index].past)
            # Another row's value is twice as far off as the mean.
            gap = _gap(model.logits(replace(rows, fields=tuple(fields))), intact) / 2
            if gap < worth_of_all * times[index] / times.sum():
                idle.append(index)
    return idle if len(idle) < len(counts) else []


def _gap(logits: Array, target: Array) -> float:
    return float(np.var(logits - target, axis=0).sum())


def _unread(net: Predictor) -> tuple[int, ...]:
    assert isinstance(net, NetworkPredictor)
    return net.network.spec.unread
