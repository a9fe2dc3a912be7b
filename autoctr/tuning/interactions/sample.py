"""The training rows on which interactions are judged, and the model that they must improve."""

from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from autoctr.features.categories import Vocabulary
from autoctr.models.batch import Feed
from autoctr.models.network import score
from autoctr.rows import Dataset, FieldCounts, FieldRows, Ragged, Rows, folds_of, sampled_rows
from autoctr.tasks.binary import BINARY
from autoctr.tasks.task import Array
from autoctr.training.loop import Training
from autoctr.training.recipe import Recipe
from autoctr.training.run import RunOptions
from autoctr.tuning.sizing import baseline_network

N_FOLDS = 4
MAX_ROWS = 200_000


@dataclass(frozen=True)
class Sample:
    """Each fold is held out from one model. Validation rows have no part in this stage."""

    rows: Rows
    counts: tuple[FieldCounts, ...]
    folds: Array

    def split(self, fold: int) -> Dataset:
        is_held_out = self.folds == fold
        return Dataset(
            self.rows[np.flatnonzero(~is_held_out)], self.rows[np.flatnonzero(is_held_out)], self.counts
        )


def draw_sample(data: Dataset, seed: int) -> Sample:
    random = np.random.default_rng([seed, N_FOLDS])
    rows = _with_one_logit(data.train[sampled_rows(data.train, MAX_ROWS, random)])
    folds = folds_of(rows, N_FOLDS, random)
    with_ids = takewhile(lambda counts: len(counts.ids), data.counts[: data.n_plain_fields])
    fields, counts = zip(*map(_renumbered, rows.fields, with_ids), strict=True)
    return Sample(replace(rows, fields=fields), counts, folds)


def base_logits(sample: Sample, task: tuple[int, Recipe, RunOptions]) -> Array:
    """Every row's logit under a logistic regression that did not see the rows of this fold."""
    fold, recipe, run_options = task
    data = sample.split(fold)
    training = Training(baseline_network(data), recipe, data.train, data.valid, run_options)
    training.finish()
    network = training.network.cpu()
    return sample.rows.with_position(score(network, Feed(sample.rows, network.spec)).numpy())


def _with_one_logit(rows: Rows) -> Rows:
    """Interactions are judged by the first label. One half of a class's values stands against the other."""
    rows = rows.by_label[0]
    return replace(rows, labels=rows.clicks, task=BINARY) if rows.task.width > 1 else rows


def _renumbered(field: FieldRows, counts: FieldCounts) -> tuple[FieldRows, FieldCounts]:
    """Ids by their counts in the sample, so that tables are as small as the sample allows."""
    ids, id_counts = _by_falling_count(field.ids)
    if field.tokens is None or counts.history_of is not None:
        return FieldRows(ids, field.signals), FieldCounts(counts.name, id_counts)
    tokens, token_counts = _by_falling_count(field.tokens.values)
    lists = Ragged(field.tokens.offsets, tokens)
    return replace(field, ids=ids, tokens=lists), FieldCounts(counts.name, id_counts, token_counts)


def _by_falling_count(ids: Array) -> tuple[Array, Array]:
    vocabulary = Vocabulary.fit(ids)
    return vocabulary.lookup(ids), vocabulary.counts
