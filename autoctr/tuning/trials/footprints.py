"""What a model costs where it is served: the time to score a batch, and its size."""

import time
from collections.abc import Callable, Sequence
from functools import cache

from autoctr.dataset.prepared import N_EXAMPLES, Prepared
from autoctr.host import torch_threads
from autoctr.models.predictor import Predictor
from autoctr.rows import Rows
from autoctr.training.learners import Learner
from autoctr.tuning.record.manifest import Limits
from autoctr.tuning.record.summary import Footprint

_N_TIMINGS = 7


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
    batch = rows[:N_EXAMPLES]
    latency = milliseconds(lambda: predictor.logits(batch))
    return Footprint(latency_ms=latency, size_mb=predictor.n_bytes / 1e6)


class Footprints:
    """Adds the encoder's part to predictors' footprints, and holds them to the limits."""

    def __init__(self, prepared: Prepared, limits: Limits) -> None:
        self._prepared = prepared
        self._limits = limits
        self._of_encoder = cache(self._measure_encoder)
        self.has_limits = limits != Limits()

    def with_encoder(self, predictors: Sequence[Footprint], n_fields: int) -> Footprint:
        parts = [self._of_encoder(n_fields), *predictors]
        return Footprint(
            latency_ms=round(sum(part.latency_ms for part in parts), 3),
            size_mb=round(sum(part.size_mb for part in parts), 3),
        )

    def of_learner(self, learner: Learner) -> Footprint:
        """The footprint of a model that is yet to be trained, as far as it can be known."""
        parts = []
        if stand_in := learner.stand_in():
            missing = Footprint(latency_ms=0, size_mb=stand_in.n_missing_bytes / 1e6)
            parts = [own_footprint(stand_in.predictor, self._prepared.rows), missing]
        return self.with_encoder(parts, learner.n_fields)

    def allows(self, footprint: Footprint) -> bool:
        pairs = ((footprint.latency_ms, self._limits.max_latency), (footprint.size_mb, self._limits.max_size))
        return all(limit is None or value <= limit for value, limit in pairs)

    def describe_miss(self, seen: Sequence[Footprint]) -> str:
        limits = " and ".join(
            f"--{name.replace('_', '-')} {limit:g}" for name, limit in self._limits if limit
        )
        return (
            f"no model is within {limits}: the fastest takes {min(f.latency_ms for f in seen):.2g} ms for "
            f"{N_EXAMPLES} rows, and the smallest has {min(f.size_mb for f in seen):.2g} MB; "
            "search again with a higher limit and a new --name"
        )

    def _measure_encoder(self, n_fields: int) -> Footprint:
        encoder = self._prepared.encoder.first(n_fields)
        examples = self._prepared.examples
        latency = milliseconds(lambda: list(encoder.encode(examples, labelled=False)))
        return Footprint(latency_ms=latency, size_mb=encoder.n_bytes / 1e6)
