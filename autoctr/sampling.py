"""Samples and folds of rows that keep each unit whole and hold both classes."""

import numpy as np

from autoctr.rows import Rows
from autoctr.tasks.task import Array


def sample_of(rows: Rows, size: int, seed: int | np.random.Generator = 0) -> Rows:
    """About `size` of the rows, in their order."""
    return rows if len(rows) <= size else rows[sampled_rows(rows, size, seed)]


def sampled_rows(rows: Rows, size: int, seed: int | np.random.Generator = 0) -> Array:
    """The row numbers of a random sample. Every n-th row would not do: labels may alternate."""
    random = np.random.default_rng(seed)
    is_chosen = np.zeros(len(rows), bool)
    if rows.units is None:
        is_chosen[random.choice(len(rows), min(size, len(rows)), replace=False)] = True
    else:
        is_chosen = (random.random(rows.units.max() + 1) < size / len(rows))[rows.units]
    weights = rows.by_label[0].weights
    for label in (0, 1):
        is_of_class = rows.clicks == label
        if weights is not None:
            is_of_class &= weights > 0
        if is_of_class.any() and not (is_chosen & is_of_class).any():
            row = int(np.argmax(is_of_class))
            is_chosen[row if rows.units is None else rows.units == rows.units[row]] = True
    return np.flatnonzero(is_chosen)


def folds_of(rows: Rows, n_folds: int, seed: int | np.random.Generator = 0) -> Array:
    """Each row's fold. Units with a click are dealt out apart, so every fold has its share of rare clicks."""
    units = np.arange(len(rows)) if rows.units is None else np.unique(rows.units, return_inverse=True)[1]
    has_click = np.bincount(units, rows.clicks) > 0
    order = np.lexsort([np.random.default_rng(seed).random(len(has_click)), has_click])
    folds = np.empty(len(order), np.uint8)
    folds[order] = np.arange(len(order)) % n_folds
    return folds[units]
