"""Finds the model that a user names. A search that has not finished gives its best so far."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from autoctr.api.home import (
    cache_folder,
    home,
    known_names,
    refit_folder,
    refit_names,
    search_folder,
    search_names,
)
from autoctr.dataset.prepared import Prepared, is_intact
from autoctr.dataset.preparing import prepared_folder
from autoctr.errors import InputError, suggest
from autoctr.monitoring.lineage import Lineage
from autoctr.runtime.folder import MODEL_FILE, write_models
from autoctr.runtime.model import Model
from autoctr.storage import Store


@contextmanager
def model_folder(model: str | PathLike[str], choice: str | None = None) -> Iterator[Path]:
    """Yield the folder of the model that this names: a search, a refit, or the path of an export."""
    if folder := stored_folder(model):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        _write_best_so_far(str(model), choice, Path(scratch) / "model")
        yield Path(scratch) / "model"


def with_lineage(model: Model, name: str | PathLike[str]) -> Model:
    """A model of format 1 or 2 has no record. Its search or refit has the metric, and may have the rows."""
    if model.lineage.metric or model.encoder.catalogue or str(name) not in known_names():
        return model
    from autoctr.api.cache import holding_rows_of
    from autoctr.api.catalog import Stored
    from autoctr.api.show import show

    model.lineage = model.lineage.replace(metric=show(str(name)).metric)
    with holding_rows_of(str(name)):
        stored = Stored.named(str(name))
        if stored and stored.rows and is_intact(stored.rows / "data"):
            prepared = Prepared.load(stored.rows / "data")
            if prepared.facts.format <= 2:  # Rows that were prepared anew are split otherwise.
                parent = model.lineage if prepared.earlier else None
                model.lineage = Lineage.of(prepared, model.lineage.metric, parent=parent)
    return model


def prepared_rows_of(name: str) -> Prepared | None:
    """A search's prepared data, if this machine has it."""
    from autoctr.tuning.record.manifest import Manifest
    from autoctr.tuning.record.record import Record

    manifest = Record(search_folder(name)).read(Manifest)
    folder = prepared_folder(cache_folder(), manifest.data_key) if manifest else None
    return Prepared.load(folder) if folder and is_intact(folder) else None


def is_model(model: str | PathLike[str]) -> bool:
    path = Path(model).expanduser()
    is_export = any((folder / MODEL_FILE).is_file() for folder in (path, path / "artifacts" / "model"))
    return is_export or str(model) in known_names()


def stored_folder(model: str | PathLike[str]) -> Path | None:
    """None for a search that has stored no model yet."""
    path = Path(model).expanduser()
    name = str(model)
    for folder in (path, path / "artifacts" / "model"):
        if (folder / MODEL_FILE).is_file():
            return folder
    if name in refit_names():
        return refit_folder(name)
    if name not in search_names():
        if path.is_dir():
            raise InputError(f"{path} is not a model folder, or is damaged: it has no {MODEL_FILE}")
        raise InputError(
            f"no search named {name!r} in {home()}, nor such a folder; {suggest(name, known_names())}"
        )
    folder = search_folder(name) / "model"
    return folder if folder.is_dir() else None


def _write_best_so_far(name: str, choice: str | None, folder: Path) -> None:
    # A finished model loads without the search's code, and so without Optuna.
    from autoctr.api.cache import holding_rows_of
    from autoctr.tuning.finishing.clicks import models_so_far
    from autoctr.tuning.record.manifest import Manifest
    from autoctr.tuning.record.record import Record

    record = Record(search_folder(name))
    summary = record.summary()
    advice = "wait for it" if summary.state == "running" else f"finish it with: autoctr resume {name}"
    if choice == "light":
        raise InputError(f"the search {name!r} gets its light net only at its end; {advice}")
    manifest = record.read(Manifest)
    assert manifest is not None
    record.remote = Store(manifest.storage) / manifest.name if manifest.storage else None
    with holding_rows_of(name):
        prepared = None if summary.damage else prepared_rows_of(name)
        models = models_so_far(record, summary, manifest, prepared) if prepared else {}
        if not (prepared and models):
            raise InputError(f"the search {name!r} has no model yet; {advice}")
        write_models(folder, models, prepared.examples)
    n_ended = sum(trial.state != "running" for trial in summary.trials)
    warnings.warn(
        f"The search {name!r} has not finished. This is its best model after {n_ended} of "
        f"{summary.budget} trials, and has not learned from the validation rows.",
        stacklevel=5,
    )
