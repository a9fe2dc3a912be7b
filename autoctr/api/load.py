"""Loads a model."""

from os import PathLike
from typing import TypeAlias

from autoctr.api.finding_models import model_folder
from autoctr.serving.folder import load_model
from autoctr.serving.model import Model

ModelName: TypeAlias = Model | str | PathLike[str]


def load(model: str | PathLike[str], choice: str | None = None) -> Model:
    """Load the winner of the search with this name, a refitted model, or the model in this folder.

    `choice` picks a search's best `single` model or its `light` net instead.
    A search that has not finished gives its best model so far, with a warning.
    """
    with model_folder(model, choice) as folder:
        return load_model(folder, choice)


def as_model(model: ModelName) -> Model:
    return model if isinstance(model, Model) else load(model)
