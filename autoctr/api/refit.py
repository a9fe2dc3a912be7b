"""Trains a finished model's recipe on new data, and keeps the result beside the old model."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from autoctr.api.finding_models import model_folder, prepared_rows_of
from autoctr.api.home import cache_folder, explaining_full_disk, refit_folder, search_names
from autoctr.api.observer import Observer
from autoctr.api.reading import PathName, parse_options_of, source_of
from autoctr.api.show import summarise
from autoctr.config import Config
from autoctr.data.prepared.extending import can_extend
from autoctr.data.prepared.fitting import Layout
from autoctr.data.prepared.folder import Prepared
from autoctr.data.prepared.preparing import prepare
from autoctr.errors import InputError
from autoctr.host import leaving_host_alone
from autoctr.serving.folder import choices_in, load_model, save_models
from autoctr.serving.model import Model
from autoctr.training.metrics import FinalScores, final_scores
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.refitting import refitted
from autoctr.tuning.finishing.relearning import on_all_rows


class Refit(Config):
    name: str
    """The name by which `load`, `predict` and `export` know the new model."""
    model: str
    """The new model's folder."""
    valid: FinalScores | None
    test: FinalScores | None
    """A model that has learned from all of its search's rows has no scores."""


@leaving_host_alone()
def refit(
    model: PathName,
    data: pd.DataFrame | PathName | None = None,
    *,
    warm: bool = False,
    name: str | None = None,
    choice: str | None = None,
    seed: int = 0,
    encoding: str | None = None,
    _observer: Observer | None = None,
) -> Refit:
    """Train a model's recipe on new data, which has its columns and is split as for a search.

    With no `data`, a finished search's model is trained on all of that search's rows, test rows included.
    With `warm`, training goes on from the old weights and click counts, and adds the new values.
    """
    observer = _observer or Observer()
    with model_folder(model, choice) as folder:
        old = load_model(folder, choice)
        choice = choice or choices_in(folder)[0]
    run_options = RunOptions(seed)
    valid = test = None
    with explaining_full_disk(), _reserved_name(name, Path(model).name) as name, _scratch() as scratch:
        observer.stage("Preparing the data")
        if data is None:
            prepared, n_learned = _rows_of_search(str(model), old)
            observer.stage(f"Training on all {len(prepared.rows):,} rows")
            new = on_all_rows(old, prepared, n_learned, warm, Path(scratch), run_options)
        else:
            schema = old.encoder.schema
            _, source = source_of(data, parse_options_of(encoding or schema.encoding, None, None), observer)
            prepared = prepare(source, schema, seed, Path(scratch) / "data", Layout(old.encoder, warm))
            prepared = prepared.with_crosses(old.encoder.crosses, old.encoder if warm else None)
            observer.prepared(prepared)
            new = refitted(old, prepared, warm, run_options, observer.stage)
            valid = final_scores(prepared.dataset.valid, new.logits(prepared.dataset.valid))
            test = final_scores(prepared.test, new.logits(prepared.test)) if len(prepared.test) else None
        save_models(refit_folder(name), {choice: new}, prepared.examples)
    return Refit(name=name, model=str(refit_folder(name)), valid=valid, test=test)


def _rows_of_search(name: str, model: Model) -> tuple[Prepared, int]:
    """The search's rows, and how many of the first of them its model has learned from."""
    if name not in search_names():
        raise InputError(
            f"{name!r} is not a search, and so has no rows of its own; name the data to train on"
        )
    summary = summarise(name)
    prepared = prepared_rows_of(name)
    if summary.state != "finished" or prepared is None:
        raise InputError(f"the search {name!r} must be finished on this machine first: autoctr resume {name}")
    if not can_extend(prepared):
        raise InputError(f"an earlier release prepared the rows of {name!r}; name the data to train on")
    n_learned = prepared.facts.n_train + (prepared.facts.n_valid if summary.relearning else 0)
    if n_learned == len(prepared.rows):
        raise InputError(f"the search {name!r} has no test rows, and its model has learned from all others")
    return prepared.with_crosses(model.encoder.crosses), n_learned


def _scratch() -> tempfile.TemporaryDirectory[str]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=cache_folder())


@contextmanager
def _reserved_name(wanted: str | None, old: str) -> Iterator[str]:
    """Yield a name that no model has and no other refit can take. A killed refit's name is free again."""
    stem = re.sub(r"[^\w.-]", "", old.partition("-refit")[0]).lstrip(".-")[:80] or "model"
    for name in (f"{stem}-refit-{number}" for number in count(1)) if wanted is None else [wanted]:
        lock = FileLock(refit_folder(name).with_name(f".{name}.lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        try:
            if name not in search_names() and not refit_folder(name).exists():
                yield name
                return
        finally:
            lock.release()
    raise InputError(f"there is a search or a model named {wanted!r} already; choose another --name")
