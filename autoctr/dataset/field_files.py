"""The files that hold each field's rows."""

from pathlib import Path

import numpy as np

from autoctr.features.array_files import map_array, save_array
from autoctr.features.encoder import Encoder
from autoctr.features.fields import Field
from autoctr.features.vocabulary import Vocabulary
from autoctr.rows import UNKNOWN_ID, FieldRows, Ragged
from autoctr.tasks.task import Array


def save_field(folder: Path, index: int, rows: FieldRows) -> None:
    save_array(folder, f"{index}.ids", rows.ids)
    save_array(folder, f"{index}.signals", rows.signals)
    if rows.tokens is not None:
        save_array(folder, f"{index}.offsets", rows.tokens.offsets)
        save_array(folder, f"{index}.tokens", rows.tokens.values)
    if rows.past is not None:
        save_array(folder, f"{index}.past", rows.past)


def load_fields(folder: Path, encoder: Encoder) -> tuple[FieldRows, ...]:
    return tuple(
        FieldRows(
            map_array(folder, f"{index}.ids"),
            map_array(folder, f"{index}.signals"),
            Ragged(map_array(folder, f"{index}.offsets"), map_array(folder, f"{index}.tokens"))
            if field.tokens is not None
            else None,
            field.vectors,
            None if field.past is None else map_array(folder, f"{index}.past"),
        )
        for index, field in enumerate(encoder.fields)
    )


def save_unseen_keys(folder: Path, index: int, field: Field, values: Array | Ragged, rows: FieldRows) -> None:
    """Keep the keys that have no id. With those of the vocabulary, they give back every row's key."""
    save_array(folder, f"{index}.unseen", field.keys(values[np.flatnonzero(rows.ids == UNKNOWN_ID)]))
    if isinstance(values, Ragged) and rows.tokens is not None:
        save_array(folder, f"{index}.unseen_tokens", values.values[rows.tokens.values == UNKNOWN_ID])


def restored_keys(folder: Path, unseen: str, vocabulary: Vocabulary, ids: Array) -> Array:
    """The key of each id, with those from the file `unseen` where there is no id."""
    keys = vocabulary.keys_of(ids)
    keys[ids == UNKNOWN_ID] = map_array(folder, unseen)
    return keys
