"""Streams a table's probabilities, beside the columns that the user keeps."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa

from autoctr.dataset.feedback import Feedback, require_live
from autoctr.errors import InputError
from autoctr.features.encoder import Encoder, Known
from autoctr.io.prediction_files import as_type, column_types
from autoctr.runtime.model import Model
from autoctr.schema import find_column, split_at_commas
from autoctr.tasks.task import Array
from autoctr.values.parsing import column_names, with_fields
from autoctr.values.table import Table
from autoctr.values.times import describe_time

Item = TypeVar("Item")
_MAX_SHARE_OF_LATE_ROWS = 0.01


def predictions(
    model: Model,
    table: Table,
    keep: Sequence[str],
    *,
    typed: bool = False,
    replays: bool = False,
    explains: bool = False,
) -> Iterator[pa.RecordBatch]:
    """Gives the kept columns the probabilities and any parts of the logit, in at least one batch.

    With `typed`, each kept column has one type in all batches, which may take another pass over the table.
    """
    table = with_fields(table, model.encoder.schema)
    names = column_names(table, model.encoder.schema)
    kept = list(
        dict.fromkeys(find_column(name, names, "column to keep") for name in split_at_commas(keep, names))
    )
    explainer = model.explainer() if explains else None
    no_rows = model.outputs.columns(model.outputs.blank(0))
    own = [*no_rows, *(f"logit.{name}" for name in (explainer.names if explainer else ()))]
    if clash := next((names[position] for position in kept if names[position] in own), None):
        raise InputError(f"the column {clash!r} cannot be kept: the output has one of that name")
    headings = [*(names[position] for position in kept), *own]
    parts = explainer.batches(table) if explainer else None
    types = column_types(table, kept) if typed else [pa.string()] * len(kept)

    known = Known(_replayed(model.encoder, table) if replays else {}, {})
    is_empty = True
    for raw, rows in _read_ahead(model.encode_checked(table, known=known)):
        is_empty = False
        columns = [as_type(raw.column(position), kind) for position, kind in zip(kept, types, strict=True)]
        predicted = model.outputs.columns(model.outputs.predictions(model.corrected_logits(rows)))
        numbers = [*predicted.values(), *(next(parts).T if parts else ())]
        yield pa.record_batch([*columns, *map(pa.array, numbers)], names=headings)
    if is_empty:
        types += [pa.array(no_rows[name]).type if name in no_rows else pa.float64() for name in own]
        yield pa.record_batch([pa.nulls(0, kind) for kind in types], names=headings)


def _replayed(encoder: Encoder, table: Table) -> dict[int, Array]:
    require_live(encoder)
    feedback = Feedback.read(encoder, table)
    times = feedback.events.times
    n_older = np.count_nonzero(times < encoder.latest_outcome)
    if n_older > _MAX_SHARE_OF_LATE_ROWS * len(times):
        raise InputError(
            f"{n_older:,} of the {len(times):,} rows of {table.title} are older than the model's latest "
            f"outcome, of {describe_time(encoder.latest_outcome)}, so a replay would know how they ended. "
            "Replay only later rows, or score these as the model stands, without --replay"
        )
    return feedback.replay(encoder)


def _read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The next batch is read and encoded on another core while this one is scored."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
