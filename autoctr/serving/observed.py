"""The outcomes that a stored model has taken in since it was trained. They are one file beside its own."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from filelock import FileLock

from autoctr.data.arrays import Array
from autoctr.data.encoding.encoder import Encoder
from autoctr.data.encoding.feedback import observe
from autoctr.data.readers.table import Table
from autoctr.errors import InputError
from autoctr.storage import Store

OBSERVED_FILE = "observed.safetensors"
_N_DIGESTS = 1000


def with_observed(encoder: Encoder, folder: Path) -> Encoder:
    arrays = _read(folder)
    return encoder.with_stored_pasts(arrays) if arrays else encoder


def observe_in_folder(folder: Path, encoder: Encoder, table: Table) -> tuple[int, Encoder]:
    """Add a file's outcomes to those that the folder holds. Returns their number, and the new encoder."""
    with FileLock(folder / "observed.lock"):
        arrays = _read(folder)
        digest = np.frombuffer(hashlib.sha256(table.digest.encode()).digest()[:8], np.uint64)
        digests = arrays.get("digests", digest[:0])
        if digest in digests:
            raise InputError(f"the model has taken in {table.title} already, and would count it twice")
        encoder = encoder.with_stored_pasts(arrays) if arrays else encoder
        n_rows = observe(encoder, table)
        arrays = encoder.past_arrays() | {"digests": np.append(digests, digest)[-_N_DIGESTS:]}
        Store(folder).write(OBSERVED_FILE, safetensors.numpy.save(arrays | {"checksum": _checksum(arrays)}))
    return n_rows, encoder


def _read(folder: Path) -> dict[str, Array]:
    if not (folder / OBSERVED_FILE).exists():
        return {}
    try:
        arrays = safetensors.numpy.load((folder / OBSERVED_FILE).read_bytes())
        if np.array_equal(arrays.pop("checksum"), _checksum(arrays)):
            return arrays
    except (safetensors.SafetensorError, LookupError):
        pass
    raise InputError(
        f"{folder / OBSERVED_FILE} is damaged. Remove it, and the model knows the outcomes of training alone"
    )


def _checksum(arrays: Mapping[str, Array]) -> Array:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].data)
    return np.frombuffer(digest.digest(), np.uint8)
