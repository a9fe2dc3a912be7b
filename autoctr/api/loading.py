"""Loads a finished model, and scores files with it."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np

from autoctr.api.home import data_folder, model_folder
from autoctr.data.arrays import Rows
from autoctr.data.readers.formats import open_table
from autoctr.data.schema import Spelling
from autoctr.data.sources import local_path
from autoctr.errors import InputError
from autoctr.serving.folder import load_model
from autoctr.serving.model import Model
from autoctr.serving.predictions import predictions, write_csv, write_parquet
from autoctr.storage import staged
from autoctr.training.metrics import FinalScores, final_scores


def load(model: str | PathLike[str], choice: str | None = None) -> Model:
    """The winner of the search with this name, a refitted model, or the model in this folder.

    With `choice`, a search's best `single` model or its `light` net.
    """
    return load_model(model_folder(model), choice)


def predict_file(
    model: Model, file: str, spelling: Spelling, output: Path | None, keep: Sequence[str], for_kaggle: bool
) -> int:
    """Write the kept columns and a probability for each row, and return the number of rows."""
    path = local_path(file, data_folder())
    table = open_table(path, spelling)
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


def evaluate_file(model: Model, file: str, spelling: Spelling) -> tuple[FinalScores, int]:
    table = open_table(local_path(file, data_folder()), spelling)
    batches = [
        (rows.labels, rows.weights, rows.groups, model.corrected_logits(rows))
        for rows in model.encoder.encode(table, labelled=True)
    ]
    if not batches:
        raise InputError(f"{file} is empty: it has no rows")
    labels, weights, groups, logits = (
        None if parts[0] is None else np.concatenate(parts) for parts in zip(*batches, strict=True)
    )
    assert labels is not None
    assert logits is not None
    if len(np.unique(labels if weights is None else labels[weights > 0])) < 2:
        raise InputError(f"the label has only one class in {file}, so there is no AUC")
    return final_scores(Rows((), labels, weights, groups), logits), len(labels)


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
