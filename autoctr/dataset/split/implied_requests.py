"""Finds requests that no column names: rows that share all of several columns, such as a user and a page."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from autoctr.dataset.split.requests import MAX_MEAN_SIZE, MIN_REQUESTS, keys_of
from autoctr.dataset.spool import Spool
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.keys import cross_keys

_MAX_ROWS = 200_000
_MAX_CELLS = 4_000_000
_MIN_STICKINESS = 0.45
"""A column that is constant over requests of two rows repeats the row above half the time, beyond chance."""
_SURE_ERRORS = 8
_MAX_MEAN_SIZE_BY_CLICKS = 30


@dataclass(frozen=True)
class ImpliedRequests:
    names: list[str]
    keys: Array
    """The rows of one request share a key."""
    reason: str


def find_implied_requests(columns: Sequence[Column], spool: Spool, labels: Array) -> ImpliedRequests | None:
    """Judge by the log's first rows, which keeps neighbours together."""
    n_rows = min(_MAX_ROWS, _MAX_CELLS // max(1, len(columns)))
    codes = {column: pd.factorize(keys_of(spool.load(column)[:n_rows]))[0] for column in columns}

    def joint_keys(shared: list[Column]) -> Array:
        keys = np.zeros(len(labels), np.uint64)
        for column in shared:
            keys = cross_keys([keys, keys_of(spool.load(column))])
        return keys

    if shared := _shared_by_neighbours(codes):
        runs = np.cumsum(_starts_run(joint_keys(shared)), dtype=np.uint64)
        return ImpliedRequests([column.name for column in shared], runs, "they follow each other")
    if shared := _shared_by_rivals(codes, labels[:n_rows]):
        reason = "a click on one makes a click on another less likely"
        return ImpliedRequests([column.name for column in shared], joint_keys(shared), reason)
    return None


def _shared_by_neighbours(codes: dict[Column, Array]) -> list[Column]:
    """Return the columns that stay the same over short runs of rows, unless the file is only sorted."""
    sticky = [column for column, own in codes.items() if _stickiness(own) >= _MIN_STICKINESS]
    if len(sticky) in (0, len(codes)):  # A request shows different things.
        return []
    is_start = _starts_run(_joint([codes[column] for column in sticky]))
    n_runs = np.count_nonzero(is_start)
    if n_runs < MIN_REQUESTS or not 1.5 <= len(is_start) / n_runs <= MAX_MEAN_SIZE:
        return []
    sizes = np.diff(np.flatnonzero(is_start), append=len(is_start))
    if sizes[sizes > MAX_MEAN_SIZE].sum() > len(is_start) / 2:  # Many tiny runs can hide a few huge ones.
        return []
    by_run = [codes[column][is_start] for column in sticky]
    is_sorted_by_one = any(_n_repeats(own) <= 0.02 * n_runs for own in by_run)
    random = np.random.default_rng(0)
    n_by_chance = _n_repeats(_joint([random.permutation(own) for own in by_run]))
    is_sorted_by_several = n_by_chance >= 10 and _n_repeats(_joint(by_run)) < n_by_chance / 10
    return [] if is_sorted_by_one or is_sorted_by_several else sticky


def _shared_by_rivals(codes: dict[Column, Array], labels: Array) -> list[Column]:
    """Return the columns whose rows compete for a click, as a positive does with its sampled negatives.

    Columns are added one at a time, for as long as that makes the rivalry surer.
    """
    if labels.min() == labels.max():
        return []
    residuals = (labels - labels.mean()) / labels.std()
    shared: list[Column] = []
    groups = np.zeros(len(labels), np.int64)
    rivalry = 0.0
    while others := [column for column in codes if column not in shared]:
        rivalries = {column: _rivalry(_joint([groups, codes[column]]), residuals) for column in others}
        best = max(rivalries, key=rivalries.__getitem__)
        if rivalries[best] <= 1.01 * rivalry:
            break
        shared.append(best)
        groups = _joint([groups, codes[best]])
        rivalry = rivalries[best]
    n_groups = groups.max() + 1
    # Groups that are hardly finer than one column are its users, say, who do come back.
    is_fine = all(n_groups >= 2 * (codes[column].max() + 1) for column in shared)
    is_small = len(labels) / n_groups <= _MAX_MEAN_SIZE_BY_CLICKS
    return shared if rivalry >= _SURE_ERRORS and is_fine and is_small else []


def _rivalry(groups: Array, residuals: Array) -> float:
    """Return by how many standard errors the labels of two rows in one group disagree more than by chance."""
    sizes = np.bincount(groups)
    sums = np.bincount(groups, residuals)
    agreement = (sums @ sums - residuals @ residuals) / 2
    n_pairs = int(sizes @ (sizes - 1)) // 2
    return float(-agreement / np.sqrt(max(1, n_pairs)))


def _stickiness(codes: Array) -> float:
    """Return how often a row repeats the one above, where 0 is chance and 1 is always."""
    chance = np.sum(np.square(np.bincount(codes) / len(codes)))
    return float((1 - _starts_run(codes).mean() - chance) / (1 - chance)) if chance < 1 else 0.0


def _starts_run(keys: Array) -> Array:
    return np.append(True, keys[1:] != keys[:-1])


def _joint(columns: Sequence[Array]) -> Array:
    """Number the combinations of these columns' codes from 0."""
    joint = columns[0]
    for codes in columns[1:]:
        joint = pd.factorize(joint * (codes.max() + 1) + codes)[0]
    return joint


def _n_repeats(codes: Array) -> int:
    return len(codes) - len(pd.unique(codes))
