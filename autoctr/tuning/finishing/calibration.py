"""Calibrates a model, if that helps on rows that the calibration was not fitted to, and keeps its level
when it is trained again.
"""

from dataclasses import replace

import numpy as np

from autoctr.dataset.prepared import Prepared
from autoctr.features.categories import Vocabulary
from autoctr.features.encoder import FieldEncoder
from autoctr.rows import COUNT, UNKNOWN_ID, FieldRows, Ragged, Rows, folds_of, sampled_rows
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.tasks.task import Array, Calibration
from autoctr.tuning.record.findings import Saving

_N_FOLDS = 5
_NEWTON_STEPS = 8
_CENTRING_ROWS = 20_000


def calibration_for(rows: Rows, logits: Array) -> Calibration:
    """What to apply to a model's logits where it is served."""
    if outputs := rows.several:
        return outputs.joined_calibration(list(map(calibration_for, rows.by_label, outputs.split(logits))))
    calibration = _cross_validated(rows, rows.with_position(logits))
    if rows.offsets is None:
        return calibration
    # A served row has no position, and gets the one at which the model expects as many clicks as there were.
    return with_mean_of(rows.labels, calibration, rows, logits)


def with_mean_of(targets: Array, calibration: Calibration, rows: Rows, logits: Array) -> Calibration:
    """The calibration, shifted until its predictions for these rows have the targets' mean."""
    if outputs := rows.several:
        lines = outputs.split_calibration(calibration)
        shifted = map(with_mean_of, outputs.split(targets), lines, rows.by_label, outputs.split(logits))
        return outputs.joined_calibration(list(shifted))
    weights = 1 if rows.weights is None else rows.weights
    if rows.task.width > 1 or not np.any(weights):
        return calibration
    for _ in range(_NEWTON_STEPS):
        slopes, curvatures = rows.task.derivatives(targets, calibration(logits))
        step = np.sum(weights * slopes) / np.sum(weights * curvatures)
        calibration = calibration.replace(shift=float(calibration.shift + np.clip(step, -1, 1)))
    return calibration


def _cross_validated(rows: Rows, logits: Array) -> Calibration:
    task = rows.task
    rows = replace(rows, fields=())
    folds = folds_of(rows, _N_FOLDS)
    held_out = np.empty(logits.shape)
    for fold in range(_N_FOLDS):
        is_held_out = folds == fold
        if not task.can_calibrate(rows[is_held_out]) or not task.can_calibrate(rows[~is_held_out]):
            return Calibration()
        held_out[is_held_out] = task.fit_calibration(rows[~is_held_out], logits[~is_held_out])(
            logits[is_held_out]
        )
    savings = task.row_losses(rows.labels, logits) - task.row_losses(rows.labels, held_out)
    calibration = task.fit_calibration(rows, logits)
    helps = Saving.of_rows(savings, rows.weights).exceeds(n_errors=1)
    return calibration if helps and np.min(calibration.scale) > 0 else Calibration()


def centred(parts: list[Part], like: ScoringPlan, old: Prepared, new: Prepared) -> ScoringPlan:
    """A model of parts that were trained on `new`, which expects as many clicks as `like` did on `old`.

    Each run has an offset of its own by chance, so the old calibration's shift would not suit it.
    """
    held_out, rows = added_rows(old, new)
    targets = like.outputs.predictions(like.logits(held_out))
    calibration = with_mean_of(targets, like.calibration, rows, ScoringPlan(new.encoder, parts).logits(rows))
    return ScoringPlan(new.encoder, parts, calibration, like.expected, like.importances)


def added_rows(old: Prepared, new: Prepared) -> tuple[Rows, Rows]:
    """Some of the rows that only `new` trains on, in the ids of each.

    They are as they looked while they were held out: their new values unseen, and their rates and past as of
    then. That is how tomorrow's rows will look.
    """
    added = slice(old.facts.n_train, new.facts.n_train)
    places = sampled_rows(old.rows[added], _CENTRING_ROWS)
    held_out = old.rows[added][places]
    fields = list(map(_renumbered, held_out.fields, old.encoder.fields, new.encoder.fields))
    clocks = {
        index
        for index, fitted in enumerate(new.encoder.fields)
        if fitted.feature.is_number and np.ptp(fields[index].ids) == 0
    }
    for index, fitted in enumerate(new.encoder.fields):
        if new.periods is not None and fitted.feature.is_cross and not clocks.isdisjoint(fitted.field.parts):
            ids = _ids_that_recur(new.rows.fields[index][added].ids, new.periods[added])[places]
            ids = np.where(fields[index].ids == UNKNOWN_ID, ids, fields[index].ids)
            fields[index] = replace(fields[index], ids=ids, signals=fitted.target_encoding.apply(ids))
    return held_out, replace(held_out, fields=tuple(fields))


def _ids_that_recur(ids: Array, periods: Array) -> Array:
    """Those that another quarter of the rows' time has too, and so not just one visit. The others are unseen.

    The added rows fill a clock's last bucket, and so tomorrow's rows will find many of its crosses known.
    """
    quarters = np.array_split(ids[np.argsort(periods, kind="stable")], 4)
    n_quarters = np.bincount(np.concatenate(list(map(np.unique, quarters))))
    return np.where(n_quarters[ids] > 1, ids, UNKNOWN_ID)


def _renumbered(rows: FieldRows, old: FieldEncoder, new: FieldEncoder) -> FieldRows:
    tokens = rows.tokens
    if tokens is not None and old.tokens is not None and new.tokens is not None:
        tokens = Ragged(tokens.offsets, _new_ids(tokens.values, old.tokens, new.tokens))
    ids = _new_ids(rows.ids, old.vocabulary, new.vocabulary)
    signals = rows.signals.copy()
    if new.feature.is_number:
        # All later rows fall in a clock's last bucket, whose count from before the model has never seen.
        signals[:, COUNT] = new.target_encoding.apply(ids)[:, COUNT]
    return replace(rows, ids=ids, signals=signals, tokens=tokens, vectors=new.vectors)


def _new_ids(ids: Array, old: Vocabulary, new: Vocabulary) -> Array:
    return np.where(ids == UNKNOWN_ID, ids, new.lookup(old.keys_of(ids)))
