"""NumPy files that are written once and then memory-mapped."""

from pathlib import Path

import numpy as np

from autoctr.data.arrays import Array


def save_array(folder: Path, name: str, array: Array) -> None:
    with (folder / f"{name}.npy").open("wb") as file:
        # `np.save` hides the cause of a failed write, and a full disk must be told from other faults.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(np.ascontiguousarray(array).data)


def map_array(folder: Path, name: str) -> Array:
    return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))


def map_if_saved(folder: Path, name: str) -> Array | None:
    return map_array(folder, name) if (folder / f"{name}.npy").exists() else None
