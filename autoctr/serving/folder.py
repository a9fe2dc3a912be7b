"""The folder that holds a model: JSON, safetensors, NumPy, Arrow and Parquet, with no pickle."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet
from safetensors import SafetensorError

from autoctr.config import Config, Value, check_format
from autoctr.data.arrays import Array
from autoctr.data.encoding.encoder import Encoder
from autoctr.data.prepared.folder import EXAMPLES_FILE
from autoctr.data.readers.table import ArrowTable
from autoctr.errors import AutoCTRError, InputError, suggest
from autoctr.models.predictor import Predictor
from autoctr.serving.concurrency import prepare_for_forks
from autoctr.serving.model import Model, Part
from autoctr.serving.observed import with_observed
from autoctr.serving.recommender import Recommender
from autoctr.serving.shares import Shares
from autoctr.storage import file_checksum, staged
from autoctr.tasks.task import Calibration

FORMAT = 2
MODEL_FILE = "model.json"
TOLERANCE = 1e-5


class _StoredPart(Config):
    file: str
    weight: float | tuple[float, ...]
    parameters: dict[str, Value]
    validation: int | None = None


class _StoredModel(Config):
    parts: tuple[_StoredPart, ...]
    calibration: Calibration
    example_probabilities: tuple[float | tuple[float, ...], ...]
    expected_shares: dict[str, Shares] | None = None
    importances: dict[str, float] = {}  # noqa: RUF012


class _Contents(Config):
    format: int = FORMAT
    models: dict[str, _StoredModel]
    """The first is the one that is loaded unless another is asked for."""
    checksums: dict[str, str]


def save_models(folder: Path, models: Mapping[str, Model], examples: ArrowTable) -> None:
    with staged(folder) as draft:
        write_models(draft, models, examples)


def write_models(folder: Path, models: Mapping[str, Model], examples: ArrowTable) -> None:
    """Write models to a new folder. They share the encoder, and any predictor that two of them hold."""
    folder.mkdir()
    models = {name: model.copy() for name, model in models.items()}  # Another thread may be observing.
    encoders = sorted((model.encoder for model in models.values()), key=lambda encoder: len(encoder.fields))
    followed = max(encoders, key=lambda encoder: len(encoder.pasts))
    replace(encoders[-1], timeline=followed.timeline).with_pasts(followed.pasts).save(folder)
    pyarrow.parquet.write_table(examples.content, folder / EXAMPLES_FILE)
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
            expected_shares=model.expected,
            importances=model.importances,
        )
        for name, model in models.items()
    }
    checksums = {path.name: file_checksum(path) for path in sorted(folder.iterdir())}
    (folder / MODEL_FILE).write_text(_Contents(models=stored, checksums=checksums).model_dump_json(indent=1))


def load_model(folder: Path, choice: str | None = None, *, as_trained: bool = False) -> Model:
    """`as_trained` leaves out the outcomes that the folder has observed since."""
    prepare_for_forks()
    encoder = load_encoder(folder)
    encoder = encoder if as_trained else with_observed(encoder, folder)
    with _naming_damage(folder):
        stored = _chosen(_contents(folder), choice, folder)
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
    model.examples, _ = load_examples(folder, choice)
    # Kernels are compiled and look-up tables built now, and not in each worker at its first request.
    model.predict_table(model.examples)
    return model


def load_encoder(folder: Path) -> Encoder:
    """The encoder of all the folder's models, once every file has been checked."""
    with _naming_damage(folder):
        for name, checksum in _contents(folder).checksums.items():
            if file_checksum(folder / name) != checksum:
                raise ValueError(f"{name} has changed, or is cut short")
        return Encoder.load(folder)


def load_examples(folder: Path, choice: str | None = None) -> tuple[ArrowTable, Array]:
    """Return the raw example rows, and the probabilities that the model gave them when it was made."""
    with _naming_damage(folder):
        stored = _chosen(_contents(folder), choice, folder)
        rows = pyarrow.parquet.read_table(folder / EXAMPLES_FILE)
        return ArrowTable(rows), np.array(stored.example_probabilities)


def choices_in(folder: Path) -> list[str]:
    with _naming_damage(folder):
        return list(_contents(folder).models)


def require_agreement(found: Array, expected: Array, what: str) -> None:
    # An amount is the exponential of its logit, and so errs in proportion to its size.
    gap = (np.abs(found - expected) / np.where(np.abs(expected) > 1, 10 * np.abs(expected), 1)).max(initial=0)
    if np.isnan(gap) or gap > TOLERANCE:
        raise AutoCTRError(f"{what} differs from the search's own predictions by up to {gap:.2g}")


def _contents(folder: Path) -> _Contents:
    content = json.loads((folder / MODEL_FILE).read_bytes())
    check_format(content, FORMAT, f"the model in {folder}")
    return _Contents.model_validate(content)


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
