"""Tells the effect of where a row was shown from that of what it showed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from autoctr.rows import FieldRows, Rows, sampled_rows
from autoctr.tasks.task import Array

_MAX_ROWS = 200_000
_MAX_CELLS = 4_000_000
_POSITION_SCALE = 5.0
"""A position's indicator is this large, so that the penalty which tames rare ids hardly holds it back."""


def position_offsets(positions: Array, fields: Sequence[FieldRows], train: Rows) -> Array:
    """What its position adds to each row's logit, around a mean of 0. Training rows come first.

    The effects are those of a logistic regression that also has every field, since good items are shown
    higher. Where an item never changes its place, the two cannot be told apart.
    """
    # Imported here, since it takes a second and most logs have no position.
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    rows = sampled_rows(train, min(_MAX_ROWS, _MAX_CELLS // len(fields)))
    codes, distinct = pd.factorize(positions[rows])
    ids = np.stack([codes, *(field[rows].ids for field in fields)], axis=1)
    indicators = OneHotEncoder().fit_transform(ids)
    indicators.data[indicators.indices < len(distinct)] = _POSITION_SCALE
    weights = None if train.weights is None else train.weights[rows]
    model = LogisticRegression(max_iter=1000, tol=1e-6).fit(indicators, train.labels[rows], weights)
    effects = _POSITION_SCALE * model.coef_[0, : len(distinct)]
    effects -= np.average(effects[codes], weights=weights)
    # A position that these rows lack has the place -1, and so the mean effect.
    return np.append(effects, 0)[pd.Index(distinct).get_indexer(positions)].astype(np.float32)
