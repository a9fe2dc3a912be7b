"""The folder that holds a model: JSON, safetensors, NumPy, Arrow and Parquet, with no pickle.

Reading and checking it needs neither torch nor Arrow.
"""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
from pydantic import Field
from safetensors import SafetensorError

from autoctr.config import Config, Value, check_format, file_checksum
from autoctr.errors import DamagedFileError, InputError, suggest
from autoctr.rows import Ragged
from autoctr.schema import Column
from autoctr.tasks.task import Array, Calibration

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 3
MODEL_FILE = "model.json"
EXAMPLES_FILE = "examples.parquet"
PROBES_FILE = "probes.safetensors"
OBSERVED_FILE = "observed.safetensors"
_VERSION_DIGITS = 12
_LOADING_TOLERANCE = 5e-4
"""Another machine rounds otherwise. It is relative, since probabilities may all be tiny."""
_MAX_ODD_SHARE = 0.1
"""That rounding can tip a few rows over a tree's threshold, or out of a beam."""

_Predictions = tuple[float | tuple[float, ...], ...]


class Shares(Config):
    unseen: float
    """The share of values that training did not see. A list counts each of its values."""
    missing: float
    """The share of rows in which the column is missing, or its list is empty."""


class Span(Config):
    column: Column
    first: float
    last: float
    """In seconds since 1970."""


class Lineage(Config):
    """What a model has learned from, and what it was chosen by. Formats 1 and 2 did not record it."""

    metric: str | None = None
    span: Span | None = None
    n_rows: float = 0
    rates: dict[str, float] = {}  # noqa: RUF012
    """The mean of each binary label and amount over the `n_rows` of its latest training, as sampled."""
    sketches: tuple[Any, ...] = Field((), exclude=True)
    """Arrow tables of the rows' hashes. Each is a file of its own."""


class StoredPart(Config):
    file: str
    weight: float | tuple[float, ...]
    parameters: dict[str, Value]
    validation: int | None = None


class StoredModel(Config):
    parts: tuple[StoredPart, ...]
    calibration: Calibration
    example_probabilities: _Predictions
    probe_probabilities: _Predictions = ()
    expected_shares: dict[str, Shares] | None = None
    importances: dict[str, float] = {}  # noqa: RUF012


class Contents(Config):
    format: int = FORMAT
    models: dict[str, StoredModel]
    """The first is the one that is loaded unless another is asked for."""
    lineage: Lineage | None = None
    checksums: dict[str, str]

    def to_json(self) -> str:
        content = self.model_dump(mode="json")
        return json.dumps(content | {"checksum": _checksum(content)}, indent=1)


class ModelFolder:
    """Use it within `naming_damage`, which words the errors of a folder that has changed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._json = json.loads((path / MODEL_FILE).read_bytes())
        check_format(self._json, FORMAT, f"the model in {path}")

    @cached_property
    def contents(self) -> Contents:
        return Contents.model_validate(_without_checksum(self._json))

    def require_intact(self) -> None:
        if name := _changed_file(self.path, self._json):
            raise ValueError(f"{name} has changed" + ("" if name == MODEL_FILE else ", or is cut short"))

    def model(self, choice: str | None) -> StoredModel:
        models = self.contents.models
        if choice is not None and choice not in models:
            raise InputError(f"{self.path} holds no {choice!r} model; {suggest(choice, models)}")
        return models[choice or next(iter(models))]

    def scorer_files(self, choice: str | None) -> list[Path]:
        """The files of the model's graph, if it was stored with one."""
        names = scorer_names(choice or next(iter(self._json["models"])))
        return [self.path / name for name in names if name in self._json["checksums"]]

    def plan_files(self, choice: str | None) -> list[str]:
        """The names of all that the model's plan is loaded from."""
        members = {part.file for stored in self.contents.models.values() for part in stored.parts}
        others = members - {part.file for part in self.model(choice).parts}
        others.update(name for model in self.contents.models for name in scorer_names(model))
        return [MODEL_FILE, *(name for name in self.contents.checksums if name not in others)]

    def copy_model(self, choice: str, target: Path) -> None:
        """To a new folder, without the others."""
        names = {*self.plan_files(choice), *scorer_names(choice)}
        checksums = {name: checksum for name, checksum in self.contents.checksums.items() if name in names}
        target.mkdir()
        for name in checksums:
            shutil.copyfile(self.path / name, target / name)
        alone = self.contents.replace(models={choice: self.model(choice)}, checksums=checksums)
        (target / MODEL_FILE).write_text(alone.to_json(), "utf-8")

    def keep_only(self, names: Collection[str]) -> None:
        """For a copy that has just these of the files."""
        self._list({name: checksum for name, checksum in self.contents.checksums.items() if name in names})

    def add(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            (self.path / name).write_bytes(content)
        self._list(self.contents.checksums | {name: file_checksum(self.path / name) for name in files})

    def _list(self, checksums: dict[str, str]) -> None:
        (self.path / MODEL_FILE).write_text(self.contents.replace(checksums=checksums).to_json(), "utf-8")

    def lineage(self) -> Lineage | None:
        import pyarrow.parquet

        if self.contents.lineage is None:
            return None
        files = [self.path / name for name in self.contents.checksums if name.startswith("sketch-")]
        return self.contents.lineage.replace(sketches=tuple(map(pyarrow.parquet.read_table, files)))

    def examples(self) -> "pa.Table":
        import pyarrow.parquet

        return pyarrow.parquet.read_table(self.path / EXAMPLES_FILE)

    def probes(self) -> dict[str, Array | Ragged]:
        """The parsed rows by which a copy is checked. They are made up, but of keys that the model knows."""
        arrays = safetensors.numpy.load((self.path / PROBES_FILE).read_bytes())
        probes: dict[str, Array | Ragged] = {}
        for name in (key.removeprefix("values.") for key in arrays if key.startswith("values.")):
            values, offsets = arrays[f"values.{name}"], arrays.get(f"offsets.{name}")
            probes[name] = values if offsets is None else Ragged(offsets, values)
        return probes


def scorer_names(choice: str) -> tuple[str, str]:
    return f"scorer-{choice}.onnx", f"scorer-{choice}.npz"


def model_version(path: Path) -> str:
    return file_checksum(path / MODEL_FILE)[:_VERSION_DIGITS]


def choices_in(path: Path) -> list[str]:
    with naming_damage(path):
        return list(ModelFolder(path).contents.models)


def observed_path(path: Path) -> Path:
    """The file of the outcomes that the folder has taken in since training, if it has."""
    return observed_aside(path) if observed_aside(path).exists() else path / OBSERVED_FILE


def observed_aside(path: Path) -> Path:
    """Where that file waits while a search's model is replaced."""
    return path.parent / f"{path.name}.{OBSERVED_FILE}"


def check_model(path: Path) -> None:
    """Raise unless a model's files have their checksums, as for any other file of a search."""
    try:
        changed = _changed_file(path, json.loads((path / MODEL_FILE).read_bytes()))
    except FileNotFoundError as error:
        raise DamagedFileError.missing(error.filename) from None
    except (ValueError, LookupError, TypeError):
        changed = MODEL_FILE
    if changed:
        raise DamagedFileError.unreadable(path / changed)


def require_as_stored(found: Array, stored: _Predictions) -> None:
    expected = np.array(stored)
    is_close = np.isclose(found, expected, _LOADING_TOLERANCE, _LOADING_TOLERANCE * np.abs(expected).mean())
    if np.mean(~is_close.reshape(len(found), -1).all(axis=1)) > _MAX_ODD_SHARE:
        gap = np.abs(found - expected).max()
        raise ValueError(f"its predictions are up to {gap:.2g} from those that it gave when it was stored")


@contextmanager
def naming_damage(folder: Path) -> Iterator[None]:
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


def _changed_file(path: Path, content: dict[str, Any]) -> str | None:
    """The first file that lacks its checksum. `content` is that of `MODEL_FILE`, which has its own too."""
    if content["format"] > 2 and content.get("checksum") != _checksum(_without_checksum(content)):
        return MODEL_FILE
    checksums = content["checksums"]
    return next((name for name in checksums if file_checksum(path / name) != checksums[name]), None)


def _without_checksum(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key != "checksum"}


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
