"""The distilled net learns the winner's logits (Rocket Launching, Zhou et al., 2018), in little time.

It is weighed by its gap: the weighted variance of its logits about the winner's, on validation rows. That has
none of the labels' noise, and as a share of the baseline's gap it is about the share of the gain lost.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autoctr.config import Value
from autoctr.dataset.prepared import Prepared
from autoctr.host import torch_threads
from autoctr.models.network import NetworkPredictor
from autoctr.models.predictor import Predictor
from autoctr.rows import Dataset, FieldCounts, FieldRows, Rows, sample_of
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.tasks.task import Array, Calibration
from autoctr.training.learners import NetworkLearner
from autoctr.training.metrics import N_VALIDATIONS
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.calibration import added_rows, with_mean_of
from autoctr.tuning.finishing.field_costs import COUNTERS, FieldCosts
from autoctr.tuning.finishing.pruning import Pruned, pruned
from autoctr.tuning.finishing.retrain import learner_of
from autoctr.tuning.finishing.transfer import transfer_rows, weights_of
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings

_MAX_ROWS = 300_000
_ROWS_SEEN = 300_000
_MAX_EPOCHS = 6
_MAX_CROSSES = 4
_GOING_ON_RATE_SHARE = 0.5
_UNKNOWN_RATE = 1e-4
"""The transfer rows have their unseen values already, and the teacher has seen those hidden too."""
_MAX_GAP = 0.07
"""Of the baseline's. It leaves a margin to a tenth, for chance and for rows that are later still."""
_TRIES = ((0.04, 0.5), (0.025, 0.5), (0.01, 1))
"""The gap that leaving out fields may seem to add, which is mostly less than it does, and the net's scale."""
_GAP_PER_LOG_TIME = 0.15
"""What time is worth: a tenth less of it may cost 1.5% of the gain."""
_EXCESS_FACTOR = 10
"""Of the gap beyond the most, in a net's price."""
_JUDGING_ROWS = 20_000
_PRUNING_CELLS = 250_000
_MIN_PRUNING_ROWS = 1000
_WATCHED_ROWS = 200
_PRIOR_ROWS = 5
_TINY = 1e-12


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
        "learning_rate": 0.01,
        "batch_size": min(512, max(32, n_rows // 32)),
        "epochs": min(_MAX_EPOCHS, _ROWS_SEEN / n_rows),
        "l2": 30 / n_rows,
        "weight_decay": 0.1,
    }


class _Tried(NamedTuple):
    part: Part
    gap: float
    cost: float

    @property
    def price(self) -> float:
        return _price(self.gap + _EXCESS_FACTOR * max(0, self.gap - _MAX_GAP), self.cost)


class _Judge:
    """Holds the teacher's logits for some validation rows."""

    def __init__(self, rows: Rows, teacher: ScoringPlan, baseline: Predictor) -> None:
        self.rows = rows
        self.target = teacher.logits(rows)
        self._shares = weights_of(rows, self.target) / len(rows)
        self._unit = 1.0
        self._unit = math.sqrt(self.gap_of(baseline)) + _TINY

    def gap_of(self, model: Predictor) -> float:
        return float(np.square(self.weighed(model.logits(self.rows) - self.target)).sum())

    def weighed(self, logits: Array) -> Array:
        """Flat and centred, so that the sum of their squares is a share of the baseline's gap."""
        logits = logits.reshape(len(self.rows), -1)
        return ((logits - self._shares @ logits) * np.sqrt(self._shares)[:, None]).ravel() / self._unit


class Distiller:
    """`served` has the validation rows that show what will be served, if `prepared` has learned from them."""

    def __init__(
        self,
        prepared: Prepared,
        teacher: ScoringPlan,
        run_options: RunOptions,
        served: Prepared | None = None,
    ) -> None:
        self._prepared = prepared
        self._encoder = prepared.encoder
        self._data = prepared.dataset
        self._served = served or prepared
        self._teacher = teacher
        # Its work is small and bounded, and it ships unopposed: a deadline would leave it untrained.
        self._run_options = replace(
            run_options, deadline=math.inf, runtime=Runtime(device="cpu"), last_validation=N_VALIDATIONS
        )
        with torch_threads(1):  # More threads gain little on steps this small, and stall on a busy machine.
            rows = sample_of(self._data.train, _MAX_ROWS)
            self._rows = transfer_rows(rows, self._encoder, self._served.dataset, teacher)

    def distilled(self, parameters: dict[str, Value], baseline: Predictor) -> Part:
        """The quickest net that stays close to the teacher or, failing that, the closest."""
        with torch_threads(1):
            part = min(self._tries(parameters, baseline), key=lambda tried: tried.price).part
            self._level(part.predictor, self._data.valid)
        return part

    def relearned(self, part: Part) -> Part:
        """A net that was distilled on the `served` rows, gone on to follow this teacher of more rows."""
        learner = learner_of(part, self._data)
        assert isinstance(learner, NetworkLearner)
        learner = _without(learner, learner.spec.unread)
        start = learner.carried_over(part.predictor, self._served.encoder, self._encoder, 0)
        recipe = learner.recipe.replace(learning_rate=_GOING_ON_RATE_SHARE * learner.recipe.learning_rate)
        with torch_threads(1):
            net = self._predictor(learner.replace(recipe=recipe), start)
            self._level(net, added_rows(self._served, self._prepared)[1])
        return replace(part, predictor=net)

    def _level(self, net: Predictor, rows: Rows) -> None:
        """Make it expect what the teacher does. The labels are too noisy for calibration to see the gap."""
        assert isinstance(net, NetworkPredictor)
        rows, bias = sample_of(rows, _JUDGING_ROWS), net.network.bias.data
        targets = rows.outputs.predictions(self._teacher.logits(rows))
        for _ in rows.by_label:  # Moving one step of a funnel moves the later ones too.
            bias += bias.new_tensor(with_mean_of(targets, Calibration(), rows, net.logits(rows)).shift)

    def _tries(self, parameters: dict[str, Value], baseline: Predictor) -> Iterator[_Tried]:
        """Ever larger nets, until one is close enough."""
        judge = _Judge(sample_of(self._data.valid, _JUDGING_ROWS), self._teacher, baseline)
        sketch = self._trained(parameters | {"epochs": float(parameters["epochs"]) / 2})
        path = self._pruned(sketch.predictor, baseline)
        plans = ((_cheapest(path, most), scale) for most, scale in _TRIES)
        for (fields, _, cost), scale in dict.fromkeys(plans):
            sizes = {name: int(scale * int(parameters[name])) for name in ("embedding_size", "mlp.width")}
            part = self._trained(parameters | sizes, fields)
            yield _Tried(part, gap := judge.gap_of(part.predictor), cost)
            if gap <= _MAX_GAP:
                return

    def _pruned(self, net: Predictor, baseline: Predictor) -> list[Pruned]:
        """A field has two terms: what the net makes of it, and what it says of the teacher by itself."""
        n_rows = max(_MIN_PRUNING_ROWS, _PRUNING_CELLS // net.n_fields)
        judge = _Judge(sample_of(self._data.valid, min(n_rows, _JUDGING_ROWS)), self._teacher, baseline)
        rows, intact = judge.rows, net.logits(judge.rows)

        def moved(fields: Sequence[FieldRows]) -> Array:
            return judge.weighed(intact - net.logits(replace(rows, fields=tuple(fields))))

        kept = _always_read(self._data.counts[: net.n_fields])
        hidden = set(net.past.short_lived if net.past else ()) - kept
        terms = {}
        for index, field in enumerate(rows.fields[: net.n_fields]):
            if index not in hidden:
                alone = judge.weighed(self._means_by_id(index)[field.ids])
                others = [*rows.fields[:index], _usual(field), *rows.fields[index + 1 :]]
                terms[index] = np.column_stack([moved(others), alone])
        if net.past:
            terms[COUNTERS] = moved(list(map(_with_mean_past, rows.fields)))[:, None]
        costs = FieldCosts(self._encoder.first(net.n_fields))
        return list(pruned(terms, judge.weighed(judge.target), costs, kept))

    def _means_by_id(self, field: int) -> Array:
        ids, logits = self._rows.fields[field].ids, self._rows.teacher_logits
        assert logits is not None
        logits, n_ids = logits.reshape(len(ids), -1), len(self._data.counts[field].ids) + 1
        sums = np.column_stack([np.bincount(ids, column - column.mean(), n_ids) for column in logits.T])
        return sums / (np.bincount(ids, minlength=n_ids)[:, None] + _PRIOR_ROWS)

    def _trained(self, parameters: dict[str, Value], read: frozenset[int] | None = None) -> Part:
        if read is not None and COUNTERS not in read and self._data.has_past:
            parameters = parameters | {"past": False}
        learner = TrialSettings.from_parameters(parameters).learner(self._data, Findings())
        assert isinstance(learner, NetworkLearner)
        unread = () if read is None else tuple(sorted(set(range(learner.n_fields)) - read))
        return Part(1, self._predictor(_without(learner, unread)), parameters)

    def _predictor(self, learner: NetworkLearner, start: Predictor | None = None) -> Predictor:
        """No labels judge the run, since its end is where it is closest to the teacher."""
        learner = learner.replace(recipe=learner.recipe.replace(unknown_rate=_UNKNOWN_RATE))
        run = learner.run_on(self._rows, sample_of(self._rows, _WATCHED_ROWS), self._run_options, start)
        run.finish()
        return run.predictor


def _without(learner: NetworkLearner, unread: tuple[int, ...]) -> NetworkLearner:
    """These fields keep only the table's row for unseen values."""
    fields = tuple(one.replace(ids=1) if n in unread else one for n, one in enumerate(learner.spec.fields))
    return learner.replace(spec=learner.spec.replace(fields=fields, unread=unread))


def _cheapest(path: Sequence[Pruned], max_added_gap: float) -> Pruned:
    allowed = [step for step in path if step.added_gap <= max_added_gap]
    return min(allowed, key=lambda step: _price(step.added_gap, step.cost))


def _price(gap: float, cost: float) -> float:
    return gap + _GAP_PER_LOG_TIME * math.log(cost)


def _usual(field: FieldRows) -> FieldRows:
    """Its commonest value in all rows."""
    row = np.argmax(field.ids == np.bincount(field.ids).argmax())
    return replace(field[np.full(len(field.ids), row)], past=field.past)


def _with_mean_past(field: FieldRows) -> FieldRows:
    if field.past is None:
        return field
    return replace(field, past=np.full_like(field.past, field.past.mean(axis=0, dtype=float)))


def _always_read(counts: Sequence[FieldCounts]) -> set[int]:
    """A net reads lists, histories and side vectors whether or not it reads their fields."""
    histories = {
        index: field.history_of for index, field in enumerate(counts) if field.history_of is not None
    }
    others = [index for index, field in enumerate(counts) if field.tokens is not None or field.vector_width]
    return {*histories, *histories.values(), *others}
