"""Leaves out the columns of a wide table that say nothing about the label on training rows.

Among hundreds of idle columns a network learns their noise first, and pairs of them outgrow any machine.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from autoctr.dataset.associations import Residuals, coarse_groups, column_score, pair_scores
from autoctr.rows import Rows
from autoctr.schema import Column, Schema
from autoctr.tasks.task import Array
from autoctr.values.parsing import Values

MAX_NARROW_COLUMNS = 64
"""A table with no more input columns than this keeps them all."""
MAX_KEPT_COLUMNS = 500
REASON = "screened out: the table is wide, and other columns say more about the label"

_FALSE_DISCOVERY_RATE = 0.25
_ROWS_PER_DOUBTFUL_COLUMN = 500
"""Noise does little harm where rows are many, so this many of the rarer class earn a column its place."""
_MAX_ROWS = 200_000
_MAX_PAIRED_COLUMNS = 1000
_PAIR_WORK = 1e9
"""The most pairs times rows that are tested."""
_MAX_PAIRS = 16


def screen_columns(
    schema: Schema, load: Callable[[Column], Values], train: Rows, seed: int
) -> tuple[Schema, list[str]]:
    """Return the schema without the columns that are weak for every label, and a note if there are any.

    The training rows come first in what `load` returns.
    """
    candidates = _candidates(schema)
    if schema.format == 1 or len(candidates) <= MAX_NARROW_COLUMNS:
        return schema, []
    kept = set().union(*(_telling(candidates, load, own.clicks, own.weights, seed) for own in train.by_label))
    left_out = {column.name for column in candidates} - kept
    if not left_out:
        return schema, []
    columns = [
        column.replace(role="ignored", reason=REASON) if column.name in left_out else column
        for column in schema.columns
    ]
    note = (
        f"The table is wide, so {len(left_out):,} of its {len(schema.features):,} input columns are left "
        "out: on training rows they say least about the label."
    )
    return schema.replace(columns=tuple(columns)), [note]


def _telling(
    candidates: list[Column],
    load: Callable[[Column], Values],
    labels: Array,
    weights: Array | None,
    seed: int,
) -> set[str]:
    random = np.random.default_rng(seed)
    rows = random.permutation(len(labels))[:_MAX_ROWS]
    residuals = Residuals.of(labels, weights)
    sampled = residuals[rows]
    scores = np.array([column_score(load(column)[rows], sampled) for column in candidates])
    ranked = [candidates[index] for index in np.argsort(-scores, kind="stable")]
    n_clicks = int(np.count_nonzero(labels))
    n_doubtful = min(n_clicks, len(labels) - n_clicks) // _ROWS_PER_DOUBTFUL_COLUMN
    n_kept = min(max(_count_discoveries(scores), n_doubtful), MAX_KEPT_COLUMNS)

    paired = ranked[:_MAX_PAIRED_COLUMNS]
    rows = rows[: int(2 * _PAIR_WORK / len(paired) ** 2)]
    groups = np.stack([coarse_groups(load(column)[rows]) for column in paired])
    kept = {paired[index].name for index in _columns_of_sure_pairs(groups, residuals[rows], random)}
    return kept | {column.name for column in ranked[:n_kept]} or {ranked[0].name}


def _candidates(schema: Schema) -> list[Column]:
    """Return the input columns that can be judged by their values alone, and that no history needs."""
    needed = {name for column in schema.with_role("history") for name in (column.of, column.user)}
    return [
        column
        for column in schema.features
        if column.role in ("category", "number", "list") and not column.vectors and column.name not in needed
    ]


def _count_discoveries(scores: Array) -> int:
    """Return how many of the best scores pass Benjamini and Hochberg's test."""
    p_values = np.sort([NormalDist().cdf(-score) for score in scores])
    passes = p_values <= _FALSE_DISCOVERY_RATE * np.arange(1, len(scores) + 1) / len(scores)
    return int(np.flatnonzero(passes).max(initial=-1)) + 1


def _columns_of_sure_pairs(groups: Array, residuals: Residuals, random: np.random.Generator) -> Array:
    """Return the columns of the best pairs that beat what chance gives any pair."""
    scores = pair_scores(groups, residuals).ravel()
    # With rare clicks the scores are far from normal, so shuffled labels show what chance gives too.
    shuffled = pair_scores(groups, residuals[random.permutation(groups.shape[1])])
    threshold = max(-NormalDist().inv_cdf(0.1 / len(scores)), shuffled.max())
    best = np.argsort(-scores, kind="stable")[:_MAX_PAIRS]
    return np.unique(np.divmod(best[scores[best] > threshold], len(groups)))
