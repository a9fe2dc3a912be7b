"""The log's rows as built features see them: each once, though a counted row stands for many."""

from functools import cached_property

import numpy as np
import pandas as pd

from autoctr.dataset.prepared import FieldWriter, load_fields
from autoctr.dataset.split.hold_out import HoldOut
from autoctr.features.encoder import Encoder
from autoctr.features.many_table import ManyTable, TableRows
from autoctr.features.target_encoding import Outcomes
from autoctr.rows import FieldRows, Rows
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.parsing import Values


class LogRows:
    """Training rows come first, and then the validation and the test rows."""

    def __init__(self, encoder: Encoder, writer: FieldWriter, hold_out: HoldOut) -> None:
        self.encoder = encoder
        self.log = log = hold_out.log
        self.joined = hold_out.joined
        self._writer = writer
        self._hold_out = hold_out
        self._columns: dict[str, Values] = {}
        self._places: Array | slice = slice(None)
        self.expanded: Array | slice = slice(None)
        """Which of these each of the log's rows is."""
        ends = np.cumsum(log.sizes)
        if log.spool.order is not None and log.schema.single("impressions"):
            self.expanded = codes = pd.factorize(log.spool.order)[0]
            self._places = np.unique(codes, return_index=True)[1]
            ends = np.searchsorted(self._places, ends)
        self.n_train, self.n_held_in, self.n_rows = ends.tolist()
        """The training rows, those and the validation rows, and all."""

    def read(self, column: Column) -> Values:
        if column.name not in self._columns:
            self._columns[column.name] = self._hold_out.read(column)[self._places]
        return self._columns[column.name]

    def inputs(self, names: list[str], rows: Array | slice = slice(None)) -> dict[str, Values]:
        """These columns and counters."""
        found = {
            column.name: self.read(column)[rows] for column in self.log.schema.columns if column.name in names
        }
        for fitted, field in zip(self.encoder.fields, self._fields, strict=True):
            if field.has_past and fitted.field.counters_name in names:
                found[fitted.field.counters_name] = np.asarray(field.stored("past")[self._places][rows])
        return found

    def fields(self, rows: Array) -> tuple[FieldRows, ...]:
        places = rows if isinstance(self._places, slice) else self._places[rows]
        return tuple(field[places] for field in self._fields)

    @cached_property
    def _fields(self) -> tuple[FieldRows, ...]:
        return load_fields(self._writer.folder, self.encoder)

    @cached_property
    def outcomes(self) -> Outcomes:
        """Of the training rows, for the first label. A label is a row's share of clicks."""
        whole = self._writer.outcomes
        rows = whole.rows.by_label[0]
        weights = np.ones(len(rows), np.float32) if rows.weights is None else rows.weights
        shares = rows.clicks.astype(np.float32)
        first = slice(self.n_train) if isinstance(self._places, slice) else self._places[: self.n_train]
        if isinstance(self.expanded, np.ndarray):
            clicks, weights = (
                np.bincount(self.expanded[: len(rows)], part) for part in (weights * shares, weights)
            )
            shares = (clicks / np.maximum(weights, 1e-12)).astype(np.float32)
        groups, units, periods = (
            None if one is None else one[first] for one in (rows.groups, rows.units, whole.periods)
        )
        weights = (weights / weights.mean()).astype(np.float32)
        return Outcomes(Rows((), shares, weights, groups, units=units), whole.seed, periods)

    def times(self, table: ManyTable) -> Array:
        assert table.clock is not None
        return np.asarray(self.read(table.clock))

    def showings(self, table: ManyTable) -> TableRows:
        """Of all rows."""
        events = TableRows.of(table, {column.name: np.asarray(self.read(column)) for column in table.columns})
        return events[table.cadence.in_step(events.times)]

    def training_showings(self, table: ManyTable) -> TableRows:
        values = {column.name: np.asarray(self.read(column))[: self.n_train] for column in table.columns}
        return TableRows.of(table, values)

    def limits(self, events: TableRows) -> Array:
        """The time before which each row sees the table's events."""
        times = self.times(events.table)
        limits = times - events.table.wait
        timeline = self.encoder.timeline
        if events.table.join is None and timeline:
            # Where a training row finds that the feed of outcomes has stopped, so has that of showings.
            units = self.outcomes.rows.units
            units = np.arange(self.n_train) if units is None else units
            limits[: self.n_train] -= timeline.lags(times[: self.n_train], units, events.times[0])
        elif self._stop_before_test(events, times):
            valid = slice(self.n_train, self.n_held_in)
            limits[valid] = np.minimum(limits[valid], np.nanmin(limits[valid]))
        return limits

    def _stop_before_test(self, events: TableRows, times: Array) -> bool:
        """Test rows then have only stale events, and so must the validation rows that choose the model."""
        valid, test = np.split(times[self.n_train :], [self.n_held_in - self.n_train])
        if self.outcomes.periods is None or np.isnan(test).all() or np.isnan(valid).all():
            return False
        return bool(events.times[-1] < np.nanmin(test))
