"""The folder that holds a model: JSON, safetensors, NumPy, Arrow and Parquet, with no pickle."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
from safetensors import SafetensorError

from autoctr.config import Config, Value, check_format, file_checksum
from autoctr.dataset.prepared import EXAMPLES_FILE
from autoctr.errors import AutoCTRError, InputError, suggest
from autoctr.features.encoder import Encoder
from autoctr.models.predictor import Predictor
from autoctr.monitoring.lineage import Lineage
from autoctr.monitoring.shares import Shares
from autoctr.monitoring.sketch import Sketch
from autoctr.runtime.concurrency import prepare_for_forks
from autoctr.runtime.examples import made_up_examples
from autoctr.runtime.model import Model, Part
from autoctr.runtime.observed import with_observed
from autoctr.runtime.probes import PROBES_FILE, load_probes, probe_rows, probes_for, save_probes
from autoctr.runtime.recommender import Recommender
from autoctr.storage import staged
from autoctr.tasks.task import Array, Calibration
from autoctr.values.table import ArrowTable

FORMAT = 3
MODEL_FILE = "model.json"
TOLERANCE = 1e-5
_LOADING_TOLERANCE = 5e-4
"""Another machine rounds otherwise. It is relative, since probabilities may all be tiny."""
_MAX_ODD_SHARE = 0.1
"""That rounding can tip a few rows over a tree's threshold, or out of a beam."""

_Predictions = tuple[float | tuple[float, ...], ...]


class _StoredPart(Config):
    file: str
    weight: float | tuple[float, ...]
    parameters: dict[str, Value]
    validation: int | None = None


class _StoredModel(Config):
    parts: tuple[_StoredPart, ...]
    calibration: Calibration
    example_probabilities: _Predictions
    probe_probabilities: _Predictions = ()
    expected_shares: dict[str, Shares] | None = None
    importances: dict[str, float] = {}  # noqa: RUF012


class _Contents(Config):
    format: int = FORMAT
    models: dict[str, _StoredModel]
    """The first is the one that is loaded unless another is asked for."""
    lineage: Lineage | None = None
    checksums: dict[str, str]


def save_models(folder: Path, models: Mapping[str, Model], examples: ArrowTable) -> None:
    with staged(folder) as draft:
        write_models(draft, models, examples)


def write_models(folder: Path, models: Mapping[str, Model], examples: ArrowTable) -> None:
    """Write models to a new folder. They share the encoder, the first's lineage, and common predictors.

    Of the raw `examples` only the column names are kept. Those of retrieval are made up already.
    """
    folder.mkdir()
    models = {name: model.copy() for name, model in models.items()}  # Another thread may be observing.
    encoders = sorted((model.encoder for model in models.values()), key=lambda encoder: len(encoder.fields))
    followed = max(encoders, key=lambda encoder: len(encoder.pasts))
    replace(encoders[-1], timeline=followed.timeline).with_pasts(followed.pasts).save(folder)
    first = next(iter(models.values()))
    examples = _without_raw_rows(examples, first.encoder)
    pyarrow.parquet.write_table(examples.content, folder / EXAMPLES_FILE)
    if probes := probes_for(first):
        save_probes(probes, folder)
    lineage = (
        first.lineage if first.lineage.n_rows else Lineage.estimated(first.encoder, first.lineage.metric)
    )
    for index, sketch in enumerate(lineage.sketches):
        sketch.save(folder / f"sketch-{index}.parquet")
    predictors = dict.fromkeys(part.predictor for model in models.values() for part in model.parts)
    files = {predictor: f"{predictor.kind}-{index}.safetensors" for index, predictor in enumerate(predictors)}
    for predictor, name in files.items():
        (folder / name).write_bytes(predictor.to_bytes())
    stored = {
        name: _StoredModel(
            parts=[
                _StoredPart(
                    file=files[p.predictor],
                    weight=np.array(p.weight).tolist(),
                    parameters=p.parameters,
                    validation=p.validation,
                )
                for p in model.parts
            ],
            calibration=model.calibration,
            example_probabilities=model.predict_table(examples).tolist(),
            probe_probabilities=model.predictions(probe_rows(model.encoder, probes)).tolist()
            if probes
            else (),
            expected_shares=model.expected,
            importances=model.importances,
        )
        for name, model in models.items()
    }
    checksums = {path.name: file_checksum(path) for path in sorted(folder.iterdir())}
    content = _Contents(models=stored, lineage=lineage, checksums=checksums).model_dump(mode="json")
    (folder / MODEL_FILE).write_text(json.dumps(content | {"checksum": _checksum(content)}, indent=1))


def load_model(folder: Path, choice: str | None = None, *, as_trained: bool = False) -> Model:
    """`as_trained` leaves out the outcomes that the folder has observed since."""
    prepare_for_forks()
    encoder = load_encoder(folder)
    with _naming_damage(folder):
        contents = _contents(folder)
        stored = _chosen(contents, choice, folder)
        parts = [
            Part(
                np.array(p.weight) if isinstance(p.weight, tuple) else p.weight,
                Predictor.from_bytes((folder / p.file).read_bytes()),
                p.parameters,
                p.validation,
            )
            for p in stored.parts
        ]
        learned = (stored.calibration, stored.expected_shares, stored.importances)
        model = Recommender(encoder, parts) if encoder.catalogue else Model(encoder, parts, *learned)
        model.lineage = _lineage(contents, encoder, folder)
        examples = ArrowTable(pyarrow.parquet.read_table(folder / EXAMPLES_FILE))
        # This also compiles kernels and builds look-up tables, which each worker would at its first request.
        unjoined = model.with_encoder(replace(model.encoder, sides=()))  # The examples are joined already.
        _require_as_stored(unjoined.predict_table(examples), stored.example_probabilities)
        if PROBES_FILE in contents.checksums:
            rows = probe_rows(model.encoder, load_probes(encoder, folder))
            _require_as_stored(model.predictions(rows), stored.probe_probabilities)
    model.examples = _without_raw_rows(examples, encoder)
    if not as_trained:
        model.encoder = with_observed(model.encoder, folder)
    return model


def load_encoder(folder: Path) -> Encoder:
    """The encoder of all the folder's models, once every file has been checked."""
    with _naming_damage(folder):
        for name, checksum in _contents(folder).checksums.items():
            if file_checksum(folder / name) != checksum:
                raise ValueError(f"{name} has changed, or is cut short")
        return Encoder.load(folder)


def choices_in(folder: Path) -> list[str]:
    with _naming_damage(folder):
        return list(_contents(folder).models)


def require_agreement(found: Array, expected: Array, what: str) -> None:
    # An amount is the exponential of its logit, and so errs in proportion to its size.
    gap = (np.abs(found - expected) / np.where(np.abs(expected) > 1, 10 * np.abs(expected), 1)).max(initial=0)
    if np.isnan(gap) or gap > TOLERANCE:
        raise AutoCTRError(f"{what} differs from the search's own predictions by up to {gap:.2g}")


def _require_as_stored(found: Array, stored: _Predictions) -> None:
    expected = np.array(stored)
    is_close = np.isclose(found, expected, _LOADING_TOLERANCE, _LOADING_TOLERANCE * np.abs(expected).mean())
    if np.mean(~is_close.reshape(len(found), -1).all(axis=1)) > _MAX_ODD_SHARE:
        gap = np.abs(found - expected).max()
        raise ValueError(f"its predictions are up to {gap:.2g} from those that it gave when it was stored")


def _without_raw_rows(examples: ArrowTable, encoder: Encoder) -> ArrowTable:
    return examples if encoder.catalogue else made_up_examples(encoder.schema, examples.names)


def _lineage(contents: _Contents, encoder: Encoder, folder: Path) -> Lineage:
    if contents.lineage is None:
        return Lineage.estimated(encoder)
    names = [name for name in contents.checksums if name.startswith("sketch-")]
    return contents.lineage.replace(sketches=tuple(Sketch.load(folder / name) for name in names))


def _contents(folder: Path) -> _Contents:
    content = json.loads((folder / MODEL_FILE).read_bytes())
    check_format(content, FORMAT, f"the model in {folder}")
    checksum = content.pop("checksum", None)
    if content["format"] > 2 and checksum != _checksum(content):
        raise ValueError(f"{MODEL_FILE} has changed")
    return _Contents.model_validate(content)


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _chosen(contents: _Contents, choice: str | None, folder: Path) -> _StoredModel:
    if choice is not None and choice not in contents.models:
        raise InputError(f"{folder} holds no {choice!r} model; {suggest(choice, contents.models)}")
    return contents.models[choice or next(iter(contents.models))]


@contextmanager
def _naming_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(
            f"the model in {folder} is damaged: {Path(error.filename).name} is missing"
        ) from None
    except json.JSONDecodeError as error:
        raise InputError(f"the model in {folder} is damaged: {MODEL_FILE} is not JSON ({error})") from None
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"the model in {folder} is damaged: {' '.join(str(error).split())}") from None
