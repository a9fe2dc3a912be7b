"""Keeps the memory that one step frees for the next."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAX_KEPT_BYTES, _MAX_KEPT_BLOCK = 256 << 20, 32 << 20


def keep_freed_memory() -> None:
    """Otherwise glibc returns it to the system, and page faults take a sixth of a small network's step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_KEPT_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_KEPT_BLOCK)
