"""The search for features: it proposes, chooses, and writes a field for each that is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autoctr.dataset.checks.leaks import Leaks
from autoctr.dataset.facts import FoundFeature
from autoctr.dataset.feature_search.building import build
from autoctr.dataset.feature_search.events import propose_events, propose_showings
from autoctr.dataset.feature_search.judged import Judged
from autoctr.dataset.feature_search.proposals import Proposals
from autoctr.dataset.feature_search.requests import (
    add_counter_signals,
    propose_clicks,
    propose_size,
    propose_standings,
    request_column,
)
from autoctr.dataset.feature_search.rows import LogRows
from autoctr.dataset.feature_search.selection import survivors
from autoctr.dataset.feature_search.sets import Key, propose_sets
from autoctr.dataset.feature_search.text import propose_from_text
from autoctr.dataset.feature_search.times import propose_differences
from autoctr.dataset.fitted_fields import BYTES_PER_ROW, UnfittedField, fit_field
from autoctr.dataset.fitting import Predecessor
from autoctr.dataset.many_tables import Describer, cadence_of, read_rows
from autoctr.dataset.prepared import FieldWriter
from autoctr.dataset.split.hold_out import HoldOut
from autoctr.features.categories import Field
from autoctr.features.encoder import Encoder, as_parsed
from autoctr.features.graph import Graph
from autoctr.features.many_table import Sweep, TableRows
from autoctr.features.target_encoding import Outcomes
from autoctr.io.sources.source import Source
from autoctr.tasks.task import Array
from autoctr.values.joins import as_option

_N_TRAITS = 4
_MAX_CELLS = 300_000_000
"""A large log's features are built in groups, each of which has at most this many values in memory."""


def with_found_features(
    encoder: Encoder,
    writer: FieldWriter,
    hold_out: HoldOut,
    source: Source,
    found: Sequence[FoundFeature] | None,
    *,
    has_leak: bool,
) -> tuple[Encoder, Sequence[FoundFeature]]:
    """The encoder with the features that help, or with those that were `found` for these rows before."""
    rows = LogRows(encoder, writer, hold_out)
    proposals = Proposals(rows, hold_out)
    if encoder.schema.shown:
        proposals.words.noun(encoder.schema.shown)  # It has first claim to its noun.
    n_lookups = _propose_from_tables(proposals, source)
    propose_showings(proposals)
    propose_clicks(proposals)
    propose_differences(proposals)
    propose_from_text(proposals)
    if request := request_column(proposals):
        propose_size(proposals, request)
    if found is None and has_leak and proposals.candidates:  # Beside it, nothing would seem to help.
        hold_out.notes.append("Built features are judged once the leak is settled.")
        return encoder, ()
    if found is None:
        found = _chosen(proposals, request, n_lookups)
    elif request:
        numbers = [column.name for column in encoder.schema.with_role("number")]
        propose_standings(
            proposals, request, [*proposals.candidates, *numbers, *add_counter_signals(proposals)]
        )
    if proposals.candidates:
        hold_out.notes.append(_describe_choice(len(proposals.candidates), len(found)))
    if not found:
        return encoder, ()
    graph = proposals.graph_of([feature.name for feature in found])
    if graph.showings:
        hold_out.notes.append(
            "Each row also knows all earlier showings, with no delay. Give a served model those as they "
            "happen, by `observe` with no label."
        )
    everyone = np.arange(rows.n_rows)
    events = {name: proposals.tables[name] for name, table in graph.tables.items() if table.time}
    sweeps = {name: Sweep.of(one, everyone, rows.limits(one)) for name, one in events.items()}
    graph = _write_fields(graph, rows.outcomes, sweeps, rows, writer, _LeakCheck(rows, hold_out))
    for name, table in graph.tables.items():
        if table.time:
            graph.add_unlisted(
                TableRows(table, events[name].values) if table.join else rows.training_showings(table)
            )
    return replace(encoder, fields=tuple(writer.encoders), graph=graph), found


def with_features_of(
    predecessor: Predecessor, encoder: Encoder, writer: FieldWriter, hold_out: HoldOut
) -> Encoder:
    """For a refit: the old model's features. They keep their tables, and learn anew unless it is warm."""
    graph = predecessor.encoder.graph
    if graph is None:
        return encoder
    rows = LogRows(encoder, writer, hold_out)
    sweeps = graph.sweeps_for(rows.inputs(graph.inputs), is_backtest=True)
    if graph.event_tables and (staleness := graph.describe_staleness(rows.times(graph.event_tables[0]))):
        hold_out.warnings.append(staleness)
    if table := graph.showings:
        events = rows.showings(table)
        # Links that reach into these rows may hold their own showings.
        goes_on = predecessor.is_warm and graph.latest_of(table) <= events.times[0]
        graph = graph.copy(table) if goes_on else graph.without_events(table)
        sweeps[table.name] = Sweep.of(
            events, np.arange(rows.n_rows), rows.limits(events), graph.links_of(table)
        )
    graph = _write_fields(graph, None if predecessor.is_warm else rows.outcomes, sweeps, rows, writer)
    if table:
        graph.add_unlisted(rows.training_showings(table))
    return replace(encoder, fields=tuple(writer.encoders), graph=graph)


def _propose_from_tables(proposals: Proposals, source: Source) -> float:
    """Returns how many keys each row looks up. Sets go first, since events may be linked through them."""
    rows = proposals.rows
    describer = Describer(
        proposals.schema, rows.log.clock.column if rows.log.clock else None, source.sides, rows.read
    )
    opened = sorted(source.many, key=describer.has_time)
    described = [describer.describe(many, proposals.words.table(many.join)) for many in opened]
    sets: list[Key] = []
    n_lookups = 0.0
    for one in described:
        read = read_rows(one.table, one.opened.table.with_mapper(rows.log.mapper), source.sides)
        if one.table.time is None:
            proposals.tables[one.table.name] = read
            sets += propose_sets(proposals, one, read, describer.row_keys, sets)
        else:
            proposals.tables[one.table.name] = events = _without_strays(read, rows)
            n_lookups += propose_events(proposals, one, events, describer.row_keys, sets)
    return n_lookups


def _without_strays(events: TableRows, rows: LogRows) -> TableRows:
    """A few events far beyond all others, and after every row, have a mistyped year."""
    cadence, end = cadence_of(events), np.nanmax(rows.times(events.table))
    events = events[: max(np.searchsorted(events.times, end), cadence.in_step(events.times).stop)]
    table = events.table.replace(cadence=cadence, max_gap=max(0.0, float(end - events.times[-1])))
    return TableRows(table, events.values)


def _chosen(proposals: Proposals, request: str | None, n_lookups: float) -> list[FoundFeature]:
    judged = Judged.of(proposals, n_lookups) if proposals.candidates else None
    if judged is None:
        return []
    candidates = judged.values(proposals.candidates)
    scores = {name: values for name, values in candidates.items() if proposals.features[name].is_log_odds}
    ordering = judged.selection.ordering(scores) if scores else []
    found = {one.name: one for one in (*ordering, *_confirmed(proposals, judged, candidates, request))}
    return sorted(found.values(), key=lambda feature: -feature.loss_saved)


def _confirmed(
    proposals: Proposals, judged: Judged, candidates: dict[str, Array], request: str | None
) -> list[FoundFeature]:
    selection, strongest = judged.selection.strongest(candidates)
    traits = [name for name in strongest if proposals.features[name].is_trait][:_N_TRAITS]
    kept = survivors([*traits, *strongest], candidates)
    if request:
        columns = judged.numbers([column.name for column in proposals.schema.with_role("number")])
        numbers = candidates | columns | judged.values(add_counter_signals(proposals))
        numbers = {name: values for name, values in numbers.items() if judged.is_number(name)}
        n_before = len(proposals.candidates)
        propose_standings(
            proposals, request, selection.worth_ranking(numbers, judged.numbers([request])[request])
        )
        kept |= judged.values(proposals.candidates[n_before:], known=numbers)
    return selection.confirmed(kept, traits)


def _describe_choice(n_candidates: int, n_kept: int) -> str:
    if n_kept:
        return f"Of {n_candidates:,} built features, {n_kept} help on later training rows, and are kept."
    return f"Of {n_candidates:,} built features, none surely helps on later training rows."


class _LeakCheck:
    """A table may hold the outcomes themselves: with no time, or with one that is too early."""

    def __init__(self, rows: LogRows, hold_out: HoldOut) -> None:
        self._leaks = Leaks(hold_out.log.rows[: hold_out.log.sizes[0]])
        self._expanded = rows.expanded
        self._objections = hold_out.objections
        self._blamed: set[str] = set()

    def add(self, graph: Graph, name: str, values: Array) -> None:
        tables = [
            table
            for table in graph.only([name]).tables.values()
            if table.join and not table.join.delay and table.name not in self._blamed
        ]
        if not tables:
            return
        n_before = len(self._leaks.found)
        self._leaks.add_column("feature", as_parsed(values)[self._expanded], [])
        if any(leak.is_certain for leak in self._leaks.found[n_before:]):
            table = max(tables, key=lambda table: table.time is not None)
            assert table.join is not None
            self._blamed.add(table.name)
            remedy = (
                f"If its times are too early, give it a delay: {as_option(table.join)}@1d"
                if table.time
                else ("Give its rows the time at which each was known, or leave it out.")
            )
            self._objections.append(
                f"Leak: {name!r} alone predicts the label almost perfectly, so {table.title} may hold the "
                f"outcomes.\n  {remedy}\n  If it is known when you predict, pass: {as_option(table.join)}@0"
            )


def _write_fields(
    graph: Graph,
    outcomes: Outcomes | None,
    sweeps: Mapping[str, Any],
    rows: LogRows,
    writer: FieldWriter,
    leaks: _LeakCheck | None = None,
) -> Graph:
    """Build the graph's outputs and write a field for each. Returns the graph as it has learned."""
    mapper, size = rows.log.mapper, max(1, _MAX_CELLS // rows.n_rows)
    features = dict(graph.features)

    def with_field(name: str, values: Array) -> tuple[UnfittedField, Array]:
        if leaks:
            leaks.add(graph, name, values)
        parsed = as_parsed(values)[rows.expanded]
        field = Field(name=name, kind="number" if parsed.dtype.kind == "f" else "category", is_built=True)
        return UnfittedField.of(field, writer), parsed

    for start in range(0, len(graph.outputs), size):
        part = graph.only(graph.outputs[start : start + size])
        group, values = build(part, outcomes, {**rows.inputs(part.inputs), **sweeps}, mapper)
        features |= group.features
        fields = (with_field(name, values.pop(name)) for name in group.outputs)
        for fitted in mapper.map(
            fit_field, writer.outcomes, fields, n_bytes=BYTES_PER_ROW * len(rows.log.rows)
        ):
            fitted.write(writer)
    return replace(graph, features=features)
