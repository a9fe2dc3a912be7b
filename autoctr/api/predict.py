"""Scores a file with a model, and writes the probabilities."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from autoctr.api.home import data_folder
from autoctr.data.readers.formats import open_table
from autoctr.data.schema import ParseOptions
from autoctr.data.sources.finding import local_path
from autoctr.errors import InputError
from autoctr.serving.model import Model
from autoctr.serving.predictions import predictions, write_csv, write_parquet
from autoctr.storage import staged


def predict_file(
    model: Model,
    file: str,
    parse_options: ParseOptions,
    output: Path | None,
    keep: Sequence[str],
    for_kaggle: bool,
) -> int:
    """Write the kept columns and a probability for each row, and return the number of rows."""
    path = local_path(file, data_folder())
    table = open_table(path, parse_options)
    if output and output.exists() and path.exists() and output.samefile(path):
        raise InputError(f"the output would overwrite the input {file}")
    if for_kaggle and len(keep) > 1:
        raise InputError("a Kaggle submission has one column of ids; name only that one with --keep")
    batches = predictions(model, table, keep or ["id"] * for_kaggle, "click" if for_kaggle else "probability")
    if for_kaggle:
        batches = (batch.rename_columns(["id", "click"]) for batch in batches)
    with _output(output) as stream:
        is_parquet = output and output.suffix.lower() in (".parquet", ".pq")
        return (write_parquet if is_parquet else write_csv)(batches, stream)


@contextmanager
def _output(path: Path | None) -> Iterator[BinaryIO]:
    """A file appears only when it is whole, so bad input leaves an earlier one as it was."""
    if path is None:
        yield sys.stdout.buffer
    elif path.is_dir():
        raise InputError(f"the output {path} is a folder; name a file")
    elif path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
    else:
        with staged(path.resolve()) as draft, draft.open("wb") as file:
            yield file
