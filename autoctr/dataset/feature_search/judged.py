"""The training rows on which candidates are judged, with the candidates' values there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from autoctr.dataset.feature_search.building import build
from autoctr.dataset.feature_search.proposals import Proposals
from autoctr.dataset.feature_search.selection import Selection
from autoctr.features.many_table import Sweep
from autoctr.features.target_encoding import Outcomes
from autoctr.models.spec import CounterSpec
from autoctr.models.trees import TreeInputs
from autoctr.rows import Rows
from autoctr.tasks.task import Array

_MAX_ROWS = 120_000
_MIN_ROWS = 10_000
_MAX_CELLS = 60_000_000
_MAX_LOOKUPS = 1_000_000_000
_EARLIER_SHARE = 0.7
_MIN_CLASS_ROWS = 5


class Judged:
    """The earlier rows come first. Without a split by time, they are drawn at random."""

    def __init__(self, proposals: Proposals, places: Array, weights: Array, n_earlier: int) -> None:
        self._proposals = proposals
        self._places = places
        whole = proposals.rows.outcomes
        rows = replace(whole.rows[places], weights=(weights / weights.mean()).astype(np.float32))
        self._outcomes = Outcomes(rows, whole.seed, None if whole.periods is None else whole.periods[places])
        self._n_earlier = n_earlier
        self._categories: set[str] = set()

    @classmethod
    def of(cls, proposals: Proposals, n_lookups: float) -> Self | None:
        """None if the rows are too few to judge by. Each looks up `n_lookups` keys."""
        outcomes = proposals.rows.outcomes
        rows = outcomes.rows
        assert rows.weights is not None
        n_columns = len(proposals.candidates) + 3 * len(proposals.rows.encoder.fields)
        size = int(
            np.clip(min(_MAX_CELLS / n_columns, _MAX_LOOKUPS / max(1, n_lookups)), _MIN_ROWS, _MAX_ROWS)
        )
        random = np.random.default_rng(outcomes.seed)
        units = np.arange(len(rows)) if rows.units is None else rows.units
        draws = random.random(units.max() + 1)
        chances = _chances(np.bincount(units, rows.labels > 0) > 0, np.bincount(units), size)
        places = np.flatnonzero(((random.random(len(draws)) < chances)[units]) & (rows.weights > 0))
        periods = np.zeros(len(rows)) if outcomes.periods is None else outcomes.periods
        places = places[np.lexsort((draws[units[places]], periods[places]))]
        # No unit is cut.
        n_earlier = int(np.argmax(units[places] == units[places[int(_EARLIER_SHARE * len(places))]]))
        for labels in np.split(rows.labels[places], [n_earlier]):
            if min(np.count_nonzero(labels > 0), np.count_nonzero(labels < 1)) < _MIN_CLASS_ROWS:
                return None
        return cls(proposals, places, rows.weights[places] / chances[units[places]], n_earlier)

    @property
    def selection(self) -> Selection:
        encoder, rows = self._proposals.rows.encoder, self._outcomes.rows
        counts = tuple(fitted.counts for fitted in encoder.fields)
        fields = self._proposals.rows.fields(self._places)
        past = CounterSpec.of(counts) if encoder.is_live else None
        inputs = TreeInputs.of(counts, past, fields[0].signals.shape[1])
        return Selection(
            inputs.columns(Rows(fields, rows.labels)), rows, self._n_earlier, self._outcomes.seed
        )

    def values(self, names: Sequence[str], known: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """These features as numbers. What learns from labels learns from the earlier rows alone.

        They may read the `known` numbers, which are then not computed again.
        """
        proposals, log, known = self._proposals, self._proposals.rows, dict(known or {})
        features = {name: feature for name, feature in proposals.features.items() if name not in known}
        graph = replace(proposals, features=features).graph_of(names)
        sweeps = {}
        for name in (name for name, table in graph.tables.items() if table.time):
            events = proposals.tables[name]
            sweeps[name] = Sweep.of(events, np.arange(len(self._places)), log.limits(events)[self._places])
        periods, earlier = self._outcomes.periods, slice(self._n_earlier)
        outcomes = Outcomes(
            self._outcomes.rows[earlier], self._outcomes.seed, None if periods is None else periods[earlier]
        )
        inputs = {**log.inputs(graph.inputs, self._places), **sweeps, **known}
        values = build(graph, outcomes, inputs, log.log.mapper)[1]
        self._categories |= {name for name, one in values.items() if one.dtype.kind != "f"}
        return {name: self._rates(one) if name in self._categories else one for name, one in values.items()}

    def numbers(self, names: list[str]) -> dict[str, Array]:
        """These columns."""
        return {
            name: np.asarray(values)
            for name, values in self._proposals.rows.inputs(names, self._places).items()
        }

    def is_number(self, name: str) -> bool:
        return name not in self._categories

    def _rates(self, keys: Array) -> Array:
        """A category is judged by its target encoding."""
        ids = 1 + pd.factorize(keys)[0]
        return self._outcomes.unchecked_rates(ids, np.zeros((ids.max() + 1, 2)))[1]


def _chances(has_click: Array, sizes: Array, n_rows: int) -> Array:
    """Each unit's chance to be drawn. Those with a click are few and say most, so they get half the rows."""
    n_with, n_without = sizes[has_click].sum(), sizes[~has_click].sum()
    of_clicked = min(1, max(n_rows / 2, n_rows - n_without) / max(1, n_with))
    return np.where(has_click, of_clicked, min(1, (n_rows - of_clicked * n_with) / max(1, n_without)))
