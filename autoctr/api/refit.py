"""Trains a finished model's recipe on new data, and keeps the result beside the old model."""

import tempfile
from itertools import count
from pathlib import Path

import pandas as pd

from autoctr.api.home import cache_folder, checked_name, known_names, model_folder, refit_folder
from autoctr.api.observer import Observer
from autoctr.api.reading import PathName, parse_options_of, source_of
from autoctr.config import Config
from autoctr.data.prepared.fitting import Layout
from autoctr.data.prepared.preparing import prepare
from autoctr.errors import InputError
from autoctr.serving.folder import choices_in, load_model, save_models
from autoctr.training.loop import RunOptions
from autoctr.training.metrics import FinalScores, final_scores
from autoctr.tuning.finishing.refitting import calibrated, refit_part


class Refit(Config):
    name: str
    """What `load`, `predict` and `export` call the new model."""
    model: str
    """Its folder."""
    valid: FinalScores
    test: FinalScores | None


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
    observer, folder = _observer or Observer(), model_folder(model)
    old, name = load_model(folder, choice), _free_name(name, Path(model).name)
    schema = old.encoder.schema
    crosses = [own.field.parts for own in old.encoder.fields if own.field.kind == "cross"]
    observer.stage("Preparing the data")
    _, source = source_of(data, parse_options_of(encoding or schema.encoding, None, None), observer)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
        prepared = prepare(source, schema, seed, Path(scratch) / "data", Layout(old.encoder, warm))
        prepared = prepared.with_crosses(crosses, old.encoder if warm else None)
        observer.prepared(prepared)
        parts = []
        for number, part in enumerate(old.parts, start=1):
            observer.stage(f"Training network {number} of {len(old.parts)}")
            parts.append(refit_part(part, old.encoder, prepared, warm, RunOptions(seed + number)))
        new = calibrated(parts, prepared)
        save_models(refit_folder(name), {choice or choices_in(folder)[0]: new}, prepared.examples)
        valid, test = (
            final_scores(rows, new.logits(rows)) if len(rows) else None
            for rows in (prepared.dataset.valid, prepared.test)
        )
    return Refit(name=name, model=str(refit_folder(name)), valid=valid, test=test)


def _free_name(wanted: str | None, old: str) -> str:
    if wanted is None:
        stem = "".join(filter(lambda letter: letter.isalnum() or letter in "._-", old.partition("-refit")[0]))
        stem = stem.lstrip(".-")[:80] or "model"
        return next(name for number in count(1) if (name := f"{stem}-refit-{number}") not in known_names())
    if wanted in known_names():
        raise InputError(f"there is a search or a model named {wanted!r} already; choose another --name")
    return checked_name(wanted)
