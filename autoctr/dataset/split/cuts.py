"""Cuts the missing validation and test rows out of the training rows.

A cut gives each row its part: 0 for training, then 1 and 2 for the held-out parts, or `LEFT_OUT`.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.dataset.facts import SplitKind
from autoctr.dataset.log import PARTS
from autoctr.dataset.split.time_column import Clock
from autoctr.errors import InputError
from autoctr.rows import Rows
from autoctr.schema import Column, Split
from autoctr.tasks.task import Array
from autoctr.values.cells import CellError
from autoctr.values.numbers import to_numbers
from autoctr.values.times import to_times

HELD_OUT_SHARE = 0.1
LEFT_OUT = -1
_MIN_HELD_OUT_SHARE = 0.03
_MIN_TRAINING_SHARE = 0.3
_MAX_GAP_SHARE = 0.3


class Method(NamedTuple):
    """How the rows were split."""

    kind: SplitKind
    words: str

    @classmethod
    def by_time(cls, column: Column, detail: str = "") -> Self:
        return cls("time", f"by time ({column.name}){detail}")


Cut = tuple[Array, Method]


def parts_to_cut(given: Collection[str], *, needs_test: bool) -> list[str]:
    """The held-out parts that no file gives."""
    return [part for part in (PARTS[1:] if needs_test else ["valid"]) if part not in given]


def with_cut(parts: Array, to_cut: Sequence[str], choose: Callable[[Array, int], Cut]) -> Cut:
    """Each row's place in `PARTS`, or `LEFT_OUT`, once these parts are cut from the training rows.

    `choose` is told which rows train and how many parts are wanted, and returns a cut of those rows.
    """
    if not to_cut:
        return parts, Method("given", "as given")
    is_training = parts == 0
    cut, method = choose(is_training, len(to_cut))
    place_of_cut = np.array([0, *map(PARTS.index, to_cut), LEFT_OUT])  # `LEFT_OUT`, as an index, is the last.
    parts = parts.copy()
    parts[is_training] = place_of_cut[cut]
    return parts, method


def rows_by_part(parts: Array) -> Array:
    """The rows that are not left out: those that train, then validate, then test."""
    kept = np.flatnonzero(parts != LEFT_OUT)
    return kept[np.argsort(parts[kept], kind="stable")]


def cut_by_time(clock: Clock, n_cuts: int, split: Split, labels: Array | None = None) -> Array | None:
    """Hold out the newest rows, or return None if there are too few distinct times.

    Equal times stay together, so a cut moves to the nearest change of time. A row with no time trains.
    With `labels`, it moves on until its part has enough rows and two values of the label.
    """
    distinct, counts = np.unique(clock.times[~np.isnan(clock.times)], return_counts=True)
    if len(distinct) <= n_cuts:
        return None
    starts = _named_starts(clock, split, n_cuts, distinct)
    gap = clock.length_of(split.gap)
    shares_before = np.append(0, np.cumsum(counts)) / counts.sum()
    extremes = None if labels is None else pd.Series(labels).groupby(clock.times).agg(["min", "max"])
    while len(starts) < n_cuts:
        end = int(np.searchsorted(distinct, starts[0] - gap)) if starts else len(distinct)
        places = np.arange(n_cuts - len(starts), end)  # Each earlier part needs a time of its own.
        shares = shares_before[end] - shares_before[places]
        is_allowed = np.ones(len(places), bool)
        if extremes is not None:
            newest_first = extremes.iloc[places[::-1]]
            varies = (newest_first["min"].cummin() < newest_first["max"].cummax()).to_numpy()[::-1]
            is_allowed = varies & (shares >= _MIN_HELD_OUT_SHARE)
        if not is_allowed.any():
            return None
        starts.insert(0, distinct[places[is_allowed][np.abs(shares[is_allowed] - HELD_OUT_SHARE).argmin()]])
    parts = np.searchsorted(starts, np.nan_to_num(clock.times, nan=-np.inf), side="right").astype(np.int8)
    for start in starts:
        parts[(start - gap <= clock.times) & (clock.times < start)] = LEFT_OUT
    return parts


def usable_cut_by_time(clock: Clock, n_cuts: int, split: Split, rows: Rows) -> Array | None:
    """A cut whose parts are all large enough and can be scored. Gaps go if the log has no room for them."""
    first = rows.by_label[0]
    labels = first.labels if first.weights is None else np.where(first.weights > 0, first.labels, np.nan)
    for settings in dict.fromkeys([split, split.replace(gap=None)]):
        for needed in (None, labels):
            parts = cut_by_time(clock, n_cuts, settings, needed)
            if (
                parts is not None
                and np.mean(parts == LEFT_OUT) <= _MAX_GAP_SHARE
                and is_usable(parts, rows, n_cuts)
            ):
                return parts
    return None


def is_usable(parts: Array, rows: Rows, n_cuts: int) -> bool:
    """Whether each part has enough of the rows, and two values of the label."""
    first = rows.by_label[0]
    counted = Rows((), first.labels, first.weights)
    shares = [_MIN_TRAINING_SHARE, *[_MIN_HELD_OUT_SHARE / 2] * n_cuts]  # Rows with no time count here.
    for part, share in enumerate(shares):
        members = counted[parts == part]
        if len(members) < share * len(rows) or not rows.task.varies(members):
            return False
    return True


def cut_at_random(rows: Rows, n_cuts: int, seed: int) -> Array:
    """Hold out whole units. Those with a click are dealt out apart, so rare clicks reach every part."""
    random = np.random.default_rng(seed)
    if rows.units is None:
        parts = np.zeros(len(rows), np.int8)
        for label in (0, 1):
            shuffled = random.permutation(np.flatnonzero(rows.clicks == label))
            size = max(1, round(len(shuffled) * HELD_OUT_SHARE))
            for part in range(n_cuts):
                parts[shuffled[part * size : (part + 1) * size]] = part + 1
        return parts

    sizes = np.bincount(rows.units)
    has_click = np.bincount(rows.units, rows.clicks) > 0
    part_of_unit = np.zeros(len(sizes), np.int8)
    for is_in_stratum in (has_click, ~has_click & (sizes > 0)):
        waiting = random.permutation(np.flatnonzero(is_in_stratum))
        wanted = HELD_OUT_SHARE * sizes[waiting].sum()
        # One that would overfill a part, such as the main country, stays for training if others can go.
        waiting = waiting[np.argsort(sizes[waiting] > 2 * wanted, kind="stable")]
        for part in range(1, n_cuts + 1):
            if len(waiting) > 1:
                n_taken = 1 + np.abs(np.cumsum(sizes[waiting[:-1]]) - wanted).argmin()
                part_of_unit[waiting[:n_taken]] = part
                waiting = waiting[n_taken:]
    return part_of_unit[rows.units]


def cut_last_events(users: Array, n_cuts: int) -> Array:
    """Hold out each user's last rows, one for each part. A user's first row always trains."""
    by_user = pd.Series(users).groupby(users)
    is_long = by_user.transform("size").to_numpy() > n_cuts
    return is_long * np.maximum(0, n_cuts - by_user.cumcount(ascending=False).to_numpy())


def _named_starts(clock: Clock, split: Split, n_cuts: int, distinct: Array) -> list[float]:
    if len(split.at) > n_cuts:
        raise InputError("--split-at takes one time here, since only the validation rows are to be cut")
    if not split.at:
        return []
    cells = pa.array(split.at)
    try:
        if clock.column.role == "time":
            starts = to_times(cells, clock.column.replace(time_format=None))
        else:
            starts = to_numbers(cells, clock.column)
    except CellError as error:
        raise InputError(f"--split-at cannot read {split.at[error.row]!r}; write it as 2024-03-01") from None
    for text, start in zip(split.at, starts, strict=True):
        if not distinct[0] < start <= distinct[-1]:
            raise InputError(
                f"--split-at {text} leaves no rows on one side: {clock.column.name!r} runs from "
                f"{clock.describe(distinct[0])} to {clock.describe(distinct[-1])}"
            )
    if (np.diff(starts) <= 0).any():
        raise InputError(
            "--split-at takes the start of the validation rows, then a later one for the test rows"
        )
    return starts.tolist()
