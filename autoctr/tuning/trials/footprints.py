"""What a model costs where it is served: the time to score a batch, and its size."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from autoctr.dataset.prepared import N_EXAMPLES, Prepared
from autoctr.dispatcher import Dispatcher
from autoctr.engine.scorer import Scorer
from autoctr.errors import InputError
from autoctr.host import torch_threads
from autoctr.models.predictor import Predictor
from autoctr.rows import Rows
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.training.learners import Learner, NetworkLearner
from autoctr.training.recipe import Recipe
from autoctr.tuning.graph_files import GraphFiles
from autoctr.tuning.record.manifest import Limits
from autoctr.tuning.record.summary import Footprint
from autoctr.tuning.sizing import baseline_network

_N_TIMINGS = 7
_N_TURNS = 3
_MOST_GAIN_OF_COMPILING = 10
_MARGIN = 1.1


def milliseconds(work: Callable[[], object]) -> float:
    """The least CPU time of a few runs on one thread, which other work on the machine hardly changes."""
    times = []
    with torch_threads(1):
        for _ in range(_N_TIMINGS):
            started = time.thread_time()
            work()
            times.append(time.thread_time() - started)
    return 1000 * min(times)


def own_footprint(predictor: Predictor, rows: Rows) -> Footprint:
    """Without compiling, which would cost each trial more than its time is worth knowing exactly."""
    batch = rows[:N_EXAMPLES]
    latency = milliseconds(lambda: predictor.logits(batch))
    return Footprint(latency_ms=latency, size_mb=predictor.n_bytes / 1e6)


class Footprints:
    """Measures models as `predict` runs them, adds up those of members, and holds them to the limits."""

    def __init__(self, prepared: Prepared, limits: Limits) -> None:
        self._prepared = prepared
        self._limits = limits
        self.has_limits = limits != Limits()

    def of_models(self, models: Sequence[ScoringPlan], graphs: GraphFiles | None = None) -> list[Footprint]:
        """They take turns, since a machine's speed drifts."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of drift and age, in rows that are only examples.
            scorers = graphs.scorers(models) if graphs else [None] * len(models)
            calls = list(map(self._call_of, models, scorers))
            turns = [list(map(milliseconds, calls)) for _ in range(_N_TURNS)]
        return [
            Footprint(latency_ms=round(min(times), 3), size_mb=round(model.n_bytes / 1e6, 3))
            for model, *times in zip(models, *turns, strict=True)
        ]

    def of_member(self, predictor: Predictor) -> Footprint:
        """What it adds to a model. It is compiled if a limit on latency may turn on that."""
        own = own_footprint(predictor, self._prepared.rows)
        limit = self._limits.max_latency
        if limit is None or self._reading_ms + own.latency_ms / _MOST_GAIN_OF_COMPILING > limit:
            return own
        return own.replace(latency_ms=max(0, self._milliseconds_with(predictor) - self._reading_ms))

    def with_encoder(self, predictors: Sequence[Footprint], n_fields: int) -> Footprint:
        n_bytes = self._prepared.encoder.first(n_fields).n_bytes
        return Footprint(
            latency_ms=round(self._reading_ms + sum(part.latency_ms for part in predictors), 3),
            size_mb=round(n_bytes / 1e6 + sum(part.size_mb for part in predictors), 3),
        )

    def of_learner(self, learner: Learner) -> Footprint:
        """The footprint of a model that is yet to be trained, as far as it can be known."""
        parts = []
        if stand_in := learner.stand_in():
            missing = Footprint(latency_ms=0, size_mb=stand_in.n_missing_bytes / 1e6)
            parts = [self.of_member(stand_in.predictor), missing]
        return self.with_encoder(parts, learner.n_fields)

    def allows(self, footprint: Footprint) -> bool:
        pairs = ((footprint.latency_ms, self._limits.max_latency), (footprint.size_mb, self._limits.max_size))
        return all(limit is None or value <= limit for value, limit in pairs)

    def surely_allows(self, footprint: Footprint) -> bool:
        """A trained model must still be within the limits when it is timed again."""
        return self.allows(footprint.replace(latency_ms=_MARGIN * footprint.latency_ms))

    def describe_miss(self, seen: Sequence[Footprint]) -> str:
        limits = " and ".join(
            f"--{name.replace('_', '-')} {limit:g}" for name, limit in self._limits if limit
        )
        return (
            f"no model is within {limits}: the fastest takes {min(f.latency_ms for f in seen):.2g} ms for "
            f"{N_EXAMPLES} rows, and the smallest has {min(f.size_mb for f in seen):.2g} MB; "
            "search again with a higher limit and a new --name"
        )

    @cached_property
    def _reading_ms(self) -> float:
        """The part that members share. It is about the time of a linear model, which only looks fields up."""
        prepared = self._prepared
        if prepared.encoder.catalogue:
            examples = prepared.examples
            return milliseconds(lambda: list(prepared.encoder.encode(examples, labelled=False)))
        linear = NetworkLearner(spec=baseline_network(prepared.dataset), recipe=Recipe())
        return self._milliseconds_with(linear.stand_in().predictor)

    def _milliseconds_with(self, predictor: Predictor) -> float:
        return self.of_models([ScoringPlan(self._prepared.encoder, [Part(1, predictor, {})])])[0].latency_ms

    def _call_of(self, model: ScoringPlan, scorer: Scorer | None) -> Callable[[], object]:
        """It has run once, and so is compiled."""
        call = partial(Dispatcher(model, scorer).predict, self._records_for(model))
        try:
            call()
        except InputError:  # Some of Arrow's cells read otherwise as Python's values.
            return partial(model.predict_table, self._prepared.examples)
        return call

    def _records_for(self, model: ScoringPlan) -> list[dict[str, Any]]:
        """The examples as a service has them: with side tables' keys alone, and after the latest event."""
        examples, layout = self._prepared.examples.content, model.layout
        joined = model.encoder.side_columns
        n_rows = len(examples)
        columns = {str(one.column): list(range(n_rows)) for one in layout.only_for_joins}
        columns |= {name: examples[name].to_pylist() for name in examples.column_names if name not in joined}
        columns |= {name: times.to_pylist() for name, times in model.encoder.times_to_serve(n_rows).items()}
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
