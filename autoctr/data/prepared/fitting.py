"""Fits the encoder to spooled columns, one at a time, and writes each field's rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from autoctr.data.arrays import Array, FieldRows
from autoctr.data.encoding.encoder import Encoder
from autoctr.data.encoding.fields import Field, FieldEncoder, fields_of, finer_fields_of
from autoctr.data.encoding.rates import Outcomes
from autoctr.data.encoding.side_vectors import SideVectors
from autoctr.data.encoding.vocabulary import Vocabulary
from autoctr.data.prepared.checks import RepeatedRows, leak_warning
from autoctr.data.prepared.folder import save_field
from autoctr.data.prepared.histories import build_history
from autoctr.data.prepared.spool import Spool
from autoctr.data.readers.parsing import Values
from autoctr.data.schema import Column, Schema
from autoctr.errors import InputError

_FINER_ROWS, _FINER_ERRORS = 200_000, 4


@dataclass(frozen=True)
class Layout:
    """For a refit: the encoder whose fields the new one must have."""

    encoder: Encoder
    is_warm: bool
    """Whether its buckets, values and clicks are kept too."""


def stored_features(schema: Schema) -> list[Column]:
    """What is read from the files: the features that they hold, and all that histories are built from."""
    columns = {column.name: column for column in schema.features if not column.is_built}
    for history in schema.with_role("history"):
        for name, role in ((history.user, "category"), (history.time, "time")):
            if name:
                columns.setdefault(name, schema.named(name).replace(role=role))
    return list(columns.values())


def fit_encoder(
    schema: Schema,
    spool: Spool,
    outcomes: Outcomes,
    repeats: RepeatedRows,
    folder: Path,
    layout: Layout | None,
) -> tuple[Encoder, list[str | None]]:
    """Returns the encoder, and each column's warning of a leak."""
    encoders: list[FieldEncoder] = []
    columns, leaks = {column.name: column for column in schema.columns}, []
    earlier = {encoder.field.name: encoder for encoder in layout.encoder.fields} if layout else {}
    for column in sorted(schema.features, key=lambda column: column.role == "history"):
        values, kept = _load(column, schema, spool), list[FieldRows]()
        repeats.add_column(values)
        also = _events_in_histories(column, schema, spool, len(outcomes.labels))
        side = SideVectors.read(column, spool.folder / "vectors") if column.vectors else None
        fields = fields_of(column) + finer_fields_of(column)
        for field in [field for field in fields if field.name in earlier] if layout else fields:
            is_finer = not layout and field not in fields_of(column)
            if is_finer and not (kept and _adds_to_buckets(field, column, values, kept[0].ids, outcomes)):
                continue
            tokens = None
            if column.role == "history":
                field = field.replace(parts=([e.field.column for e in encoders].index(column.of),))
                tokens = encoders[field.parts[0]].vocabulary
            encoder, rows = FieldEncoder.fit(
                field,
                values,
                outcomes,
                also=also + ([side.values] if side else []),
                tokens=tokens,
                earlier=earlier[field.name] if layout and layout.is_warm else None,
            )
            if side:
                encoder = _with_vectors(encoder, side, column, spool.folder / f"vectors-{len(encoders)}.npy")
            if layout or also or tokens or len(encoder.vocabulary) > 1:
                save_field(folder, len(encoders), rows)
                encoders.append(encoder)
                kept.append(rows)
        leaks.append(leak_warning(column.name, values, kept, outcomes.labels))
        if not kept:
            columns[column.name] = column.replace(role="ignored", reason="constant in training rows")
    if not encoders:
        raise InputError(
            "no column is left to learn from: all but the label are constant, row ids or dropped"
        )
    return Encoder(schema.replace(columns=tuple(columns.values())), tuple(encoders)), leaks


def _load(column: Column, schema: Schema, spool: Spool) -> Values:
    if not column.is_built:
        return spool.load(column)
    sources = (column.user, column.of, column.time, schema.label.name)
    return build_history(column, *(spool.array(schema.named(name)) for name in sources))


def _adds_to_buckets(
    field: Field, column: Column, values: Values, buckets: Array, outcomes: Outcomes
) -> bool:
    """Whether rows that share the finer value, and not only the bucket, surely tend to share their label."""
    if column.role == "time" and outcomes.periods is not None:
        return False  # No later row has a time that training saw.
    n_rows = min(len(outcomes.labels), _FINER_ROWS)
    frame = pd.DataFrame({"bucket": buckets[:n_rows], "key": field.keys(values[:n_rows])})
    labels = pd.Series(outcomes.labels[:n_rows], dtype=float)
    residuals = labels - labels.groupby(frame["bucket"]).transform("mean")
    groups = residuals.groupby([frame["bucket"], frame["key"]])
    agreements = residuals * (groups.transform("sum") - residuals) / groups.transform("size")
    # Each pair of rows is counted twice, which doubles the variance.
    return bool(agreements.sum() > _FINER_ERRORS * np.sqrt(2 * agreements.pow(2).sum()))


def _events_in_histories(column: Column, schema: Schema, spool: Spool, n_train: int) -> list[Vocabulary]:
    """A value that only histories hold needs an id too."""
    histories = (
        _load(other, schema, spool) for other in schema.with_role("history") if other.of == column.name
    )
    return [Vocabulary.fit(history[:n_train].values) for history in histories]  # type: ignore[union-attr]


def _with_vectors(encoder: FieldEncoder, side: SideVectors, column: Column, path: Path) -> FieldEncoder:
    if not encoder.tallies[encoder.vocabulary.lookup(side.values.keys), 0].any():
        raise InputError(f"no value of {column.name!r} in the training rows has a vector in {column.vectors}")
    return replace(encoder, vectors=side.by_id(encoder.vocabulary, path))
