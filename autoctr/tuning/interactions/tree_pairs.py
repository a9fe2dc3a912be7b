"""Chooses pairs of fields by what boosted trees make of their counts and click rates, as CatBoost does.

The cross search gives each combination a weight. It cannot see that a combination is unusually rare.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from autoctr.features.categories import Vocabulary
from autoctr.features.target_encoding import Outcomes, TargetEncoding
from autoctr.models.trees import TreeInputs
from autoctr.rows import SIGNALS, Dataset, FieldRows, FieldTuple, Rows, cross_keys, sampled_rows
from autoctr.tasks.task import Array
from autoctr.training.boosting import Boosting, TreeRecipe
from autoctr.training.run import RunOptions
from autoctr.tuning.interactions.sample import Sample
from autoctr.tuning.record.findings import Saving

_N_PAIRED_FIELDS = 12
_MAX_ROWS = 40_000
_MAX_HELD_OUT_ROWS = 15_000
_MIN_NEW_VALUES = 1.02
"""A pair needs this many times the values of either field, or else it is that field over again."""
_WORTH_TRYING_ERRORS = 1
_RECIPE = TreeRecipe(learning_rate=0.2, column_share=0.3, max_trees=60)


def tree_pairs(
    sample: Sample, crosses: Sequence[FieldTuple], left_out: Collection[int], options: RunOptions
) -> list[FieldTuple]:
    """The pairs that trees rely on beside the fields and these crosses, strongest first."""
    data = sample.split(0)
    judge = _Judge(data, options)
    n_fields = len(data.counts)
    # A field that says nothing alone may say much beside another.
    ranked = dict.fromkeys([*judge.relied_on(), *range(n_fields)])
    strongest = [field for field in ranked if field not in left_out][:_N_PAIRED_FIELDS]
    pairs = [
        pair
        for pair in combinations(sorted(strongest), 2)
        if pair not in crosses and _has_new_values(data.train, pair)
    ]
    if not pairs:
        return []
    first = n_fields + len(crosses)
    return [pairs[place - first] for place in judge.relied_on([*crosses, *pairs]) if place >= first]


def _has_new_values(rows: Rows, pair: FieldTuple) -> bool:
    ids = [rows.fields[field].ids for field in pair]
    n_values = max(len(Vocabulary.fit(part)) for part in ids)
    return len(Vocabulary.fit(cross_keys(ids))) >= _MIN_NEW_VALUES * n_values


class _Judge:
    """Counts and rates are from all its training rows, and trees grow on a sample of them."""

    def __init__(self, data: Dataset, options: RunOptions) -> None:
        self._data = data
        self._options = replace(options, metric="logloss")
        self._outcomes = Outcomes(data.train, options.seed)
        self._grown_on = sampled_rows(data.train, _MAX_ROWS)
        self._held_out = sampled_rows(data.valid, _MAX_HELD_OUT_ROWS)

    def relied_on(self, crosses: Sequence[FieldTuple] = ()) -> list[int]:
        """The fields whose shuffling raises the held-out loss, most first. Crosses are numbered last."""
        train, valid = self._data.train[self._grown_on], self._data.valid[self._held_out]
        for of_train, of_valid in map(self._encoded, crosses):
            train = replace(train, fields=(*train.fields, of_train))
            valid = replace(valid, fields=(*valid.fields, of_valid))
        fields = range(len(train.fields))
        inputs = TreeInputs(n_fields=len(fields), signals=[(n, signal) for n in fields for signal in SIGNALS])
        run = Boosting(inputs, _RECIPE, train, valid, self._options)
        run.finish()
        trees, columns = run.predictor, inputs.columns(valid)

        def losses() -> Array:
            return valid.task.row_losses(valid.labels, valid.with_position(trees.logits_of_columns(columns)))

        usual = losses()
        order = np.random.default_rng(self._options.seed).permutation(len(valid))
        rises = {}
        for field in np.unique(trees.forests[0].columns.numpy() // len(SIGNALS)).tolist():
            own = columns[field * len(SIGNALS) :][: len(SIGNALS)]
            kept = own.copy()
            own[:] = kept[:, order]
            rise = Saving.of_rows(losses() - usual, valid.weights, valid.units)
            own[:] = kept
            if rise.exceeds(_WORTH_TRYING_ERRORS):
                rises[field] = rise.loss_saved
        return sorted(rises, key=lambda field: -rises[field])

    def _encoded(self, cross: FieldTuple) -> tuple[FieldRows, FieldRows]:
        train, valid = self._data.train, self._data.valid
        keys = np.concatenate([cross_keys([rows.fields[n].ids for n in cross]) for rows in (train, valid)])
        vocabulary = Vocabulary.fit(keys[: len(train)])
        ids = vocabulary.lookup(keys)
        blank = TargetEncoding.blank(len(vocabulary), len(self._outcomes.targets))
        encoded = FieldRows(ids, np.asarray(blank.fit(self._outcomes, ids)[1]))
        return encoded[self._grown_on], encoded[len(train) + self._held_out]
