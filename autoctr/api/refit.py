"""Trains a finished model's recipe on new data, and keeps the result beside the old model."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from autoctr.api.home import cache_folder, explaining_full_disk, model_folder, refit_folder, search_names
from autoctr.api.observer import Observer
from autoctr.api.reading import PathName, parse_options_of, source_of
from autoctr.config import Config
from autoctr.data.prepared.fitting import Layout
from autoctr.data.prepared.preparing import prepare
from autoctr.errors import InputError
from autoctr.host import leaving_host_alone
from autoctr.serving.folder import choices_in, load_model, save_models
from autoctr.training.loop import RunOptions
from autoctr.training.metrics import FinalScores, final_scores
from autoctr.tuning.finishing.refitting import calibrated, refit_part


class Refit(Config):
    name: str
    """The name by which `load`, `predict` and `export` know the new model."""
    model: str
    """The new model's folder."""
    valid: FinalScores
    test: FinalScores | None


@leaving_host_alone()
def refit(
    model: PathName,
    data: pd.DataFrame | PathName,
    *,
    warm: bool = False,
    name: str | None = None,
    choice: str | None = None,
    seed: int = 0,
    encoding: str | None = None,
    _observer: Observer | None = None,
) -> Refit:
    """Train a model's recipe on new data, which has its columns and is split as for a search.

    With `warm`, training goes on from the old weights and click counts, and adds the new values.
    """
    observer = _observer or Observer()
    folder = model_folder(model)
    old = load_model(folder, choice)
    schema = old.encoder.schema
    crosses = [own.field.parts for own in old.encoder.fields if own.field.kind == "cross"]
    with explaining_full_disk(), _reserved_name(name, Path(model).name) as name, _scratch() as scratch:
        observer.stage("Preparing the data")
        _, source = source_of(data, parse_options_of(encoding or schema.encoding, None, None), observer)
        prepared = prepare(source, schema, seed, Path(scratch) / "data", Layout(old.encoder, warm))
        prepared = prepared.with_crosses(crosses, old.encoder if warm else None)
        observer.prepared(prepared)
        parts = []
        for number, part in enumerate(old.parts, start=1):
            observer.stage(f"Training network {number} of {len(old.parts)}")
            parts.append(refit_part(part, old.encoder, prepared, warm, RunOptions(seed + number)))
        new = calibrated(parts, prepared)
        save_models(refit_folder(name), {choice or choices_in(folder)[0]: new}, prepared.examples)
        valid = final_scores(prepared.dataset.valid, new.logits(prepared.dataset.valid))
        test = final_scores(prepared.test, new.logits(prepared.test)) if len(prepared.test) else None
    return Refit(name=name, model=str(refit_folder(name)), valid=valid, test=test)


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
