"""The rows by which a copy of a model is checked. They are made up, but of keys that the model knows."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from autoctr.features.encoder import Encoder
from autoctr.monitoring.typical import typical_values
from autoctr.rows import Ragged, Rows
from autoctr.runtime.model import Model
from autoctr.values.parsing import Values

PROBES_FILE = "probes.safetensors"
_N_PROBES = 100


def probes_for(model: Model) -> dict[str, Values]:
    """A retrieval model has none: its examples hold real items."""
    return typical_values(model.encoder, model.expected, _N_PROBES)


def probe_rows(encoder: Encoder, probes: Mapping[str, Values]) -> Rows:
    return Rows(encoder.encode_fields(probes, _N_PROBES), np.zeros(_N_PROBES, np.uint8))


def save_probes(probes: Mapping[str, Values], folder: Path) -> None:
    arrays = {}
    for name, values in probes.items():
        if isinstance(values, Ragged):
            arrays[f"offsets.{name}"] = values.offsets
            values = values.values
        arrays[f"values.{name}"] = values
    (folder / PROBES_FILE).write_bytes(safetensors.numpy.save(arrays))


def load_probes(encoder: Encoder, folder: Path) -> dict[str, Values]:
    arrays = safetensors.numpy.load((folder / PROBES_FILE).read_bytes())
    probes: dict[str, Values] = {}
    for column in encoder.columns:
        values = arrays[f"values.{column.name}"]
        probes[column.name] = (
            Ragged(arrays[f"offsets.{column.name}"], values) if column.holds_lists else values
        )
    return probes
