"""Recognises a user's history among the lists."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.data.arrays import Array
from autoctr.data.schema import Column
from autoctr.data.values.cells import to_keys, to_lists
from autoctr.data.values.keys import MISSING_KEY

_HISTORY_NAME = r"hist|seq|recent|prev|past|last|behavio|click|view|watch|bought|purchas"
_USER_NAME = r"user|uid|customer|member|visitor|session"
_MIN_LIKENESS, _NAME_BONUS = 0.7, 0.3
_MIN_NUMBERED_VALUES = 50
"""Two short runs of codes, such as 1 to 20, are alike by chance."""


def as_history(column: Column, columns: Sequence[Column], cells: Mapping[str, pa.Array]) -> Column:
    """The list as the history of the category whose values it holds, if there is one."""
    events = to_lists(cells[column.name], column).values
    is_named = bool(re.search(_HISTORY_NAME, column.name.lower()))
    if not len(events) or (not is_named and len(np.unique(events)) < _MIN_NUMBERED_VALUES):
        return column

    def fit(other: Column) -> float:
        name, likeness = other.name.lower(), _likeness(events, to_keys(cells[other.name]))
        shares_word = any(word in column.name.lower() for word in re.findall(r"[a-z]{3,}", name))
        hints = is_named + shares_word - bool(re.search(_USER_NAME, name))
        return likeness + _NAME_BONUS * hints if likeness > _MIN_LIKENESS - _NAME_BONUS else 0

    fits = {other.name: fit(other) for other in columns if other.role == "category"}
    best = max(fits, key=fits.__getitem__, default=None)
    if best is None or fits[best] < _MIN_LIKENESS:
        return column
    return column.replace(role="history", of=best, reason=f"lists of values of {best}")


def _likeness(events: Array, values: Array) -> float:
    """How far two distributions overlap, where 1 is as far as two halves of `values` do."""
    values = values[values != MISSING_KEY]
    if len(values) < 2:
        return 0
    first, second = np.array_split(np.random.default_rng(0).permutation(values), 2)
    drawn = np.random.default_rng(0).choice(events, len(second))
    return min(1, _overlap(first, drawn) / max(_overlap(first, second), 0.01))


def _overlap(first: Array, second: Array) -> float:
    codes, distinct = pd.factorize(np.concatenate([first, second]))
    shares = (
        np.bincount(part, minlength=len(distinct)) / len(part) for part in np.split(codes, [len(first)])
    )
    return np.minimum(*shares).sum()
