"""A finished model: an encoder, weighted networks and a calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from autoctr.config import Config, Value
from autoctr.data.arrays import Array, Rows, to_probabilities
from autoctr.data.encoding.encoder import Encoder
from autoctr.data.readers.formats import open_table
from autoctr.data.readers.table import BATCH_ROWS, ArrowTable, Table
from autoctr.errors import InputError
from autoctr.models.feed import logits_of
from autoctr.models.network import Network
from autoctr.serving.onnx_layout import onnx_inputs

RawRows: TypeAlias = pd.DataFrame | str | PathLike[str]


class Calibration(Config):
    scale: float = 1
    shift: float = 0

    def __call__(self, logits: Array) -> Array:
        return self.scale * logits + self.shift


@dataclass(frozen=True)
class Part:
    weight: float
    network: Network
    parameters: dict[str, Value]
    """What it was trained with, from which a refit trains it again."""


class Model:
    """Scores raw rows. Get one from `autoctr.load`; `predict` and `onnx_inputs` are public."""

    def __init__(
        self, encoder: Encoder, parts: Sequence[Part], calibration: Calibration | None = None
    ) -> None:
        self.encoder = encoder.first(max(len(part.network.spec.fields) for part in parts))
        self.parts, self.calibration = list(parts), calibration or Calibration()

    def predict(self, rows: RawRows) -> Array:
        """The click probability of each row of a frame or a file, in order.

        Column order and extra columns do not matter. Unseen and missing values always score.
        """
        is_frame = isinstance(rows, pd.DataFrame)
        return self.predict_table(ArrowTable.of_frame(rows) if is_frame else open_table(Path(rows)))

    def onnx_inputs(self, frame: pd.DataFrame) -> dict[str, Array]:
        """Raw rows as the inputs of the graph that `export` writes with the format `onnx`."""
        return self.onnx_inputs_of(ArrowTable.of_frame(frame))

    def predict_table(self, table: Table) -> Array:
        logits = map(self.corrected_logits, self.encoder.encode(table, labelled=False))
        return to_probabilities(np.concatenate([np.zeros(0), *logits]))

    def onnx_inputs_of(self, table: ArrowTable) -> dict[str, Array]:
        if not 0 < len(table.content) <= BATCH_ROWS:
            raise InputError(f"ONNX inputs are made for 1 to {BATCH_ROWS:,} rows, not {len(table.content):,}")
        [rows] = self.encoder.encode(ArrowTable(table.content.combine_chunks()), labelled=False)
        return onnx_inputs(rows, [part.network.spec for part in self.parts])

    def corrected_logits(self, rows: Rows) -> Array:
        """For real traffic, in which no non-clicks were thinned out."""
        return self.logits(rows) + math.log(self.encoder.schema.negative_rate)

    def logits(self, rows: Rows) -> Array:
        total = np.zeros(len(rows))
        for part in self.parts:
            total += part.weight * logits_of(part.network, rows)
        return self.calibration(total)
