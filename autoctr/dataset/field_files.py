"""The files of prepared fields. The names of a field's files begin with its index, which they do not hold.

Ids take the fewest bytes that hold them. Of the signals, only those that do not follow from the id are stored
for each row. Earlier releases stored int32 ids and all signals, and their files are read as they are.
"""

import json
from pathlib import Path

import numpy as np

from autoctr.features.encoder import Encoder, FieldEncoder
from autoctr.features.feature import Arrays
from autoctr.host import IS_WINDOWS
from autoctr.packed import Coded, Narrowed, Spliced, Stored
from autoctr.rows import FieldRows, Ragged, map_array, map_if_saved, save_array


def load_encoder(folder: Path) -> Encoder:
    """Its arrays are mapped, so that a search's processes share them. Windows could not then move them."""
    return Encoder.load(folder) if IS_WINDOWS else Encoder.load(folder, read=_mapped_tensors)


def _mapped_tensors(path: Path) -> Arrays:
    """A safetensors file's arrays, which its own reader would copy. A page is copied only when written."""
    content = np.asarray(np.memmap(path, np.uint8, mode="c"))
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    arrays = {}
    for name, entry in json.loads(content[8:start].tobytes()).items():
        kind, n_bits = entry["dtype"][0].lower(), entry["dtype"][1:]
        dtype = np.dtype(bool if entry["dtype"] == "BOOL" else f"{kind}{int(n_bits) // 8}")
        arrays[name] = content[start:][slice(*entry["data_offsets"])].view(dtype).reshape(entry["shape"])
    return arrays


def save_field(folder: Path, index: int, rows: FieldRows) -> None:
    """The rows are as `FieldEncoder.fit` gives them, or a slice of those."""
    ids, signals = rows.stored("ids"), rows.stored("signals")
    assert isinstance(ids, Narrowed)
    save_array(folder, f"{index}.ids", ids.ids)
    layout = []
    for number, part in enumerate(signals.parts if isinstance(signals, Spliced) else [signals]):
        assert isinstance(part, Coded)
        save_array(folder, f"{index}.signals-{number}", part.table)
        for signal, column in part.own.items():
            save_array(folder, f"{index}.signals-{number}-{signal}", np.asarray(column))
        layout.append({"n_rows": len(part), "own": list(part.own)})
    (folder / f"{index}.signals.json").write_text(json.dumps(layout), encoding="utf-8")
    if rows.tokens is not None:
        save_array(folder, f"{index}.offsets", rows.tokens.offsets)
        save_array(folder, f"{index}.tokens", rows.tokens.values)


def save_past(folder: Path, index: int, past: Stored) -> None:
    if isinstance(past, Coded):
        save_array(folder, f"{index}.past-codes", np.asarray(past.codes))
        past = past.table
    save_array(folder, f"{index}.past", np.asarray(past))


def load_field(folder: Path, index: int, encoder: FieldEncoder) -> FieldRows:
    ids = load_ids(folder, index)
    tokens = None
    if encoder.tokens is not None:
        tokens = Ragged(map_array(folder, f"{index}.offsets"), map_array(folder, f"{index}.tokens"))
    signals = map_if_saved(folder, f"{index}.signals")
    return FieldRows(
        ids,
        load_signals(folder, index, ids) if signals is None else signals,
        tokens,
        encoder.vectors,
        None if encoder.counters is None else load_past(folder, index),
    )


def load_ids(folder: Path, index: int) -> Stored:
    ids = map_array(folder, f"{index}.ids")
    return ids if ids.dtype == np.int32 else Narrowed(ids)


def load_signals(folder: Path, index: int, ids: Stored) -> Spliced[Coded]:
    parts = []
    start = 0
    layout = json.loads((folder / f"{index}.signals.json").read_text(encoding="utf-8"))
    for number, part in enumerate(layout):
        name = f"{index}.signals-{number}"
        own = {signal: map_array(folder, f"{name}-{signal}") for signal in part["own"]}
        parts.append(Coded(ids[start : start + part["n_rows"]], map_array(folder, name), own))
        start += part["n_rows"]
    return Spliced(tuple(parts))


def load_past(folder: Path, index: int) -> Stored:
    lines, codes = map_array(folder, f"{index}.past"), map_if_saved(folder, f"{index}.past-codes")
    return lines if codes is None else Coded(codes, lines)
