"""A model's state in a file with no name, which processes share and no kill leaves behind."""

import json
import mmap
import os
import tempfile
from typing import IO

import numpy as np

from autoctr.server.contract import State

_ALIGNMENT = 64


def write_snapshot(state: State) -> IO[bytes]:
    """The arrays come first, and then a line that gives their places. Close the file once it is replaced."""
    file = _nameless_file()
    layout = {}
    for name, array in state.items():
        file.write(bytes(-file.tell() % _ALIGNMENT))
        layout[name] = (array.shape, array.dtype.str, file.tell())
        array.tofile(file)
    file.write(b"\n" + json.dumps(layout).encode())
    file.flush()
    return file


def map_snapshot(descriptor: int) -> State:
    # Compiled kernels ask for writable arrays. Pages that no one writes stay shared.
    memory = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
    # Each page is read once here, so that no request pays for its fault.
    np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE].max()
    layout = json.loads(memory[memory.rfind(b"\n") :])
    return {name: np.ndarray(shape, dtype, memory, offset) for name, (shape, dtype, offset) in layout.items()}


def _nameless_file() -> IO[bytes]:
    return (
        os.fdopen(os.memfd_create("state"), "w+b")
        if hasattr(os, "memfd_create")
        else tempfile.TemporaryFile()
    )
