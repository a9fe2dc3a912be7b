"""The items that a retrieval model chooses from, and what side tables say of them and of the users."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.numpy

from autoctr.features.vocabulary import Vocabulary
from autoctr.rows import SIGNALS, FieldRows, Items, Ragged, Rows
from autoctr.tasks.task import Array

ITEMS_FILE = "items.parquet"
_ARRAYS_FILE = "catalogue.safetensors"


@dataclass(frozen=True, eq=False)
class Catalogue:
    vocabulary: Vocabulary
    names: pa.Array
    """Each item's own id from id 1 on, as the log has it."""
    items: Items
    users: Vocabulary
    """The users that a side table has."""
    user_traits: Ragged
    """A list for each of their ids. Other users have the id 0, and so an empty list."""

    def rows(self, users: Array, chosen: Array, histories: Ragged, seen: Ragged) -> Rows:
        """`users` holds keys, and the others hold ids of items."""
        no_signals = np.broadcast_to(np.float16(0), (len(users), len(SIGNALS)))
        no_ids = np.zeros(len(users), np.int32)
        lists = (histories, seen, self.user_traits[self.users.lookup(users)])
        fields = (FieldRows(chosen, no_signals), *(FieldRows(no_ids, no_signals, own) for own in lists))
        return Rows(fields, np.ones(len(users), np.uint8), items=self.items)

    @property
    def n_bytes(self) -> int:
        return self.names.nbytes + sum(array.nbytes for array in self._arrays.values())

    @property
    def _arrays(self) -> dict[str, Array]:
        return {
            "keys": self.vocabulary.keys,
            "counts": self.vocabulary.counts,
            "traits": self.items.traits,
            "is_timed": np.array([self.items.is_timed]),
            "users": self.users.keys,
            "user_offsets": self.user_traits.offsets,
            "user_traits": self.user_traits.values,
        }

    def save(self, folder: Path) -> None:
        pyarrow.parquet.write_table(pa.table({"item": self.names}), folder / ITEMS_FILE)
        (folder / _ARRAYS_FILE).write_bytes(safetensors.numpy.save(self._arrays))

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays = safetensors.numpy.load_file(folder / _ARRAYS_FILE)
        return cls(
            Vocabulary(arrays["keys"], arrays["counts"]),
            pyarrow.parquet.read_table(folder / ITEMS_FILE)["item"].combine_chunks(),
            Items(arrays["traits"], bool(arrays["is_timed"][0])),
            Vocabulary(arrays["users"], np.ones(len(arrays["users"]), np.int64)),
            Ragged(arrays["user_offsets"], arrays["user_traits"]),
        )
