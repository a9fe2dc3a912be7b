"""Warns when rows to score are far from what a model expects: unseen, missing, or long after its outcomes."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from autoctr.config import describe_age
from autoctr.features.encoder import NOTHING_KNOWN, Encoder, Known
from autoctr.monitoring.stability import ColumnCounter, Counts, column_counters, expected_of
from autoctr.rows import UNKNOWN_ID, FieldRows, Ragged, Rows
from autoctr.runtime.folder import Shares
from autoctr.runtime.plan import Batches, ScoringPlan
from autoctr.schema import Schema
from autoctr.values.cells import is_list
from autoctr.values.joins import describe_unmatched, unmatched_shares
from autoctr.values.keys import MISSING_KEY, are_rounded
from autoctr.values.parsing import column_positions, parse_cells, with_notation
from autoctr.values.rewritings import likeliest_rewriting
from autoctr.values.table import Table
from autoctr.values.times import describe_time

if TYPE_CHECKING:
    from autoctr.runtime.retrieval import RetrievalPlan, Users

_SMALL_RISE = 0.05
"""A share must rise by this much where the cause is proven."""
_LARGE_RISE = 0.2
_LOST_TO_MISSING = 0.2
_LOST_TO_UNSEEN = 0.4
"""This part of the values that should be known must be unseen. New ids are more usual than new gaps."""
_SUSPICIOUS = 4.5
_SURE = 14
"""Chance gives such a rise with a probability below `exp(-14)`, or one in a million."""
MIN_ROWS = 20
_MAX_REQUEST_ROWS = 2000
"""A batch of up to this size may be the candidates for one user, or for a few."""
_MIN_NEW_VALUES = 10
_N_EXAMINED_CELLS = 200
_MOSTLY_UNKNOWN = 0.5
_CALLER_OF_PREDICT = 4
_FLOATS = "They look like long ids that became floats and lost digits; keep the column as text or integers."
_NO_KNOWN_CAUSE = "Check that they are written as in training; if they are new, refit the model."


class DriftWarning(UserWarning):
    """A column no longer looks as it did in training, so the probabilities may be poor."""


class StaleWarning(UserWarning):
    """A model scores rows that are long after its latest outcome or event."""


class DriftMonitor:
    """Encodes tables as a plan does, and at the end of each warns of what has drifted."""

    def __init__(self, plan: ScoringPlan) -> None:
        self._plan = plan
        self._counters = column_counters(plan.encoder)
        self._expected = expected_of(plan)

    def encode(self, table: Table, *, labelled: bool = False, known: Known = NOTHING_KNOWN) -> Batches:
        encoder = self._plan.encoder
        table = encoder.joined(table)
        check = _DriftCheck(table, encoder.schema, self._counters, self._expected)
        raw = None
        for raw, rows in self._plan.encode(table, labelled=labelled, known=known):
            check.add(raw, rows)
            yield raw, rows
        for message in check.messages():
            warnings.warn(message, DriftWarning, stacklevel=_CALLER_OF_PREDICT)
        if raw is not None and not known.past and (age := _describe_staleness(encoder, table, raw)):
            warnings.warn(age, StaleWarning, stacklevel=_CALLER_OF_PREDICT)


def checked_users(plan: "RetrievalPlan", table: Table, keep_seen: bool | None = None) -> "Users":
    """The table's users, with a warning if the model knows few of their items."""
    users = plan.users(table, keep_seen)
    if users.unknown_share > _MOSTLY_UNKNOWN:
        warnings.warn(
            f"The model does not know the items of {users.unknown_share:.0%} of the "
            f"events. Check that {plan.columns.item!r} is written as in training.",
            DriftWarning,
            stacklevel=3,
        )
    return users


@dataclass(frozen=True)
class _Batch:
    raw: pa.RecordBatch
    rows: Rows


class _DriftCheck:
    """Is given a table batch by batch, and then describes the columns that have drifted."""

    def __init__(
        self,
        table: Table,
        schema: Schema,
        counters: Mapping[str, ColumnCounter],
        expected: Mapping[str, Shares],
    ) -> None:
        self._table = table
        self._schema = schema
        self._counters = counters
        self._expected = expected
        self._counts = dict.fromkeys(counters, Counts())
        self._worst: dict[str, tuple[int, _Batch]] = {}
        """For each column, the most unseen values that one batch held, and that batch."""

    def add(self, raw: pa.RecordBatch, rows: Rows) -> None:
        batch = _Batch(raw, rows)
        for name, counter in self._counters.items():
            counts = counter.count(rows.fields[counter.index])
            self._counts[name] += counts
            if name not in self._worst or counts.n_unseen > self._worst[name][0]:
                self._worst[name] = (counts.n_unseen, batch)

    def messages(self) -> list[str]:
        """Return one message for each drifted column. None holds a value, so they are safe to log."""
        problems = {name: problem for name in self._worst if (problem := self._problem(name))}
        messages = []
        for side, share in unmatched_shares(self._table).items():
            if share >= _SMALL_RISE and not problems.keys().isdisjoint(side.names):
                messages.append(f"{describe_unmatched(side.join, share)} Give a newer table with --join.")
                problems = {name: problem for name, problem in problems.items() if name not in side.names}
        return [*(f"column {name!r} has drifted: {problem}" for name, problem in problems.items()), *messages]

    def _problem(self, name: str) -> str | None:
        counts = self._counts[name]
        expected = self._expected[name]
        if _has_risen(counts.n_unseen, counts.n_values, expected.unseen, _SMALL_RISE, _SUSPICIOUS):
            cells, share_missing = self._unseen_cells(name)
            n_moved = round(share_missing * counts.n_unseen)
            counts += Counts(n_missing=n_moved, n_values=-n_moved, n_unseen=-n_moved)
            if counts.n_unseen and (cause := self._cause_of_unseen(name, counts, cells)):
                return (
                    f"{counts.shares.unseen:.0%} of its values are unseen, where about "
                    f"{expected.unseen:.0%} were expected. {cause}"
                )
        if self._is_often_missing(name, counts):
            return (
                f"it is missing in {counts.shares.missing:.0%} of rows, where about {expected.missing:.0%} "
                "were expected. Check its name, and the join or export that fills it."
            )
        return None

    def _unseen_cells(self, name: str) -> tuple[pa.Array, float]:
        """Return some raw cells with unseen values, and the share of all those that are in fact missing."""
        _, batch = self._worst[name]
        position = column_positions(self._table, self._schema).get(name)
        if position is None:
            return pa.array([], pa.string()), 1.0
        rows = batch.rows.fields[self._counters[name].index]
        cells = batch.raw.column(position).take(_rows_with_unseen_values(rows))
        keys = parse_cells(cells, self._schema.named(name), self._schema.format)
        is_missing = np.zeros(len(cells), bool) if isinstance(keys, Ragged) else keys == MISSING_KEY
        present = np.flatnonzero(~is_missing)
        cells = cells.take(present[:: 1 + len(present) // _N_EXAMINED_CELLS])
        return cells.flatten() if is_list(cells) else cells, float(is_missing.mean())

    def _cause_of_unseen(self, name: str, counts: Counts, cells: pa.Array) -> str | None:
        """Return a sentence about the likely cause, or nothing if the values may be ordinary new ones."""
        encoder = self._counters[name].encoder
        found = counts.shares.unseen
        expected = self._expected[name].unseen
        rewriting = likeliest_rewriting(cells, partial(self._count_unseen, name))
        if rewriting.share * found >= max(_SMALL_RISE, (found - expected) / 3):
            return rewriting.sentence
        lost = _LOST_TO_UNSEEN * (1 - expected)
        are_floats = are_rounded(cells).sum() > len(cells) / 2  # From format 3 on, reading refuses these.
        if are_floats and _has_risen(counts.n_unseen, counts.n_values, expected, lost, _SUSPICIOUS):
            return _FLOATS
        if encoder.field.is_short_lived and self._schema.feedback_delay:
            return None  # The model knows such values by their counters alone.
        if counts.n_rows <= _MAX_REQUEST_ROWS:
            vocabulary = encoder.vocabulary if encoder.tokens is None else encoder.tokens
            if counts.n_rows < MIN_ROWS or len(cells.unique()) < min(_MIN_NEW_VALUES, len(vocabulary) / 2):
                return None
        is_far_more = _has_risen(counts.n_unseen, counts.n_values, expected, max(_LARGE_RISE, lost), _SURE)
        return _NO_KNOWN_CAUSE if is_far_more else None

    def _count_unseen(self, name: str, text: pa.StringArray) -> int:
        encoder = self._counters[name].encoder
        values = parse_cells(text, self._schema.named(name), self._schema.format)
        keys = values.values if isinstance(values, Ragged) else values
        vocabulary = encoder.vocabulary if encoder.tokens is None else encoder.tokens
        return int(np.count_nonzero(vocabulary.lookup(keys[keys != MISSING_KEY]) == UNKNOWN_ID))

    def _is_often_missing(self, name: str, counts: Counts) -> bool:
        expected = self._expected[name].missing
        rise = max(_SMALL_RISE, _LOST_TO_MISSING * (1 - expected), min(_LARGE_RISE, expected))
        if counts.n_rows < MIN_ROWS or not _has_risen(counts.n_missing, counts.n_rows, expected, rise, _SURE):
            return False
        # What is sometimes missing for a user is then missing for all of that user's candidates.
        return not (expected > 0 and self._is_one_request(self._worst[name][1].rows, counts.n_rows))

    def _is_one_request(self, rows: Rows, n_rows: int) -> bool:
        """Whether a small batch has a single value in some category that usually has many."""
        if n_rows > _MAX_REQUEST_ROWS:
            return False
        for counter in self._counters.values():
            ids = rows.fields[counter.index].ids
            has_many = counter.encoder.feature.is_category and len(counter.encoder.vocabulary) > 2
            is_missing = ids[0] == counter.missing_id != UNKNOWN_ID
            if has_many and not is_missing and (ids == ids[0]).all():
                return True
        return False


def _rows_with_unseen_values(rows: FieldRows) -> np.ndarray:
    if rows.tokens is None:
        return np.flatnonzero(rows.ids == UNKNOWN_ID)
    return np.flatnonzero(rows.tokens.sums((rows.tokens.values == UNKNOWN_ID).astype(np.uint64)))


def _has_risen(count: int, total: int, expected: float, rise: float, evidence: float) -> bool:
    """Whether a share is this much above the expected one, and too far for chance by Chernoff's bound."""
    if not count or count / total < expected + rise:
        return False
    found = count / total
    expected = min(max(expected, 0.005), 0.995)
    divergence = found * math.log(found / expected)
    if found < 1:
        divergence += (1 - found) * math.log((1 - found) / (1 - expected))
    return total * divergence >= evidence


def _describe_staleness(encoder: Encoder, table: Table, raw: pa.RecordBatch) -> str | None:
    """`raw` is the table's last batch."""
    timeline, graph = encoder.timeline, encoder.graph
    clock = graph.event_tables[0].clock if graph and graph.event_tables else None
    clock = timeline.column if timeline and encoder.is_live else clock
    if clock is None:
        return None
    column = encoder.schema.named(clock.name)
    position = column_positions(table, encoder.schema).get(column.name)
    if position is None or column.role != clock.role:
        return None
    cells = raw.column(position)
    column = table.with_parse_options(column) if table.is_in_memory else with_notation(table, column, cells)
    times = np.asarray(parse_cells(cells, column, encoder.schema.format))
    if graph and (staleness := graph.describe_staleness(times)):
        return staleness
    if timeline is None or not encoder.is_live:
        return None
    age = np.nanmax(times - encoder.latest_outcome, initial=0)
    if age <= timeline.wait + timeline.cadence.lull:
        return None
    return (
        f"The model's latest outcome is from {describe_time(encoder.latest_outcome)}, "
        f"{describe_age(age)} before these rows. It ranks better once it has observed those since."
    )
