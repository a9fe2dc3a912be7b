"""The graph forms of a row's standing in its request, of its counters' numbers, and of time differences."""

from collections.abc import Sequence

import numpy as np

from autoctr.features.built import Built
from autoctr.features.requests import CounterClicks, CounterSignal
from autoctr.rows import N_HALF_LIVES
from autoctr.runtime.compiler.builder import Slot, Symbol, concat, slots_of, stack
from autoctr.runtime.compiler.forms import form
from autoctr.runtime.compiler.logarithms import expm1, log1p
from autoctr.runtime.compiler.sets import added_up


def _units(requests: Sequence[Slot]) -> Symbol:
    """[rows, 1]: a row that stands for each row's request. A model has one column of requests."""
    keys = stack(requests[:1]).reshape(-1)
    _, firsts, places = keys.builder.add("Unique", [keys], [np.int64] * 3, sorted=0)
    return keys.equals(0).where(keys.shape().arange(), places.pick(firsts)).unsqueeze(1)


def _totals(units: Symbol, values: Symbol) -> Symbol:
    """For each row, the sums over its request."""
    totals = added_up(values, units.op("Expand", values.shape()), values.shape().full(0, values.dtype))
    return units.reshape(-1).pick(totals)


@form("request_size")
def sizes(features: Sequence[Built], requests: Sequence[Slot]) -> list[Slot]:
    units = _units(requests)
    return slots_of(_totals(units, units.shape().full(1, np.float64)), 1) * len(features)


@form("request_rank")
def ranks(features: Sequence[Built], requests: Sequence[Slot], numbers: Sequence[Slot]) -> list[Slot]:
    """A row's place in rising order, less that in falling order, counts lower rows less higher ones."""
    units, given, width = _units(requests), stack(numbers), len(features)
    is_missing = given.is_nan()
    both = concat([is_missing.where(np.inf, given), is_missing.where(np.inf, -given)]).op("Transpose")
    by_value = both.sorted(1)[1]
    order = by_value.op("GatherElements", by_value.pick(units.reshape(-1)).sorted(1)[1], axis=1)
    counted = units.size(0).arange().op("Expand", order.shape())
    places = counted.op("ScatterElements", order, counted, axis=1).op("Transpose")
    margins = (places.cut(0, width) - places.cut(width, 2 * width)).cast(np.float64)
    counts = _totals(units, (~is_missing).cast(np.float64))
    return slots_of(is_missing.where(np.nan, (counts + margins) / 2 / counts), width)


@form("request_distance")
def distances(features: Sequence[Built], requests: Sequence[Slot], numbers: Sequence[Slot]) -> list[Slot]:
    units, given = _units(requests), stack(numbers)
    is_missing = given.is_nan()
    means = _totals(units, is_missing.where(0, given)) / _totals(units, (~is_missing).cast(np.float64))
    return slots_of(given - means, len(features))


@form("counter_signal")
def counter_signals(features: Sequence[CounterSignal], signals: Sequence[Sequence[Slot]]) -> list[Slot]:
    chosen = [some[feature.signal] for feature, some in zip(features, signals, strict=True)]
    return slots_of(stack(chosen), len(features))


@form("counter_clicks")
def counter_clicks(features: Sequence[CounterClicks], signals: Sequence[Sequence[Slot]]) -> list[Slot]:
    counts, rates = (
        stack([some[start + feature.half_life] for feature, some in zip(features, signals, strict=True)])
        for start in (0, N_HALF_LIVES)
    )
    return slots_of(log1p(expm1(counts * 4) * rates.cast(np.float64).op("Exp")), len(features))


@form("time_difference")
def differences(features: Sequence[Built], starts: Sequence[Slot], ends: Sequence[Slot]) -> list[Slot]:
    return slots_of(stack(ends) - stack(starts), len(features))
