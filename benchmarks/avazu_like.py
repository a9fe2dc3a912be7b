"""Generates a log with the columns, cell widths and long tails of Avazu's, and with known true logits."""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from autoctr.rows import cross_keys
from autoctr.storage import staged
from autoctr.tasks.task import Array

# How many values each field can take. At 40 million rows, about 7 million addresses occur.
NUMBERED = {"C1": 7, "banner_pos": 7, "device_type": 5, "device_conn_type": 4, "C14": 2600, "C15": 8}
NUMBERED |= {"C16": 9, "C17": 435, "C18": 4, "C19": 68, "C20": 172, "C21": 60}
HEXADECIMAL = {"site_id": 4700, "site_domain": 7700, "site_category": 26, "app_id": 8500, "app_domain": 560}
HEXADECIMAL |= {"app_category": 36, "device_id": 3_500_000, "device_ip": 25_000_000, "device_model": 8200}
PAIRS = [("site_category", "C18"), ("app_category", "banner_pos"), ("C21", "device_conn_type")]
TASTES = [("site_id", "C14"), ("app_id", "C17"), ("device_model", "C19"), ("device_id", "app_category")]
"""Each of these pairs has a latent factor model's effect."""
WANDERING = ["C14", "site_id"]
"""Their effects change over the days."""
_N_FACTORS = 4
_CHUNK_ROWS = 500_000
_N_HOURS = 240


class Chunk(NamedTuple):
    rows: Array
    hours: Array
    ranks: dict[str, Array]
    logits: Array
    """The truth."""
    clicks: Array


def chunks(n_rows: int, first_row: int = 0) -> Iterator[Chunk]:
    """From the chunk that holds `first_row` on."""
    for start in range(first_row - first_row % _CHUNK_ROWS, n_rows, _CHUNK_ROWS):
        random = np.random.default_rng(start)
        rows = np.arange(start, min(n_rows, start + _CHUNK_ROWS))
        hours = rows * _N_HOURS // n_rows
        sizes = NUMBERED | HEXADECIMAL
        ranks = {name: ((n + 1) ** random.random(len(rows))).astype(np.int64) for name, n in sizes.items()}
        logits = _true_logits(ranks, hours)
        yield Chunk(rows, hours, ranks, logits, (random.logistic(size=len(rows)) < logits).astype(np.int8))


def _true_logits(ranks: dict[str, Array], hours: Array) -> Array:
    logits = 0.15 * np.sin(2 * np.pi * hours / 24) - 2.1
    for place, values in enumerate(ranks.values()):
        logits += 0.2 * _effect(place, values)
    for first, second in PAIRS:
        logits += 0.3 * _effect(0, ranks[first], ranks[second])
    for (place, (first, second)), factor in product(enumerate(TASTES), range(_N_FACTORS)):
        salt = 100 + 2 * (_N_FACTORS * place + factor)
        logits += 0.2 * _effect(salt, ranks[first]) * _effect(salt + 1, ranks[second])
    for place, name in enumerate(WANDERING):
        logits += 0.3 * np.sin(2 * np.pi * hours / _N_HOURS + np.pi * _effect(200 + place, ranks[name]))
    return logits


def write_log(path: Path, n_rows: int) -> None:
    with staged(path) as draft, draft.open("wb") as file:
        for rows, hours, ranks, _, clicks in chunks(n_rows):
            columns = {
                "id": cross_keys([rows]),
                "click": clicks,
                "hour": 14102100 + hours // 24 * 100 + hours % 24,
                **{name: 1000 + ranks[name] for name in NUMBERED},
                **{name: _hexadecimal(ranks[name]) for name in HEXADECIMAL},
            }
            options = pyarrow.csv.WriteOptions(include_header=not rows[0], quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def _effect(salt: int, *values: Array) -> Array:
    """A fixed number for each combination of values, with mean 0 and variance 1."""
    return (cross_keys([values[0] + (salt << 32), *values[1:]]) >> np.uint64(40)) / 2**24 * 12**0.5 - 3**0.5


def _hexadecimal(ranks: Array) -> pa.Array:
    text = (ranks * 2654435761).astype(np.uint32).tobytes().hex().encode()
    offsets = np.arange(0, len(text) + 1, 8, dtype=np.int32)
    return pa.StringArray.from_buffers(len(ranks), pa.py_buffer(offsets), pa.py_buffer(text))


if __name__ == "__main__":
    write_log(Path(sys.argv[1]), int(sys.argv[2]))
