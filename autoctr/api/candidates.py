"""Reads which rows of a labelled table were candidates of one request, and which of them were shown."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from autoctr.api.off_policy import RequestLog
from autoctr.api.scoring import Scored
from autoctr.dataset.feedback import replay_candidates
from autoctr.errors import InputError
from autoctr.features.encoder import NOTHING_KNOWN
from autoctr.runtime.plan import ScoringPlan
from autoctr.schema import Column, Schema, find_column, name_key
from autoctr.tasks.binary import BINARY
from autoctr.tasks.task import Array
from autoctr.tuning.record.comparison import Estimator, Interval, TopChoice
from autoctr.values.cells import CellError, matches, to_text
from autoctr.values.filtered import FilteredTable
from autoctr.values.keys import units_of
from autoctr.values.labels import LabelError, to_labels
from autoctr.values.numbers import to_numbers
from autoctr.values.parsing import (
    column_names,
    column_positions,
    locating_errors,
    parse_cells,
    with_fields,
    with_notation,
)
from autoctr.values.table import Table

_Reading = tuple[Column, Callable[[pa.Array, Column], Array]]

_ROUNDING = 1e-6
_NEARLY_ALWAYS = 0.98
_MIN_TO_SUSPECT = 30
_HOW_TO_LOG = (
    "The file needs a row for each candidate. Mark those that were not shown by a blank label, "
    "a blank propensity or --was-shown COLUMN"
)


@dataclass(frozen=True)
class CandidateOptions:
    """The columns that the user has named."""

    request: str | None = None
    propensity: str | None = None
    was_shown: str | None = None


@dataclass(frozen=True)
class TopChoices:
    each: list[TopChoice]
    gains: dict[Estimator, Interval]
    """Of the last over the first."""


class Candidates:
    """A table's rows in their requests. Unless an option says otherwise, all were shown."""

    def __init__(
        self, table: Table, model: ScoringPlan, options: CandidateOptions, negative_rate: float
    ) -> None:
        self._table = table
        self._schema = schema = model.encoder.schema
        self._options = options
        self._is_thinned = negative_rate < 1
        self._present = column_positions(table, schema)
        self._readings = self._wanted()
        self._columns = read_columns(table, schema, self._readings) if self._readings else {}
        self._is_shown = self._shown_rows() if "label" in self._columns else None

    @property
    def has_requests(self) -> bool:
        """Whether the rows are clicks in requests, and so have top choices."""
        return "request" in self._columns and self._schema.label.task == "binary"

    def shown_of(self, table: Table) -> Table:
        """The rows that have an outcome, of these rows as any model reads them."""
        return table if self._is_shown is None else FilteredTable(table, self._is_shown)

    def places_of(self, scored: Scored) -> Array:
        """Where the scored rows are among all candidates."""
        return scored.places if self._is_shown is None else np.flatnonzero(self._is_shown)[scored.places]

    def require_blind(self, model: ScoringPlan, title: str) -> None:
        """Refuse a model that reads what the logging policy did."""
        read = {name_key(column.name) for column in model.encoder.inputs}
        for name in (self._readings[key][0].name for key in ("propensity", "flag") if key in self._readings):
            if name_key(name) in read:
                raise InputError(
                    f"{title} reads {name!r} as a feature, so its choices would follow the log's own. "
                    f"Train it without: autoctr refit MODEL --drop {shlex.quote(name)}"
                )

    def in_requests(self, scored: Scored) -> Scored:
        """With the requests that the user has named, so that the other scores go by them too."""
        if self._options.request is None:
            return scored
        units = self._requests[self.places_of(scored)]
        group = self._schema.single("group")
        groups = scored.rows.groups if group and group.name in self._present else units
        return replace(scored, rows=replace(scored.rows, units=units, groups=groups))

    def logits(self, scored: Scored, table: Table, *, replays: bool) -> Array:
        """The first label's, for all candidates. A replay feeds the model only the shown ones."""
        if self._is_shown is None:
            return scored.first_logits
        model, known = scored.model, NOTHING_KNOWN
        if replays and model.encoder.is_live:
            model = model.copy()
            known = replay_candidates(model.encoder, table, self._is_shown)
        logits = [model.corrected_logits(rows) for _, rows in model.encode(table, known=known)]
        return model.outputs.served(np.concatenate(logits))[0]

    def top_choices(
        self, scored: Scored, logits: Array, sides: Sequence[tuple[str, Array]], is_new: Array | None = None
    ) -> TopChoices:
        """For each side, which has a title and a score for each candidate.

        `logits` are one model's, and serve all sides, so that equal choices have equal estimates.
        A request counts only if all its scored rows are new to the models.
        """
        whole, notes = self._log(scored, logits)
        is_counted = np.ones(len(whole.request_weights), bool)
        if is_new is not None and not is_new.all():
            is_counted = whole.sums(whole.is_shown) > 0
            is_counted[whole.requests[self.places_of(scored)[~is_new]]] = False
        is_counted &= whole.request_weights > 0
        is_single = np.bincount(whole.requests) == 1
        if n_single := np.count_nonzero(is_counted & is_single):
            notes.append(f"{n_single:,} requests have one row, and so no choice. They are left out.")
        is_kept = (is_counted & ~is_single)[whole.requests]
        log = whole[is_kept]
        if cause := self._describe_obstacle(log, is_counted):
            if log.propensities is not None:
                raise InputError(f"no click rate can be estimated, since {cause}")
            nothing = TopChoice(notes=(f"There is no click rate of the top choice, since {cause}.",))
            return TopChoices([nothing] * len(sides), {})
        notes = [*_caveats(log), *notes]
        policies = [log.choosing(scores[is_kept]) for _, scores in sides]
        each = [
            policy.top_choice(title).replace(notes=tuple(notes))
            for policy, (title, _) in zip(policies, sides, strict=True)
        ]
        return TopChoices(each, policies[-1].gains_over(policies[0]))

    def _wanted(self) -> dict[str, _Reading]:
        schema, options = self._schema, self._options
        names = column_names(with_fields(self._table, schema), schema)

        def named(wanted: str, what: str) -> str:
            return names[find_column(str(wanted), names, f"column of {what}")]

        readings: dict[str, _Reading] = {}
        for role, parse in (("request", self._keys), ("group", self._keys), ("weight", to_numbers)):
            for column in schema.columns:
                if column.role == role and column.name in self._present:
                    readings[role] = (column, parse)
        if options.request is not None:
            column = Column(name=named(options.request, "requests"), role="request", exact=True)
            readings["request"] = (column, self._keys)
        if options.propensity is not None:
            column = Column(name=named(options.propensity, "propensities"), role="number")
            readings["propensity"] = (column, _to_propensities)
        if options.was_shown is not None:
            column = Column(name=named(options.was_shown, "shown rows"), role="label", may_be_missing=True)
            readings["flag"] = (column, _to_flags)
        if readings.keys() & {"propensity", "flag"}:
            self._require_impressions("--propensity" if "propensity" in readings else "--was-shown", readings)
            readings["label"] = (schema.label.replace(may_be_missing=True), to_labels)
        is_needed = schema.label.task == "binary" or options.request is not None
        return readings if is_needed and "request" in readings else {}

    def _require_impressions(self, flag: str, readings: Mapping[str, _Reading]) -> None:
        schema = self._schema
        if schema.label.task != "binary":
            raise InputError(f"{flag} needs a binary label, and {schema.label.name!r} is not")
        if any(column.name in self._present for column in schema.with_role("impressions")):
            raise InputError(f"{flag} needs a row for each candidate, and these rows count impressions")
        if "request" not in readings:
            raise InputError(
                f"{flag} needs to know which rows were candidates of one request; pass --request COLUMN"
            )
        if self._is_thinned:
            raise InputError(f"{flag} needs all the rows of each request, so it excludes --negative-rate")

    def _keys(self, cells: pa.Array, column: Column) -> Array:
        return np.asarray(parse_cells(cells, column, self._schema.format))

    def _shown_rows(self) -> Array | None:
        labels, chances = self._columns["label"], self._columns.get("propensity")
        has_chance = np.True_ if chances is None else chances > 0
        is_shown = ~np.isnan(labels) & has_chance
        if "flag" in self._columns:
            is_shown = self._columns["flag"] == 1
            self._refuse((labels == 1) & ~is_shown, "flag", "this row was clicked, so it was shown")
        is_surely_shown = is_shown | (labels == 1)
        self._refuse(is_surely_shown & ~has_chance, "propensity", "a shown row needs a propensity above 0")
        if not is_shown.any():
            raise InputError(f"no row of {self._table.title} is marked as shown")
        return None if is_shown.all() else is_shown

    def _refuse(self, is_bad: Array, key: str, problem: str) -> None:
        if is_bad.any():
            place = self._table.place_of(self._readings[key][0].name, int(np.argmax(is_bad)) + 1)
            raise InputError(f"{place}: {problem}")

    @cached_property
    def _requests(self) -> Array:
        return np.unique(units_of(self._columns["request"]), return_inverse=True)[1]

    def _log(self, scored: Scored, logits: Array) -> tuple[RequestLog, list[str]]:
        rows, places = scored.rows, self.places_of(scored)
        times_shown = np.ones(len(rows)) if rows.times_shown is None else rows.times_shown
        clicks = np.bincount(places, times_shown * rows.labels, len(logits))
        shown = np.bincount(places, times_shown, len(logits))
        groups = self._columns.get("group")
        log = RequestLog(
            self._requests,
            clicks / np.where(shown > 0, shown, np.nan),
            BINARY.predictions(logits),
            self._columns.get("propensity"),
            self._columns.get("weight"),
            None if groups is None else units_of(groups),
        )
        # Weights that differ within a request may tell of its outcome, or be inverse propensities.
        if log.weights is None or np.array_equal(log.weights, log.request_weights[log.requests]):
            return log, []
        return replace(log, weights=None), ["Weights differ within requests, so each request counts once."]

    def _describe_obstacle(self, log: RequestLog, is_counted: Array) -> str | None:
        if self._is_thinned:
            return "the requests lack some of their non-clicks"
        if not is_counted.any():
            return "every request has rows that the model may have learned from"
        if not log.is_shown.any():
            advice = "" if log.propensities is None else f". {_HOW_TO_LOG}"
            return f"no request has several rows to choose from{advice}"
        if log.propensities is not None and log.is_shown.all() and log.propensities.mean() < _NEARLY_ALWAYS:
            return (
                "every row passes for shown, though the propensities say that many were not, and the top "
                f"choice may be one of those. {_HOW_TO_LOG}"
            )
        return None


def _caveats(log: RequestLog) -> Iterator[str]:
    if log.propensities is None:
        yield (
            "This is a replay, not a forecast: it counts only rows that the log showed, "
            "in the places where it showed them."
        )
    elif log.sums(log.is_shown).max() > 1:
        yield "Requests showed several rows, so this is the rate in the places that the log gave them."
    clicks = log.sums(np.nan_to_num(log.outcomes))
    if len(clicks) >= _MIN_TO_SUSPECT and clicks.min() >= 1:
        yield "Every request has a click. If those without were dropped, all these rates are too high."


def read_columns(table: Table, schema: Schema, readings: Mapping[str, _Reading]) -> dict[str, Array]:
    """Whole columns in one pass, each by its own parser. They need not be the model's."""
    table = with_fields(table, schema)
    names = column_names(table, schema)
    columns = {key: column for key, (column, _) in readings.items()}
    positions = {key: find_column(column.name, names) for key, column in columns.items()}
    parts: dict[str, list[Array]] = {key: [] for key in readings}
    n_rows = 0
    for batch in filter(len, table.batches()):
        for key, (_, parse) in readings.items():
            cells = batch.column(positions[key])
            with locating_errors(table, columns[key].name, n_rows):
                columns[key] = with_notation(table, columns[key], cells)
                parts[key].append(parse(cells, columns[key]))
        n_rows += len(batch)
    if not n_rows:
        raise InputError(f"{table.title} is empty: it has no rows")
    return {key: np.concatenate(arrays) for key, arrays in parts.items()}


def _to_propensities(cells: pa.Array, column: Column) -> Array:
    chances = to_numbers(cells, column) / np.where(matches(to_text(cells), r"%\s*$"), 100, 1)
    if (is_bad := (chances < 0) | (chances > 1 + _ROUNDING)).any():
        row = int(np.argmax(is_bad))
        likely = "logarithms" if chances[row] < 0 else "per cent or inverse weights"
        problem = f"a propensity is from 0 to 1, and this is {chances[row]:g}"
        raise CellError(row, f"{problem}; if these are {likely}, convert them")
    return chances


def _to_flags(cells: pa.Array, column: Column) -> Array:
    try:
        return to_labels(cells, column)
    except LabelError as error:
        cell = to_text(cells)[error.row].as_py()
        raise CellError(error.row, f"{cell!r} does not say whether the row was shown; use 1 and 0") from None
