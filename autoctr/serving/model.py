"""A finished model, and the folder that holds it: JSON and safetensors, with no pickle."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from autoctr.config import check_format
from autoctr.data.arrays import Array, Rows
from autoctr.data.encoder import Encoder
from autoctr.data.readers.formats import open_table
from autoctr.data.readers.table import FrameTable, Table
from autoctr.errors import InputError
from autoctr.models.feed import Feed, score
from autoctr.models.network import Network
from autoctr.storage import staged

FORMAT = 1
MODEL_FILE = "model.json"


class Model:
    """Scores raw rows. Get one from `autoctr.load`."""

    def __init__(self, encoder: Encoder, members: Sequence[tuple[float, Network]]) -> None:
        n_fields = max(len(network.spec.fields) for _, network in members)
        self.encoder = replace(encoder, fields=encoder.fields[:n_fields])
        self.members = list(members)

    def predict(self, rows: pd.DataFrame | str | PathLike[str]) -> Array:
        """The click probability of each row of a frame or a file, in order.

        Column order and extra columns do not matter. Unseen and missing values always score.
        """
        table = FrameTable(rows) if isinstance(rows, pd.DataFrame) else open_table(Path(rows))
        return np.concatenate([np.zeros(0), *self.predict_batches(table)])

    def predict_batches(self, table: Table) -> Iterator[Array]:
        for rows in self.encoder.encode(table, labelled=False):
            yield np.exp(-np.logaddexp(0, -self.corrected_logits(rows)))

    def corrected_logits(self, rows: Rows) -> Array:
        """For real traffic, in which no non-clicks were thinned out."""
        return self.logits(rows) + math.log(self.encoder.schema.negative_rate)

    def logits(self, rows: Rows) -> Array:
        total = np.zeros(len(rows))
        for weight, network in self.members:
            total += weight * score(network, Feed(rows, network.spec)).double().numpy()
        return total

    def save(self, folder: Path) -> None:
        with staged(folder) as draft:
            draft.mkdir()
            self.encoder.save(draft)
            members = []
            for index, (weight, network) in enumerate(self.members):
                (draft / f"member-{index}.safetensors").write_bytes(network.to_bytes())
                members.append({"file": f"member-{index}.safetensors", "weight": weight})
            (draft / MODEL_FILE).write_text(json.dumps({"format": FORMAT, "members": members}, indent=1))

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            description = json.loads((folder / MODEL_FILE).read_text())
            check_format(description, FORMAT, f"the model in {folder}")
            members = [
                (member["weight"], Network.from_bytes((folder / member["file"]).read_bytes()))
                for member in description["members"]
            ]
            return cls(Encoder.load(folder), members)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            raise InputError(f"the model in {folder} is damaged: {error}") from None
