"""Scores a file with a model, and streams the predictions beside the columns that the user keeps."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
import pyarrow as pa

from autoctr.api.home import data_folder
from autoctr.api.load import ModelName, plan_of
from autoctr.config import describe_time
from autoctr.dataset.feedback import Feedback, require_live
from autoctr.errors import InputError
from autoctr.features.encoder import Encoder, Known
from autoctr.io.prediction_files import as_type, column_types, output_format
from autoctr.io.readers.compression import compressing
from autoctr.io.readers.formats import open_rows
from autoctr.io.sources.source import local_path
from autoctr.monitoring.drift import DriftMonitor
from autoctr.monitoring.explanations import Explainer
from autoctr.runtime.plan import ScoringPlan
from autoctr.schema import ParseOptions, find_column, split_at_commas
from autoctr.storage import staged
from autoctr.values.joins import describe_unmatched, unmatched_shares
from autoctr.values.parsing import column_names, with_fields
from autoctr.values.shown import ShownTable
from autoctr.values.table import Table

Item = TypeVar("Item")
_MAX_SHARE_OF_LATE_ROWS = 0.01


def predict_file(
    model: ModelName,
    file: str,
    parse_options: ParseOptions,
    output: Path | None,
    keep: Sequence[str],
    for_kaggle: bool,
    replays: bool = False,
    explains: bool = False,
    note: Callable[[str], None] = lambda text: None,
) -> int:
    """Writes the kept columns and a probability for each row, and returns the number of rows."""
    plan = plan_of(model).require_scorer()
    if explains and (replays or for_kaggle):
        raise InputError("--explain goes with neither --replay nor --kaggle")
    written_as = output_format(output)
    rows = open_rows(local_path(file, data_folder()), plan.encoder.schema, parse_options, labelled=replays)
    table = plan.encoder.joined(rows)
    require_other_file(output, file)
    predicted = partial(
        _predictions, plan, table, typed=written_as.is_typed, replays=replays, explains=explains
    )
    if not for_kaggle:
        batches = predicted([*(rows.identifying_names if isinstance(rows, ShownTable) else ()), *keep])
    elif not plan.outputs.is_click:
        raise InputError("--kaggle needs a model of a single, binary label")
    elif len(keep) > 1:
        raise InputError("a Kaggle submission has one column of ids; name only that one with --keep")
    else:
        batches = predicted(keep or ["id"])
        batches = (batch.rename_columns(["id", "click"]) for batch in batches)
    n_numbers = len(plan.outputs.columns(plan.outputs.blank(0)))
    n_numbers += len(Explainer(plan).names) if explains else 0
    with open_output(output) as stream:
        n_rows = written_as.write(batches, stream, n_numbers)
    for side, share in unmatched_shares(table).items():
        if share:
            note(describe_unmatched(side.join, share))
    return n_rows


def require_other_file(output: Path | None, file: str) -> None:
    source = Path(file).expanduser()
    if output and output.exists() and source.exists() and output.samefile(source):
        raise InputError(f"the output would overwrite the input {file}")


@contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """A file appears only when it is whole, so bad input leaves an earlier one as it was."""
    if path is None:
        # Under PYTHONUNBUFFERED, sys.stdout may write only part of what it is given, and raise nothing.
        with open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            yield stdout
    elif path.is_dir():
        raise InputError(f"the output {path} is a folder; name a file")
    elif path.exists() and not path.is_file():
        with path.open("wb") as device, compressing(device, path) as stream:
            yield stream
    else:
        with staged(path.resolve()) as draft, draft.open("wb") as file, compressing(file, path) as stream:
            if path.exists():
                shutil.copymode(path, draft)  # Before any row is written, since they may be private.
            yield stream


def _predictions(
    plan: ScoringPlan,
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
    table = with_fields(table, plan.encoder.schema)
    names = column_names(table, plan.encoder.schema)
    kept = list(
        dict.fromkeys(find_column(name, names, "column to keep") for name in split_at_commas(keep, names))
    )
    explainer = Explainer(plan) if explains else None
    no_rows = plan.outputs.columns(plan.outputs.blank(0))
    added = [*no_rows, *(f"logit.{name}" for name in (explainer.names if explainer else ()))]
    if clash := next((names[position] for position in kept if names[position] in added), None):
        raise InputError(f"the column {clash!r} cannot be kept: the output has one of that name")
    headings = [*(names[position] for position in kept), *added]
    parts = explainer.batches(table) if explainer else None
    types = column_types(table, kept) if typed else [pa.string()] * len(kept)

    known = _replayed(plan.encoder, table) if replays else Known({}, {})
    is_empty = True
    for raw, rows in _read_ahead(DriftMonitor(plan).encode(table, known=known)):
        is_empty = False
        columns = [as_type(raw.column(position), kind) for position, kind in zip(kept, types, strict=True)]
        predicted = plan.outputs.columns(plan.predictions(rows))
        numbers = [*predicted.values(), *(next(parts).T if parts else ())]
        yield pa.record_batch([*columns, *map(pa.array, numbers)], names=headings)
    if is_empty:
        types += [pa.array(no_rows[name]).type if name in no_rows else pa.float64() for name in added]
        yield pa.record_batch([pa.nulls(0, kind) for kind in types], names=headings)


def _replayed(encoder: Encoder, table: Table) -> Known:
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
    return feedback.replay(encoder, table)


def _read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The next batch is read and encoded on another core while this one is scored."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
