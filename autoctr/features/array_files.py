"""NumPy files that are written once and then memory-mapped."""

import math
from pathlib import Path

import numpy as np
import pyarrow as pa

from autoctr.tasks.task import Array


def save_array(folder: Path, name: str, array: Array) -> None:
    array = np.ascontiguousarray(array)
    with (folder / f"{name}.npy").open("wb") as file:
        # `np.save` hides the cause of a failed write, and a full disk must be told from other faults.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def map_array(folder: Path, name: str) -> Array:
    """A read-only view of the file. NumPy's own maps each hold a file open, and fields may be thousands."""
    with pa.memory_map(str(folder / f"{name}.npy")) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        array = np.frombuffer(file.read_buffer(), dtype, math.prod(shape)).reshape(shape)
    array.flags.writeable = False
    return array


def map_if_saved(folder: Path, name: str) -> Array | None:
    return map_array(folder, name) if (folder / f"{name}.npy").exists() else None
