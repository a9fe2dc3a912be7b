"""Scores a file with a model, and streams the predictions beside the columns that the user keeps."""

import shutil
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pyarrow as pa

from autoctr.api.load import ModelName, load, plan_of
from autoctr.api.model import Model
from autoctr.api.reading import opened_for
from autoctr.cluster.spreading import mapper_for
from autoctr.config import describe_time, is_path
from autoctr.dispatcher import Dispatcher
from autoctr.errors import InputError
from autoctr.io.prediction_files import as_type, column_types, output_format
from autoctr.io.readers.compression import compressing
from autoctr.runtime.graph_batches import scored_by_plan
from autoctr.schema import ParseOptions, find_column, split_at_commas
from autoctr.storage import staged
from autoctr.tasks.task import Array
from autoctr.values.joins import JoinedTable, describe_unmatched, unmatched_shares
from autoctr.values.parsing import column_names, with_fields
from autoctr.values.shown import ShownTable
from autoctr.values.table import Table

if TYPE_CHECKING:  # They load torch, which takes longer than most files do.
    from autoctr.monitoring.explanations import Explainer
    from autoctr.runtime.plan import ScoringPlan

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
    address: str | None = None,
) -> int:
    """Writes the kept columns and a probability for each row, and returns the number of rows."""
    model = load(model) if is_path(model) else model
    dispatcher = (model if isinstance(model, Model) else Model(plan_of(model).require_scorer())).dispatcher
    if explains and (replays or for_kaggle):
        raise InputError("--explain goes with neither --replay nor --kaggle")
    written_as = output_format(output)
    table = opened_for(dispatcher.layout.encoder, file, parse_options, labelled=replays)
    rows = table.events if isinstance(table, JoinedTable) else table
    require_other_file(output, file)
    explainer = _explainer_of(dispatcher.plan) if explains else None
    if not for_kaggle:
        keep = [*(rows.identifying_names if isinstance(rows, ShownTable) else ()), *keep]
    elif not dispatcher.outputs.is_click:
        raise InputError("--kaggle needs a model of a single, binary label")
    elif len(keep) > 1:
        raise InputError("a Kaggle submission has one column of ids; name only that one with --keep")
    else:
        keep = keep or ["id"]
    n_numbers = len(dispatcher.outputs.columns(dispatcher.outputs.blank(0)))
    n_numbers += len(explainer.names) if explainer else 0
    with (
        open_output(output) as stream,
        redirect_stdout(sys.stderr),  # Or Ray's notices of dead workers would get among the rows.
        mapper_for(table.n_bytes, address, note) as mapper,
    ):
        batches = _predictions(
            dispatcher,
            table.with_mapper(mapper),
            keep,
            typed=written_as.is_typed,
            replays=replays,
            explainer=explainer,
        )
        renamed = (batch.rename_columns(["id", "click"]) for batch in batches)
        with closing(batches):  # No thread may go on reading ahead while Ray shuts down.
            n_rows = written_as.write(renamed if for_kaggle else batches, stream, n_numbers)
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
    dispatcher: Dispatcher,
    table: Table,
    keep: Sequence[str],
    *,
    typed: bool = False,
    replays: bool = False,
    explainer: "Explainer | None" = None,
) -> Generator[pa.RecordBatch, None, None]:
    """Gives the kept columns the probabilities and any parts of the logit, in at least one batch.

    With `typed`, each kept column has one type in all batches, which may take another pass over the table.
    """
    outputs, joined, table = dispatcher.outputs, table, with_fields(table, dispatcher.schema)
    names = column_names(table, dispatcher.schema)
    kept = list(
        dict.fromkeys(find_column(name, names, "column to keep") for name in split_at_commas(keep, names))
    )
    no_rows = outputs.columns(outputs.blank(0))
    added = [*no_rows, *(f"logit.{name}" for name in (explainer.names if explainer else ()))]
    if clash := next((names[position] for position in kept if names[position] in added), None):
        raise InputError(f"the column {clash!r} cannot be kept: the output has one of that name")
    headings = [*(names[position] for position in kept), *added]
    parts = explainer.batches(table) if explainer else None
    types = column_types(table, kept) if typed else [pa.string()] * len(kept)

    is_empty = True
    batches = _replayed(dispatcher.plan, table) if replays else dispatcher.batches(joined, headings)
    for raw, predictions in batches:
        is_empty = False
        columns = [as_type(raw.column(position), kind) for position, kind in zip(kept, types, strict=True)]
        numbers = [*outputs.columns(predictions).values(), *(next(parts).T if parts else ())]
        yield pa.record_batch([*columns, *map(pa.array, numbers)], names=headings)
    if is_empty:
        types += [pa.array(no_rows[name]).type if name in no_rows else pa.float64() for name in added]
        yield pa.record_batch([pa.nulls(0, kind) for kind in types], names=headings)


def _explainer_of(plan: "ScoringPlan") -> "Explainer":
    from autoctr.monitoring.explanations import Explainer

    return Explainer(plan)


def _replayed(plan: "ScoringPlan", table: Table) -> Iterator[tuple[pa.RecordBatch, Array]]:
    from autoctr.dataset.feedback import Feedback, require_live
    from autoctr.monitoring.drift import DriftMonitor

    require_live(encoder := plan.encoder)
    feedback = Feedback.read(encoder, table)
    times = feedback.events.times
    n_older = np.count_nonzero(times < encoder.latest_outcome)
    if n_older > _MAX_SHARE_OF_LATE_ROWS * len(times):
        raise InputError(
            f"{n_older:,} of the {len(times):,} rows of {table.title} are older than the model's latest "
            f"outcome, of {describe_time(encoder.latest_outcome)}, so a replay would know how they ended. "
            "Replay only later rows, or score these as the model stands, without --replay"
        )
    encoded = DriftMonitor(plan).encode(table, known=feedback.replay(encoder, table))
    yield from scored_by_plan(plan, encoded, table)
