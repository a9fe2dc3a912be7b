"""Lets threads, and processes that are forked after a load, share one model."""

import os
import threading
from collections.abc import Sized
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from autoctr.features.feature import LOCK

SMALL_BATCH_ROWS = 2048
"""Up to here most of a call is spent in Python, which runs one thread at a time."""

_small_batch_lock = threading.Lock()


def lock_for(rows: object) -> AbstractContextManager[object]:
    """Return the lock under which small batches are scored, or one that does nothing for other input.

    Threads that score small batches side by side pass the GIL to and fro at every array operation, which
    costs more than they gain.
    """
    is_small = isinstance(rows, Sized) and not isinstance(rows, str) and len(rows) <= SMALL_BATCH_ROWS
    return _small_batch_lock if is_small else nullcontext()


@cache
def prepare_for_forks() -> None:
    """Make a forked process score on one thread: it would wait forever for its parent's OpenMP threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_start_child)
        # A child must not begin with a past that another thread has half changed.
        os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


def _start_child() -> None:
    global _small_batch_lock
    _small_batch_lock = threading.Lock()  # A thread of the parent may have held the old one.
    torch.set_num_threads(1)
