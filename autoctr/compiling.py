"""Makes the engine's `Scorer` of a plan."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autoctr.engine.cells import READERS, Rule
from autoctr.engine.requests import Form, Packs, packed, slots_in
from autoctr.engine.scorer import Scorer, checked_session
from autoctr.engine.watch import Watch, Watched, WatchedTable, salt
from autoctr.errors import InputError
from autoctr.features.encoder import Encoder
from autoctr.features.feature import LOCK
from autoctr.host import leaving_host_alone
from autoctr.monitoring.drift import expectations, watched_columns
from autoctr.monitoring.explanations import typical_values
from autoctr.monitoring.stability import ColumnCounter
from autoctr.rows import MISSING_KEY, UNKNOWN_ID, Ragged
from autoctr.runtime.compiler.graph import LogitsGraph, compile_logits
from autoctr.runtime.compiler.layout import Layout
from autoctr.runtime.compiler.sides import Side
from autoctr.runtime.live_state import feeds_of, live_state
from autoctr.runtime.onnx_graph import made_up_inputs
from autoctr.runtime.plain_rows import rule_for
from autoctr.runtime.plan import ScoringPlan
from autoctr.runtime.stored_graph import reader_of
from autoctr.schema import name_key
from autoctr.tasks.task import Array
from autoctr.values.joins import describe_unmatched

_N_PROBES = 100
_FAULT = "warning: a fault in autoctr left the model without a graph. It scores the same, but more slowly."

_log = logging.getLogger(__name__)


class Compiled(NamedTuple):
    scorer: Scorer
    settings: bytes


def compiled(plan: ScoringPlan, file: Path | None = None) -> Compiled | None:
    """None if no graph gives the plan's scores, as with over 2 GB, or a block that has no ONNX form.

    Any other failure is a fault of ours. The members still score rightly, but slowly, so it is reported.
    The graph is written to the `file`, if there is one.
    """
    plan = plan.copy()  # Another thread may be observing.
    layout, counters = plan.layout, watched_columns(plan)
    keyed = [
        counters[column.name].index
        for column in layout.columns
        if column.name in counters and layout.input_of(column).holds == "key" and not column.hash_buckets
    ]
    with leaving_host_alone():
        try:
            with LOCK:  # torch's exporter keeps global state.
                graph = compile_logits(plan, keyed)
            if file:
                file.write_bytes(graph.content)
                graph = graph._replace(content=b"")
            inputs, parsed = made_up_inputs(layout, typical_values(plan, _N_PROBES))
            probes, logits = (
                packed(inputs, graph.packs),
                plan.corrected_logits(plan.encode_values(parsed, _N_PROBES)),
            )
            session = checked_session(
                file or graph.content, probes, logits, has_few_shapes=graph.has_few_shapes
            )
        except OSError:  # A full disk must stop what is being written.
            raise
        except Exception as error:
            # The compiler refuses what has no form, and a user's block may fail in any way.
            if isinstance(error, InputError) or any(member.plugins for member in plan.predictors):
                _log.info("the model has no graph, so its encoder and members score", exc_info=True)
            else:
                _log.warning(_FAULT, exc_info=True)
            return None
    form = _form(layout, graph.packs)
    reader = reader_of(plan.encoder.schema, form) if form else None
    feeds = feeds_of(plan.encoder, layout.input_names)
    unit = next((layout.input_of(column).name for column in layout.columns if column.role == "request"), None)
    scorer = Scorer(session, graph.packs, reader, _watch(plan, counters, graph), feeds, unit)
    return Compiled(scorer, scorer.to_bytes(probes, logits))


def state_of(encoder: Encoder) -> dict[str, Array]:
    return live_state(encoder, Layout(encoder).input_names)


def _form(layout: Layout, packs: Packs) -> Form | None:
    schema, inputs = layout.encoder.schema, {}
    if schema.format < 2 or any(column.indices for column in schema.columns):
        return None
    for one in layout.inputs:
        if one.holds not in READERS or one.column is None or one.value_type in ("time", "duration"):
            return None
        column = next((column for column in layout.columns if layout.input_of(column) == one), None)
        if column and column.duration_unit:
            return None
        rule = rule_for(column, schema.format) if column else Rule(one.holds, bool(one.exact))
        is_join_key = any(one == source for side in layout.sides for _, source in layout.keys_of(side))
        inputs[one.name] = (one.column, replace(rule, is_join_key=is_join_key))
    return Form(
        inputs,
        packs,
        [name_key(column.name) for column in schema.columns],
        [name_key(name) for side in layout.encoder.sides for name in side.names],
        [name_key(name) for name in (schema.shown, *schema.shown_with) if name],
    )


def _watch(plan: ScoringPlan, counters: Mapping[str, ColumnCounter], graph: LogitsGraph) -> Watch:
    layout, expected, slots = plan.layout, expectations(plan), slots_in(graph.packs)
    columns: dict[str, Watched] = {}
    known = [np.zeros(1, np.int64)]
    for column in (column for column in layout.columns if column.name in counters):
        one, counter, is_hashed = layout.input_of(column), counters[column.name], bool(column.hash_buckets)
        if one.holds in ("key", "keys") and not is_hashed:
            known.append(counter.vocabulary.keys.view(np.int64) + salt(len(columns)))
        place = graph.places.get(counter.index)
        columns[column.name] = Watched(*slots[one.name], one.holds, expected[column.name], is_hashed, place)
    tables: list[WatchedTable] = []
    arrays = {"known": np.sort(np.concatenate(known))}
    for side, output in graph.lines.items():
        if of_side := {one.name: counters[one.name] for one in side.columns if one.name in counters}:
            arrays |= {f"{len(tables)}.{part}": array for part, array in _lines(side, of_side).items()}
            _, _, after_share = describe_unmatched(side.table.join, 1).partition(" ")
            tables.append(WatchedTable(output, {name: expected[name] for name in of_side}, after_share))
    return Watch(columns, tables, arrays)


def _lines(side: Side, counters: Mapping[str, ColumnCounter]) -> dict[str, Any]:
    """Lines that count alike are of one kind. The first is for rows that have no match."""
    counts = []
    for name, counter in counters.items():
        rows, values = side.rows(counter.index), side.value(name)
        if rows.tokens is not None:
            is_unseen = (rows.tokens.values == UNKNOWN_ID).astype(np.uint64)
            counts += [rows.tokens.lengths == 0, rows.tokens.lengths, rows.tokens.sums(is_unseen)]
        elif counter.encoder.feature.is_number:
            counts += [np.isnan(values), *np.zeros((2, len(values)))]
        else:
            assert not isinstance(values, Ragged)
            is_held = np.asarray(values) != MISSING_KEY
            counts += [~is_held, is_held, is_held & (rows.ids == UNKNOWN_ID)]
    by_line = np.column_stack([column.astype(np.uint16) for column in counts])
    as_bytes = by_line.view(f"V{by_line[0].nbytes}").ravel()
    _, firsts, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
    return {
        "kinds": kinds.astype(np.int32),
        "counts": by_line[firsts].reshape(len(firsts), -1, 3).astype(np.int64),
    }
