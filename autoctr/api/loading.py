"""Loads a finished model, and scores files with it."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TextIO

import numpy as np

from autoctr.api.home import existing_search_folder, home, search_folder, search_names
from autoctr.data.arrays import Rows
from autoctr.data.readers.formats import open_table
from autoctr.data.schema import Spelling
from autoctr.data.sources import local_path
from autoctr.errors import InputError
from autoctr.serving.model import MODEL_FILE, Model
from autoctr.serving.predictions import write_predictions
from autoctr.storage import staged
from autoctr.training.metrics import FinalScores, final_scores


def load(model: str | PathLike[str]) -> Model:
    """The winner of the search with this name, or the model in this folder."""
    path, name = Path(model).expanduser(), str(model)
    if (path / MODEL_FILE).is_file():
        return Model.load(path)
    if path.is_dir() and name not in search_names():
        raise InputError(f"{path} is not a model folder: it has no {MODEL_FILE}")
    existing_search_folder(name)
    if not (search_folder(name) / "model").is_dir():
        raise InputError(f"the search {name!r} has no model yet; finish it with: autoctr resume {name}")
    return Model.load(search_folder(name) / "model")


def predict_file(model: str, file: str, spelling: Spelling, output: Path | None, keep: Sequence[str]) -> int:
    """Write a CSV with the kept columns and a probability for each row, and return the number of rows."""
    path = local_path(file, home() / "data")
    table = open_table(path, spelling)
    if output and output.exists() and path.exists() and output.samefile(path):
        raise InputError(f"the output would overwrite the input {file}")
    loaded = load(model)
    with _output(output) as stream:
        return write_predictions(loaded, table, keep, stream)


def evaluate_file(model: str, file: str, spelling: Spelling) -> tuple[FinalScores, int]:
    table, loaded = open_table(local_path(file, home() / "data"), spelling), load(model)
    batches = [
        (rows.labels, rows.weights, rows.groups, loaded.corrected_logits(rows))
        for rows in loaded.encoder.encode(table, labelled=True)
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
def _output(path: Path | None) -> Iterator[TextIO]:
    """A file appears only when it is whole, so bad input leaves an earlier one as it was."""
    if path is None:
        yield sys.stdout
    elif path.is_dir():
        raise InputError(f"the output {path} is a folder; name a file")
    elif path.exists() and not path.is_file():
        with path.open("w") as device:
            yield device
    else:
        with staged(path.resolve()) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file
