"""The transfer set (Hinton et al., 2015): the rows on which a distilled net learns the winner's logits.

A net follows its teacher only on rows like these, and training rows are not like served ones: their rates
come from other or earlier rows, they hold no unseen value, and their times have passed.
"""

from dataclasses import replace

import numpy as np

from autoctr.features.encoder import Encoder
from autoctr.rows import UNKNOWN_ID, VALUE, Dataset, FieldRows, Rows
from autoctr.runtime.plan import ScoringPlan
from autoctr.tasks.task import Array

_SERVED_SHARE = 0.8
"""The other rows stay as they are, since only they show which values are rare together."""
_LEAST_UNSEEN = 0.005
_EVEN_SHARE = 0.2
"""Of the weight, so that a net does not stray where the teacher is sure."""


def transfer_rows(rows: Rows, encoder: Encoder, served: Dataset, teacher: ScoringPlan) -> Rows:
    """Training rows with the teacher's logits, made to differ from training as validation rows do."""
    rows = as_served(rows, encoder, served)
    logits = teacher.logits(rows)
    return replace(rows, teacher_logits=logits.astype(np.float32), weights=weights_of(rows, logits))


def weights_of(rows: Rows, logits: Array) -> Array:
    """How much an error in each row's logit adds to the loss, with a mean of 1."""
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    if rows.outputs.is_click:
        _, curvatures = rows.task.derivatives(rows.labels, rows.with_position(logits))
        weights = weights * (_EVEN_SHARE + (1 - _EVEN_SHARE) * curvatures / curvatures.mean())
    return (weights / weights.mean()).astype(np.float32)


def as_served(rows: Rows, encoder: Encoder, served: Dataset) -> Rows:
    """A number that has left its range behind, as a time does, is at its end in all rows."""
    random = np.random.default_rng(0)
    is_served = random.random(len(rows)) < _SERVED_SHARE
    # One draw serves all of a row's fields, so a cross is unseen where its parts are.
    draws = random.random(len(rows))
    fields = []
    for field, fitted, before, later in zip(
        rows.fields, encoder.fields, served.train.fields, served.valid.fields, strict=True
    ):
        is_number = fitted.feature.is_number
        if is_number and _is_beyond(later, before):
            fields.append(replace(fitted.encode(np.full(len(rows), np.inf)), past=field.past))
            continue
        is_unseen = draws < np.mean(later.ids == UNKNOWN_ID)
        is_unseen |= random.random(len(rows)) < (0 if is_number else _LEAST_UNSEEN)
        ids = np.where(is_served & is_unseen, UNKNOWN_ID, field.ids)
        signals = fitted.target_encoding.apply(ids)
        signals[:, VALUE] = field.signals[:, VALUE]
        fields.append(replace(field, ids=ids, signals=np.where(is_served[:, None], signals, field.signals)))
    return replace(rows, fields=tuple(fields))


def _is_beyond(later: FieldRows, before: FieldRows) -> bool:
    sizes = np.asarray(before.stored("signals")[:, VALUE])
    return bool(np.ptp(later.ids) == 0 and later.signals[:, VALUE].min() >= sizes.max() > sizes.min())
