"""Loads a finished model."""

from os import PathLike

from autoctr.api.home import model_folder
from autoctr.serving.folder import load_model
from autoctr.serving.model import Model


def load(model: str | PathLike[str], choice: str | None = None) -> Model:
    """Load the winner of the search with this name, a refitted model, or the model in this folder.

    `choice` picks a search's best `single` model or its `light` net instead.
    """
    return load_model(model_folder(model), choice)
