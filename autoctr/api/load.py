"""Loads a model. Neither Ray nor MLflow is imported."""

from os import PathLike
from typing import Any, TypeAlias

from autoctr.api.finding_models import model_folder
from autoctr.api.home import data_folder
from autoctr.dataset.joins import with_newer_table
from autoctr.io.readers.formats import open_table
from autoctr.io.sources.side_tables import Joins, named_tables
from autoctr.io.sources.source import local_path
from autoctr.runtime.folder import load_model
from autoctr.runtime.model import Model
from autoctr.schema import ParseOptions
from autoctr.values.table import PLAIN, as_table, is_path

ModelName: TypeAlias = Model | str | PathLike[str]


def load(model: str | PathLike[str], choice: str | None = None, *, join: Joins = None) -> Any:
    """Load the winner of the search with this name, a refitted model, or the model in this folder.

    It is a `Model` or, for retrieval, a `Recommender`.
    `choice` picks a search's best `single` model or its `light` net instead.
    `join` gives newer side tables. A key that one lacks keeps the row that the model carries.
    A search that has not finished gives its best model so far, with a warning.
    """
    with model_folder(model, choice) as folder:
        return with_newer_tables(load_model(folder, choice), join)


def as_model(model: ModelName) -> Model:
    """A model that scores rows."""
    return (model if isinstance(model, Model) else load(model)).require_scorer()


def with_newer_tables(model: Model, join: Joins, parse_options: ParseOptions = PLAIN) -> Model:
    """Give a model that has just been loaded these side tables."""
    for rows, asked in named_tables(join):
        if is_path(rows):
            table = open_table(local_path(str(rows), data_folder()), parse_options)
        else:
            table = as_table(rows)
            table.title = asked.title
        model.encoder = with_newer_table(model.encoder, table, asked)
    return model
