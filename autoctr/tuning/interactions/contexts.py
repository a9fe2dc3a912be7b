"""Finds rows that compete: ads shown for one request differ in one field, and seldom get two clicks."""

import numpy as np
import pandas as pd

from autoctr.data.arrays import Array, Dataset, FieldTuple, to_probabilities
from autoctr.data.values.keys import cross_keys
from autoctr.tuning.sizing import is_large

_N_CANDIDATES = 3
_SURE_ERRORS = 4


def competing_context(data: Dataset, valid_logits: Array) -> FieldTuple | None:
    """Validation rows decide here: among training rows, sampled negatives would compete by design."""
    if is_large(data):
        return None
    train, valid = ([field.ids for field in rows.fields] for rows in (data.train, data.valid))
    surprises = data.valid.labels - to_probabilities(valid_logits)
    sureness = {}
    for shown in sorted(range(len(train)), key=lambda field: -len(data.counts[field].ids))[:_N_CANDIDATES]:
        context = tuple(field for field, ids in enumerate(train) if not _follows_from(ids, train[shown]))
        if len(context) > 1:
            train_keys, valid_keys = (cross_keys([ids[field] for field in context]) for ids in (train, valid))
            rivals = pd.Series(data.train.labels - data.train.labels.mean()).groupby(train_keys).mean()
            agreements = surprises * rivals.reindex(valid_keys, fill_value=0).to_numpy()
            sureness[context] = -agreements.sum() / (np.linalg.norm(agreements) + 1e-9)
    best = max(sureness, key=sureness.__getitem__, default=None)
    return best if best and sureness[best] > _SURE_ERRORS else None


def _follows_from(ids: Array, other: Array) -> bool:
    """As an item's category follows from the item."""
    by_other = np.zeros(other.max() + 1, ids.dtype)
    by_other[other] = ids
    return bool((by_other[other] == ids).mean() > 0.995)
