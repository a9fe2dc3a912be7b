"""Feeds a table's outcomes, showings and events to an encoder: all at once, or in order of time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from autoctr.dataset.intake import Intake
from autoctr.dataset.many_tables import read_rows
from autoctr.dataset.observing import KeyedOutcomes, showings_in, take_in
from autoctr.errors import InputError
from autoctr.features.delivery import Delivery
from autoctr.features.encoder import Encoder, Known, parse_labelled, timeline_of
from autoctr.features.many_table import ManyTable, Sweep, TableRows
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.event_lists import unnested
from autoctr.values.filtered import FilteredTable
from autoctr.values.parsing import Values, column_positions, parse_table
from autoctr.values.table import Table


class TableDelivery(Delivery):
    """Rows in any form, as the full parser reads them."""

    def __init__(self, encoder: Encoder, table: Table) -> None:
        self._encoder = encoder
        self._table = table
        self.title, self.names, self.made_request = table.title, table.names, table.made_request
        self.carried = encoder.side_columns

    @property
    def present(self) -> Collection[str]:
        return column_positions(self._encoder.joined(self._table), self._encoder.schema)

    def read(self, columns: Sequence[Column], *, labelled: bool) -> Iterator[Mapping[str, Values]]:
        table, schema = self._encoder.joined(self._table), self._encoder.schema
        unknown = (column for column in columns if column.role == "id" and column not in schema.columns)
        schema = schema.replace(columns=(*schema.columns, *unknown))
        if labelled:
            return (parsed for _, parsed in parse_labelled(table, schema, columns))
        return parse_table(table, schema, columns)

    def events(self, table: ManyTable) -> TableRows:
        return read_rows(table, unnested(self._table), self._encoder.sides)


class Feedback(KeyedOutcomes):
    @classmethod
    def read(cls, encoder: Encoder, table: Table) -> Self:
        return cls.of(encoder, TableDelivery(encoder, table))

    def replay(self, encoder: Encoder, table: Table, is_shown: Array | None = None) -> Known:
        """`table` is the one that was read. Rows that were not shown read what is known, and add nothing."""
        schedule = timeline_of(encoder).serving(self.events, encoder.latest_outcome)
        if is_shown is not None:
            is_taken = is_shown[schedule.taken]
            n_known = np.append(0, np.cumsum(is_taken))[schedule.n_known].astype(schedule.n_known.dtype)
            schedule = replace(schedule, taken=schedule.taken[is_taken], n_known=n_known)
        past = {
            n: counters.replay(self.keys[n], self.events, schedule)
            for n, counters in encoder.counters.items()
        }
        graph = encoder.graph
        if graph is None:
            return Known(past, {})
        inputs: dict[str, Any] = encoder.read_inputs(table)
        if graph.showings is None:
            return Known(past, {}, encoder.built_values(inputs, past, is_backtest=True))
        table = table if is_shown is None else FilteredTable(table, is_shown)
        shown = showings_in(TableDelivery(encoder, table), graph.showings)
        shown = shown[np.searchsorted(shown.times, graph.latest_of(shown.table), "right") :]
        shown = shown[shown.table.cadence.in_step(shown.times)]
        limits = self.events.times - shown.table.wait
        inputs[shown.table.name] = Sweep.of(
            shown, np.arange(len(limits)), limits, graph.links_of(shown.table)
        )
        built = encoder.built_values(inputs, past, is_backtest=True)
        graph.add_unlisted(shown)
        return Known(past, {}, built)


def require_live(encoder: Encoder) -> None:
    if not encoder.is_live:
        raise InputError("only a model that was searched with --feedback-delay can replay outcomes")


def replay(encoder: Encoder, table: Table) -> Known:
    """What each of the table's rows knows at its time. The encoder takes in outcomes as they fall due.

    A row that is older than its latest outcome knows that one, and so may know how it ended itself.
    """
    require_live(encoder)
    return Feedback.read(encoder, table).replay(encoder, table)


def replay_candidates(encoder: Encoder, table: Table, is_shown: Array) -> Known:
    """As `replay`, for a table that also has rows which were not shown, and so need no label."""
    columns = tuple(one.replace(may_be_missing=one.role == "label") for one in encoder.schema.columns)
    lenient = replace(encoder, schema=encoder.schema.replace(columns=columns))
    return Feedback.read(lenient, table).replay(encoder, table, is_shown)


def observe(encoder: Encoder, table: Table) -> Intake:
    return take_in(encoder, TableDelivery(encoder, table))
