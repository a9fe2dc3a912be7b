"""Hands a model over: as a folder, an ONNX graph or an MLflow model, or to MLflow's registry."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from autoctr.api.finding_models import model_folder, with_lineage
from autoctr.api.home import home
from autoctr.api.load import ModelName
from autoctr.errors import InputError, suggest
from autoctr.host import leaving_host_alone
from autoctr.runtime.folder import MODEL_FILE, choices_in, load_model, require_agreement, write_models
from autoctr.runtime.model import Model
from autoctr.runtime.onnx_layout import onnx_inputs
from autoctr.runtime.probes import probe_rows, probes_for
from autoctr.runtime.recommender import Recommender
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
    with leaving_host_alone():
        if not isinstance(model, Model):
            with model_folder(model, choice) as source:
                _require_free(target, source)
                choice, model = _chosen(model, source, choice)
        elif choice or model.examples is None:
            raise InputError("a model is exported as `autoctr.load` gave it, so pass `choice` to that")
        else:
            _require_free(target)
        _write_checked(model.copy(), choice or "winner", format, target)
    return target


def register_model(model: str | PathLike[str], name: str, choice: str | None = None) -> str:
    with model_folder(model, choice) as source, leaving_host_alone():
        # As it is stored, so that the registry finds the model that its search has logged.
        stored = load_model(source, choice)
        with _alone(stored, choice or choices_in(source)[0]) as alone:
            return register(alone, checked_registry_name(name), home())


def _chosen(name: str | PathLike[str], source: Path, choice: str | None) -> tuple[str, Model]:
    return choice or choices_in(source)[0], with_lineage(load_model(source, choice), name)


def _write_checked(model: Model, choice: str, format: str, target: Path) -> None:
    if format == "onnx" and model.encoder.catalogue:
        raise InputError(f"a retrieval model has no ONNX graph; its folder has {_VECTORS_FILE} for an index")
    with staged(target) as draft:
        if format == "mlflow":
            from autoctr.tracking.packaging import save_mlflow_model

            with _alone(model, choice) as alone:
                save_mlflow_model(alone, draft)
            written = draft / "artifacts" / "model"
        else:
            _write_alone(model, choice, draft)
            written = draft
        loaded = load_model(written)  # This checks it against the predictions that `model` gave.
        if isinstance(loaded, Recommender) and loaded.has_vectors:
            loaded.item_vectors().to_parquet(draft / _VECTORS_FILE, index=False)
        if format == "onnx":
            _write_graph(loaded, draft)


def _write_graph(model: Model, folder: Path) -> None:
    from autoctr.runtime.onnx_graph import run_onnx, write_onnx

    # Traced on other rows than it is checked on, so that a size baked into the graph shows.
    assert model.examples is not None
    write_onnx(model, model.examples, folder)
    rows = probe_rows(model.encoder, probes_for(model))
    found = run_onnx(folder, onnx_inputs(rows, [part.predictor for part in model.parts]))
    require_agreement(found, model.predictions(rows), "the ONNX graph")


def _require_free(target: Path, *sources: Path) -> None:
    if any(target.is_relative_to(folder.resolve()) for folder in (*sources, home() / "searches")):
        raise InputError(f"{target} is inside a model's or a search's own folder; choose another")
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        holds = "holds a model already" if (target / MODEL_FILE).exists() else "is not an empty folder"
        raise InputError(f"{target} {holds}; choose another folder, or remove this one")


def _write_alone(model: Model, choice: str, folder: Path) -> None:
    assert model.examples is not None
    write_models(folder, {choice: model}, model.examples)


@contextmanager
def _alone(model: Model, choice: str) -> Iterator[Path]:
    """Yield a temporary folder that holds this model and no other."""
    with tempfile.TemporaryDirectory() as scratch:
        _write_alone(model, choice, Path(scratch) / "model")
        yield Path(scratch) / "model"
