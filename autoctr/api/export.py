"""Hands a model over: as a folder, an ONNX graph or an MLflow model, or to MLflow's registry."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from autoctr.api.finding_models import model_folder
from autoctr.api.home import home
from autoctr.api.load import ModelName
from autoctr.data.readers.table import ArrowTable
from autoctr.errors import InputError, suggest
from autoctr.host import leaving_host_alone
from autoctr.serving.folder import (
    MODEL_FILE,
    choices_in,
    load_encoder,
    load_examples,
    load_model,
    require_agreement,
    write_models,
)
from autoctr.serving.model import Model
from autoctr.serving.observed import OBSERVED_FILE
from autoctr.serving.recommender import Recommender
from autoctr.storage import staged
from autoctr.tracking.registry import checked_registry_name as checked_registry_name
from autoctr.tracking.registry import register

_VECTORS_FILE = "item_vectors.parquet"
_FORMATS = ("folder", "onnx", "mlflow")


def export(
    model: ModelName,
    folder: str | PathLike[str],
    *,
    choice: str | None = None,
    format: str = "folder",
) -> Path:
    """Write a model to a folder that can be moved, and check that it predicts as the search did.

    `choice` is `winner`, `single` or `light`. `format` is `folder`, `onnx` or `mlflow`.
    A loaded model is written with the outcomes that it has observed.
    """
    target = Path(folder).expanduser().resolve()
    format = format.lower()
    if format not in _FORMATS:
        raise InputError(f"unknown format {format!r}; {suggest(format, _FORMATS)}")
    with _folder_of(model, choice) as source, leaving_host_alone():
        _require_free(target, source)
        _write_checked(source, choice, format, target)
    return target


@contextmanager
def _folder_of(model: ModelName, choice: str | None) -> Iterator[Path]:
    if not isinstance(model, Model):
        with model_folder(model, choice) as folder:
            yield folder
        return
    if choice or model.examples is None:
        raise InputError("a model is exported as `autoctr.load` gave it, so pass `choice` to that")
    with tempfile.TemporaryDirectory() as scratch:
        write_models(Path(scratch) / "model", {"winner": model}, model.examples)
        yield Path(scratch) / "model"


def _write_checked(source: Path, choice: str | None, format: str, target: Path) -> None:
    examples, expected = load_examples(source, choice)
    if format == "onnx" and load_encoder(source).catalogue:
        raise InputError(f"a retrieval model has no ONNX graph; its folder has {_VECTORS_FILE} for an index")
    if (source / OBSERVED_FILE).exists():  # Its stored probabilities are from before those outcomes.
        with _alone(source, choice) as alone:
            _write_checked(alone, None, format, target)
        return
    with staged(target) as draft:
        if format == "mlflow":
            from autoctr.tracking.packaging import save_mlflow_model

            with _alone(source, choice) as alone:
                save_mlflow_model(alone, draft)
            written = draft / "artifacts" / "model"
        else:
            _write_alone(source, choice, draft)
            written = draft
        loaded = load_model(written)
        require_agreement(loaded.predict_table(examples), expected, "the exported model")
        if isinstance(loaded, Recommender) and loaded.has_vectors:
            loaded.item_vectors().to_parquet(draft / _VECTORS_FILE, index=False)
        if format == "onnx":
            from autoctr.serving.onnx_graph import run_onnx, write_onnx

            # Traced on other rows than it is checked on, so that a size baked into the graph shows.
            write_onnx(loaded, ArrowTable(examples.content[:7]), draft)
            require_agreement(run_onnx(draft, loaded.onnx_inputs_of(examples)), expected, "the ONNX graph")


def register_model(model: str | PathLike[str], name: str, choice: str | None = None) -> str:
    with model_folder(model, choice) as source, leaving_host_alone(), _alone(source, choice) as alone:
        return register(alone, checked_registry_name(name), home())


def _require_free(target: Path, source: Path) -> None:
    if target.is_relative_to(source.resolve()) or target.is_relative_to((home() / "searches").resolve()):
        raise InputError(f"{target} is inside a model's or a search's own folder; choose another")
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        holds = "holds a model already" if (target / MODEL_FILE).exists() else "is not an empty folder"
        raise InputError(f"{target} {holds}; choose another folder, or remove this one")


def _write_alone(source: Path, choice: str | None, folder: Path) -> None:
    models = {choice or choices_in(source)[0]: load_model(source, choice)}
    write_models(folder, models, load_examples(source, choice)[0])


@contextmanager
def _alone(source: Path, choice: str | None) -> Iterator[Path]:
    """Yield a temporary folder that holds this model and no other."""
    with tempfile.TemporaryDirectory() as scratch:
        _write_alone(source, choice, Path(scratch) / "model")
        yield Path(scratch) / "model"
