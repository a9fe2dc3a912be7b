"""Scores a file with a model, and writes the probabilities."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from autoctr.api.reading import opened_for
from autoctr.errors import InputError
from autoctr.io.prediction_files import output_format
from autoctr.io.readers.compression import compressing
from autoctr.runtime.model import Model
from autoctr.runtime.predictions import predictions
from autoctr.schema import ParseOptions
from autoctr.storage import staged
from autoctr.values.joins import describe_unmatched, unmatched_shares


def predict_file(
    model: Model,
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
    model.require_scorer()
    if explains and (replays or for_kaggle):
        raise InputError("--explain goes with neither --replay nor --kaggle")
    written_as = output_format(output)
    table = opened_for(model.encoder, file, parse_options, labelled=replays)
    require_other_file(output, file)
    predicted = partial(
        predictions, model, table, typed=written_as.is_typed, replays=replays, explains=explains
    )
    if not for_kaggle:
        batches = predicted(keep)
    elif not model.outputs.is_click:
        raise InputError("--kaggle needs a model of a single, binary label")
    elif len(keep) > 1:
        raise InputError("a Kaggle submission has one column of ids; name only that one with --keep")
    else:
        batches = predicted(keep or ["id"])
        batches = (batch.rename_columns(["id", "click"]) for batch in batches)
    n_numbers = len(model.outputs.columns(model.outputs.blank(0)))
    n_numbers += len(model.explainer().names) if explains else 0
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
