"""Scores lists of recommended items by the one item that each row's user went on to choose."""

import numpy as np

from autoctr.tasks.measurement import Measurement
from autoctr.tasks.task import Array

TOP = 10
"""The length of the lists by which a search is scored."""


def measurements(chosen: Array, lists: Array) -> dict[str, Measurement]:
    """`lists` is [rows, places], best first. Each row is another user's."""
    hits = lists == chosen[:, None]
    gains = {"recall": hits.sum(axis=1), "ndcg": hits @ (1 / np.log2(2 + np.arange(lists.shape[1])))}
    return {name: Measurement.of_mean(values.astype(np.float64), None) for name, values in gains.items()}


def coverage(lists: Array, n_items: int) -> float:
    """The share of the items that are in some list. The id 0 is no item."""
    return np.count_nonzero(np.unique(lists)) / n_items
