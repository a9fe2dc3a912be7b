"""Cuts the missing validation and test rows out of the training rows."""

from typing import NamedTuple

import numpy as np

from autoctr.data.arrays import Array

HELD_OUT_SHARE = 0.1


class Cut(NamedTuple):
    parts: list[Array]
    """Row numbers: those that stay for training, then each held-out part."""
    method: str


def cut_rows(labels: Array, times: dict[str, Array], n_held_out: int, seed: int) -> Cut:
    """Hold out the latest rows if a time column allows it, and random ones if not."""
    complete = {name: values for name, values in times.items() if not np.isnan(values).any()}
    if complete:
        # An event comes after the other dates in its row, such as a birthday or a sign-up.
        name = max(complete, key=lambda name: np.median(complete[name]))
        if parts := _cut_by_time(labels, complete[name], n_held_out):
            return Cut(parts, f"by time ({name})")
    why = f" ({next(iter(times))} has missing or too few distinct times)" if times else ""
    return Cut(_cut_at_random(labels, n_held_out, seed), f"at random{why}")


def _cut_by_time(labels: Array, times: Array, n_held_out: int) -> list[Array] | None:
    """Equal times stay together, so a cut moves to the nearest change of time."""
    distinct, counts = np.unique(times, return_counts=True)
    shares_before = (np.cumsum(counts) - counts) / len(times)
    wanted = 1 - HELD_OUT_SHARE * np.arange(n_held_out, 0, -1)
    starts = [distinct[np.abs(shares_before - share).argmin()] for share in wanted]
    part_of_row = np.searchsorted(starts, times, side="right")
    parts = [np.flatnonzero(part_of_row == part) for part in range(n_held_out + 1)]
    are_sized = all(0.3 <= len(part) / len(times) / HELD_OUT_SHARE <= 2.5 for part in parts[1:])
    return parts if are_sized and all(0 < labels[part].sum() < len(part) for part in parts) else None


def _cut_at_random(labels: Array, n_held_out: int, seed: int) -> list[Array]:
    """Each part gets its share of both classes, so that rare clicks reach all of them."""
    random = np.random.default_rng(seed)
    part_of_row = np.zeros(len(labels), np.int8)
    for label in (0, 1):
        rows = random.permutation(np.flatnonzero(labels == label))
        size = max(1, round(len(rows) * HELD_OUT_SHARE))
        for part in range(n_held_out):
            part_of_row[rows[part * size : (part + 1) * size]] = part + 1
    return [np.flatnonzero(part_of_row == part) for part in range(n_held_out + 1)]
