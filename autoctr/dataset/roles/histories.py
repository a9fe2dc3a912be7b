"""Recognises a user's history among the lists, and links a history to its columns."""

import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.errors import InputError
from autoctr.schema import Column, Role, find_column
from autoctr.tasks.task import Array
from autoctr.values.keys import MISSING_KEY, to_categories, to_lists

_HISTORY_NAME = r"hist|seq|recent|prev|past|last|behavio|click|view|watch|bought|purchas"
_USER_NAME = r"user|uid|customer|member|visitor|session"
_MIN_LIKENESS = 0.7
_NAME_BONUS = 0.3
_MIN_NUMBERED_VALUES = 50
"""Two short runs of codes, such as 1 to 20, are alike by chance."""
_SUITABLE_ROLES: dict[str, tuple[Role, ...]] = {
    "of": ("category", "group"),
    "user": ("category", "group", "request", "id", "ignored"),
    "time": ("time", "number", "id", "ignored"),
}


def as_history(column: Column, columns: Sequence[Column], cells: Mapping[str, pa.Array]) -> Column:
    """The list as the history of the category whose values it holds, or else the column as it is."""
    events = to_lists(cells[column.name], column).values
    is_expected = column.role == "history" or bool(re.search(_HISTORY_NAME, column.name.lower()))
    if not len(events) or (not is_expected and len(np.unique(events)) < _MIN_NUMBERED_VALUES):
        return column

    def score(category: Column) -> float:
        name = category.name.lower()
        likeness = _likeness(events, to_categories(cells[category.name], category.replace(hash_buckets=None)))
        if likeness <= _MIN_LIKENESS - _NAME_BONUS:
            return 0
        if is_expected:
            likeness += _NAME_BONUS
        if any(word in column.name.lower() for word in re.findall(r"[a-z]{3,}", name)):
            likeness += _NAME_BONUS
        if re.search(_USER_NAME, name):
            likeness -= _NAME_BONUS
        return likeness

    scores = {other.name: score(other) for other in columns if other.role == "category"}
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or scores[best] < _MIN_LIKENESS:
        return column
    return linked(column.replace(role="history", of=best, reason=f"lists of values of {best}"), columns)


def linked(history: Column, columns: Sequence[Column]) -> Column:
    """The history with its columns' exact names, and with its values read as those of its category."""
    if history.of is None:
        raise InputError(
            f"no category has the values in {history.name!r}; pass --role "
            f"{shlex.quote(f'{history.name}=list')}, or name the category as `of` with --schema"
        )
    names = [column.name for column in columns]
    sources = {}
    for key, suitable in _SUITABLE_ROLES.items():
        name = getattr(history, key)
        if not name:
            continue
        source = columns[
            find_column(name, names, f"the history {history.name!r} has `{key}`, and its column")
        ]
        if source.role not in suitable:
            raise InputError(
                f"the history {history.name!r} needs a {suitable[0]} as its `{key}`, but {source.name!r} has "
                f"the role {source.role}; pass --role {shlex.quote(f'{source.name}={suitable[0]}')}"
            )
        sources[key] = source
    category = sources["of"]
    return history.replace(
        hash_buckets=category.hash_buckets,
        value_type=category.value_type,
        exact=category.exact,
        day_first=category.day_first,
        **{key: source.name for key, source in sources.items()},
    )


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
