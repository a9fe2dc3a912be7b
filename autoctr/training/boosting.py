"""Grows boosted trees with LightGBM, and hands them over as plain arrays."""

import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from autoctr.config import Config
from autoctr.data.arrays import Array, Rows
from autoctr.data.sampling import sample_of
from autoctr.models.trees import Forest, TreeInputs, TreesPredictor
from autoctr.training.metrics import loss, scores
from autoctr.training.progress import N_VALIDATIONS, Progress
from autoctr.training.run import Run, RunOptions

_MAX_CELLS = 60_000_000
"""Of more rows times columns, trees grow on a sample. Their rates and counts are still from all rows."""
_MAX_DEPTH = 10
_N_BINS = 63
_PATIENCE = 3.0
"""A run ends when trees whose rates add up to this have brought no better validation score."""
_SAMPLE_ROWS = 4096

Node = dict[str, Any]


class TreeRecipe(Config):
    leaves: int = Field(16, ge=2, le=1024)
    learning_rate: PositiveFloat = 0.06
    min_rows: PositiveInt = 50
    """The fewest rows in a leaf. Small data lowers it to a fiftieth of its rows."""
    column_share: float = Field(0.4, gt=0, le=1)
    """The share of the columns that each tree may split on."""
    l2: NonNegativeFloat = 20
    random_splits: bool = False
    """Whether a split tries one random threshold of each column, as in extremely randomised trees."""
    max_trees: PositiveInt = 1000


class Boosting(Run):
    """Adds trees until the validation score stops improving, and keeps those up to the best score.

    With `start` it adds to those trees. A run keeps no checkpoint: started again, it grows the same trees.
    """

    def __init__(
        self,
        inputs: TreeInputs,
        recipe: TreeRecipe,
        train: Rows,
        valid: Rows,
        run_options: RunOptions,
        start: Forest | None = None,
        listwise: float = 0,
    ) -> None:
        super().__init__(run_options)
        self._inputs = inputs
        self._recipe = recipe
        self._train = sample_of(train, _MAX_CELLS // inputs.n_columns)
        self._sample = sample_of(self._train, _SAMPLE_ROWS)
        self._listwise = listwise
        self._groups = self._train.group_numbers if listwise else None
        self._valid = valid
        self._forest = start or Forest.constant(train.task.constant_logit(train))
        self._was_cut_short = False

    @property
    def was_cut_short(self) -> bool:
        return self._was_cut_short

    @property
    def predictor(self) -> TreesPredictor:
        return TreesPredictor(self._inputs, self._forest)

    def valid_logits(self) -> Array:
        return self.predictor.logits(self._valid).astype(np.float32)

    def run(self) -> Iterator[Progress]:
        """The validations come at the end, since only then is it known what shares of the run they are at."""
        started = time.perf_counter()
        trees = self._grow()
        seconds = time.perf_counter() - started
        logits = self.predictor.logits(self._valid)
        ends = [len(trees) * validation // N_VALIDATIONS for validation in range(N_VALIDATIONS + 1)]
        for first, end in pairwise(ends):
            if first < end:
                added = _forest_of(trees[first:end])
                logits += TreesPredictor(self._inputs, added).logits(self._valid)
                self._forest += added
            validation = len(self.history) + 1
            self.history.append(
                Progress(
                    validation=validation,
                    rows_seen=max(1, end) * len(self._train),
                    seconds=seconds * validation / N_VALIDATIONS,
                    train_logloss=loss(self._sample, self.predictor.logits(self._sample), "logloss"),
                    scores=scores(self._valid, logits),
                )
            )
        yield from self.history

    def _grow(self) -> list[Node]:
        """Return the roots of the trees that are worth keeping."""
        options = self._run_options
        booster = self._booster()
        if booster is None:
            return []
        best_loss = loss(self._valid, self.predictor.logits(self._valid), options.metric)
        n_kept = 0
        for n_trees in range(1, self._recipe.max_trees + 1):
            booster.update(fobj=self._derivatives)
            [(_, _, valid_loss, _)] = booster.eval_valid(self._valid_loss)
            if options.last_validation or valid_loss < best_loss:
                best_loss = valid_loss
                n_kept = n_trees
            if (n_trees - n_kept) * self._recipe.learning_rate > _PATIENCE:
                break
            if time.time() > options.deadline:
                self._was_cut_short = True
                break
        return [tree["tree_structure"] for tree in booster.dump_model()["tree_info"][:n_kept]]

    def _booster(self) -> Any:
        """A booster that starts from the trees so far, or None if no column can be split."""
        import lightgbm  # Scoring never needs it.

        recipe = self._recipe
        settings = {
            "objective": "none",
            "metric": "none",
            "num_leaves": recipe.leaves,
            "learning_rate": recipe.learning_rate,
            "min_data_in_leaf": max(1, min(recipe.min_rows, len(self._train) // 50)),
            "feature_fraction": recipe.column_share,
            "lambda_l2": recipe.l2,
            "extra_trees": recipe.random_splits,
            "max_depth": _MAX_DEPTH,
            "max_bin": _N_BINS,
            "use_missing": False,
            "seed": self._run_options.seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": torch.get_num_threads(),
            "verbose": -1,
        }
        train, valid = (
            {"data": self._inputs.columns(rows).T, "init_score": self.predictor.logits(rows)}
            for rows in (self._train, self._valid)
        )
        rows = lightgbm.Dataset(**train, label=self._train.labels, params=settings).construct()
        if not any(rows.feature_num_bin(column) for column in range(self._inputs.n_columns)):
            return None
        return lightgbm.Booster(settings, rows).add_valid(
            rows.create_valid(**valid, params=settings), "valid"
        )

    def _derivatives(self, logits: Array, _: object) -> tuple[Array, Array]:
        rows = self._train
        logits = rows.with_position(logits.astype(np.float32))
        weights = 1 if rows.weights is None else rows.weights
        slopes, curvatures = (weights * terms for terms in rows.task.derivatives(rows.labels, logits))
        if self._groups is not None:
            list_slopes, list_curvatures = rows.task.list_derivatives(rows, logits, self._groups)
            slopes = slopes + self._listwise * list_slopes
            curvatures = curvatures + self._listwise * list_curvatures
        return -slopes, curvatures

    def _valid_loss(self, logits: Array, _: object) -> tuple[str, float, bool]:
        return "loss", loss(self._valid, logits, self._run_options.metric), False


def _forest_of(roots: list[Node]) -> Forest:
    """Lay out LightGBM's nested nodes level by level, which puts each node's children side by side."""
    nodes = list(roots)
    trees = list(range(len(roots)))
    levels = [0] * len(roots)
    lefts = []
    for place, node in enumerate(nodes):
        lefts.append(len(nodes) if "left_child" in node else place)
        if "left_child" in node:
            nodes += [node["left_child"], node["right_child"]]
            trees += 2 * [trees[place]]
            levels += 2 * [levels[place] + 1]
    exact = np.array([node.get("threshold", np.inf) for node in nodes])
    # Rounded down, a threshold parts single-precision inputs just as the exact one does.
    rounded = exact.astype(np.float32)
    rounded = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    depths = np.zeros(len(roots), np.int32)
    np.maximum.at(depths, trees, levels)
    return Forest(
        columns=[node.get("split_feature", 0) for node in nodes],
        thresholds=rounded,
        lefts=lefts,
        values=[node.get("leaf_value", 0) for node in nodes],
        roots=range(len(roots)),
        depths=depths,
    )
