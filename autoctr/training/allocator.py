"""Keeps the memory that one step frees for the next."""

import ctypes
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MAX_KEPT_BYTES = 256 << 20
_MAX_KEPT_BLOCK = 32 << 20


def keep_freed_memory() -> None:
    """Stop glibc from returning freed memory, whose page faults take a sixth of a small network's step.

    It cannot be undone, so it is only for autoctr's own processes: the command and Ray's workers.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_KEPT_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_KEPT_BLOCK)
