"""Gives a model that has learned from held-out rows the level that it had on them before."""

from dataclasses import replace

import numpy as np

from autoctr.dataset.prepared import Prepared
from autoctr.features.categories import Vocabulary
from autoctr.features.fields import FieldEncoder
from autoctr.rows import UNKNOWN_ID, FieldRows, Ragged, sample_of
from autoctr.runtime.model import Model, Part
from autoctr.tasks.task import Array
from autoctr.tuning.finishing.calibrating import with_mean_of

_CENTRING_ROWS = 20_000


def centred(parts: list[Part], like: Model, old: Prepared, new: Prepared) -> Model:
    """A model of parts that were trained on `new`, which expects as many clicks as `like` did on `old`.

    Each run has an offset of its own by chance, so the old calibration's shift would not suit it. The two
    are compared on the added rows as they looked while they were held out: their new values unseen, and
    their rates and past as of then. That is how tomorrow's rows will look.
    """
    held_out = sample_of(old.rows[old.facts.n_train : new.facts.n_train], _CENTRING_ROWS)
    targets = like.outputs.predictions(like.logits(held_out))
    fields = map(_renumbered, held_out.fields, old.encoder.fields, new.encoder.fields)
    rows = replace(held_out, fields=tuple(fields))
    calibration = with_mean_of(targets, like.calibration, rows, Model(new.encoder, parts).logits(rows))
    return Model(new.encoder, parts, calibration, like.expected, like.importances)


def _renumbered(rows: FieldRows, old: FieldEncoder, new: FieldEncoder) -> FieldRows:
    tokens = rows.tokens
    if tokens is not None and old.tokens is not None and new.tokens is not None:
        tokens = Ragged(tokens.offsets, _new_ids(tokens.values, old.tokens, new.tokens))
    ids = _new_ids(rows.ids, old.vocabulary, new.vocabulary)
    return replace(rows, ids=ids, tokens=tokens, vectors=new.vectors)


def _new_ids(ids: Array, old: Vocabulary, new: Vocabulary) -> Array:
    return np.where(ids == UNKNOWN_ID, ids, new.lookup(old.keys_of(ids)))
