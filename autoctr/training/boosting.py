"""Grows boosted trees with LightGBM, and hands them over as plain arrays."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from autoctr.config import Config
from autoctr.features.encoder import Encoder
from autoctr.features.target_encoding import count_of_signal, count_signal
from autoctr.models.predictor import Predictor
from autoctr.models.trees import Forest, TreeInputs, TreesPredictor
from autoctr.platforms import load_lightgbm
from autoctr.rows import COUNT, Dataset, Rows, sample_of
from autoctr.tasks.task import Array
from autoctr.training.learners import Learner, Outline
from autoctr.training.metrics import N_VALIDATIONS, Progress, loss, scores
from autoctr.training.run import Run, RunOptions
from autoctr.training.team import even_part

_MAX_CELLS = 60_000_000
"""Of more rows times columns, trees grow on a sample. Their rates and counts are still from all rows."""
_MAX_DEPTH = 10
_BINNING = {
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "use_missing": False,
    "feature_pre_filter": False,
    "verbose": -1,
}
_PATIENCE = 3.0
"""A run ends when trees whose rates add up to this have brought no better validation score."""
_SAMPLE_ROWS = 4096

Node = dict[str, Any]


class TreeRecipe(Config):
    leaves: int = Field(16, ge=2, le=1024)
    """The leaves of one tree, which is at most 10 deep."""
    learning_rate: PositiveFloat = 0.06
    min_rows: PositiveInt = 50
    """The fewest rows in a leaf, at most a fiftieth of all."""
    column_share: float = Field(0.4, gt=0, le=1)
    """For each tree."""
    l2: NonNegativeFloat = 20
    """The penalty on leaves' values."""
    random_splits: bool = False
    """As in extremely randomised trees."""
    max_trees: PositiveInt = 1000
    """Growing stops sooner once the validation score no longer improves."""


class TreeLearner(Learner):
    uses_card: ClassVar[bool] = False
    inputs: TreeInputs
    recipe: TreeRecipe
    listwise: float = 0
    max_rows: int | None = None
    n_trees: tuple[int, ...] = ()
    """To repeat a run: how many trees each forest had."""

    @property
    def n_fields(self) -> int:
        return self.inputs.n_fields

    @property
    def most_rows(self) -> float:
        return _MAX_CELLS // self.inputs.n_columns

    def run_on(self, train: Rows, valid: Rows, options: RunOptions, start: Predictor | None = None) -> Run:
        inputs, forests = (_trees(start).inputs, _trees(start).forests) if start else (self.inputs, ())
        train = sample_of(train, int(min(self.max_rows or len(train), self.most_rows)))
        return Boosting(inputs, self.recipe, train, valid, options, forests, self.listwise, self.n_trees)

    def shaped_like(self, trained: Predictor, data: Dataset) -> Self:
        read = {field for field, _ in self.inputs.signals}
        unread = [field for field in data.built if field not in read]
        inputs = TreeInputs.of(data.counts[: trained.n_fields], trained.past, data.n_signals, unread)
        return self.replace(inputs=inputs)

    def repeating(self, trained: Predictor, validation: int) -> Self:
        return self.replace(n_trees=_trees(trained).n_trees)

    def going_on(self, rate_share: float) -> Self:
        return self.replace(recipe=self.recipe.replace(learning_rate=rate_share * self.recipe.learning_rate))

    def carried_over(self, trained: Predictor, old: Encoder, new: Encoder, shift: float) -> TreesPredictor:
        """Thresholds on counts grow with the rows, and tokens get their new ids."""
        trees = _trees(trained)
        growth = new.fields[0].tallies[:, 0].sum(dtype=float) / old.fields[0].tallies[:, 0].sum(dtype=float)
        counts = [place for place, (_, signal) in enumerate(trees.inputs.signals) if signal == COUNT]
        forests = []
        for forest in trees.forests:
            arrays = {name: tensor.numpy().copy() for name, tensor in forest.state_dict().items()}
            is_count = np.isin(arrays["columns"], counts)
            thresholds = arrays["thresholds"]
            thresholds[is_count] = count_signal(growth * count_of_signal(thresholds[is_count]))
            arrays["values"][0] += shift  # The first root is a constant.
            forests.append(Forest(**arrays))
        tokens = []
        for field, token in trees.inputs.tokens:
            before, after = old.fields[field].tokens, new.fields[field].tokens
            assert before is not None
            assert after is not None
            tokens.append((field, int(after.lookup(before.keys_of(np.array([token])))[0])))
        return TreesPredictor(trees.inputs.replace(tokens=tuple(tokens)), *forests)

    def outline(self, trained: Predictor, fields: list[str]) -> Outline:
        size = f"{sum(_trees(trained).n_trees)} of them"
        return Outline(fields, [[[(trained.kind, size)]]])


def _trees(predictor: Predictor) -> TreesPredictor:
    return cast(TreesPredictor, predictor)


class Boosting(Run):
    """For each label, adds trees until its validation score stops improving, and keeps those up to the best.

    With `start` it adds to those forests, and `n_trees` limits each of them.
    A run keeps no checkpoint: started again, it grows the same trees.
    """

    def __init__(
        self,
        inputs: TreeInputs,
        recipe: TreeRecipe,
        train: Rows,
        valid: Rows,
        run_options: RunOptions,
        start: Sequence[Forest] = (),
        listwise: float = 0,
        n_trees: Sequence[int] = (),
    ) -> None:
        super().__init__(run_options)
        self._inputs = inputs
        self._recipe = recipe
        self._train = train
        self._sample = sample_of(self._train, _SAMPLE_ROWS)
        self._listwise = listwise
        self._groups = self._train.group_numbers if listwise else None
        self._valid = valid
        constants = np.hstack([rows.task.constant_logit(rows) for rows in train.by_label])
        self._forests = list(start or map(Forest.constant, constants))
        self._limits = n_trees or [recipe.max_trees] * len(constants)
        self._was_cut_short = False

    @property
    def was_cut_short(self) -> bool:
        return self._was_cut_short

    @property
    def predictor(self) -> TreesPredictor:
        return TreesPredictor(self._inputs, *self._forests)

    def valid_logits(self) -> Array:
        return self.predictor.logits(self._valid).astype(np.float32)

    def run(self) -> Iterator[Progress]:
        """The validations come at the end, since only then is it known what shares of the run they are at."""
        started = time.perf_counter()
        grown = self._grow()
        seconds = time.perf_counter() - started
        logits, of_sample = self._start(self._valid), self._start(self._sample)
        valid_columns, sample_columns = map(self._inputs.columns, (self._valid, self._sample))
        for validation in range(1, N_VALIDATIONS + 1):
            added = [
                _forest_of(trees[even_part(len(trees), validation - 1, N_VALIDATIONS)]) for trees in grown
            ]
            addition = TreesPredictor(self._inputs, *added)
            logits += addition.logits_of_columns(valid_columns)
            of_sample += addition.logits_of_columns(sample_columns)
            self._forests = [forest + more for forest, more in zip(self._forests, added, strict=True)]
            self.history.append(
                Progress(
                    validation=validation,
                    rows_seen=max(1, len(grown[0]) * validation // N_VALIDATIONS) * len(self._train),
                    seconds=seconds * validation / N_VALIDATIONS,
                    train_logloss=loss(self._sample, of_sample, "logloss"),
                    scores=scores(self._valid, logits),
                )
            )
        yield from self.history

    def _grow(self) -> list[list[Node]]:
        """For each logit, the roots of the trees that are worth keeping."""
        train, valid = self._train.memo.recall((self._inputs, id(self._valid)), self._binned)[:2]
        if not any(train.feature_num_bin(column) for column in range(self._inputs.n_columns)):
            return [[] for _ in self._forests]
        outputs = self._train.outputs
        starts = zip(*(outputs.split(self._start(rows)) for rows in (self._train, self._valid)), strict=True)
        grown: list[list[Node]] = []
        for label, (width, start) in enumerate(zip(outputs.widths, starts, strict=True)):
            booster = (
                load_lightgbm()
                .Booster(self._settings() | {"num_class": width}, train)
                .add_valid(valid, "valid")
            )
            n_kept = self._boost(booster, label, start[0], start[1], self._limits[len(grown)])
            trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"][:n_kept]]
            grown += [trees[place::width] for place in range(width)]
        return grown

    def _binned(self) -> tuple[Any, Any, Rows]:
        """LightGBM's copy of the rows, which holds no label and no setting, and so serves every trial.

        The validation rows come along, so that no others can take their id.
        """
        settings = _BINNING | {"num_threads": torch.get_num_threads()}
        columns = [self._inputs.columns(rows).T for rows in (self._train, self._valid)]
        train = load_lightgbm().Dataset(columns[0], np.zeros(len(self._train)), params=settings).construct()
        return train, train.create_valid(columns[1], params=settings).construct(), self._valid

    def _start(self, rows: Rows) -> Array:
        if any(self.predictor.n_trees):
            return self.predictor.logits(rows)
        return self.predictor.logits(rows[:1]).repeat(len(rows), axis=0)

    def _boost(self, booster: Any, label: int, train_start: Array, valid_start: Array, limit: int) -> int:
        """Returns how many trees are worth keeping. A round that finds no split adds none."""
        options = self._run_options
        valid = self._valid.by_label[label]
        metric = "logloss" if label else options.metric

        def measure(logits: Array, _: object = None) -> tuple[str, float, bool]:
            return (
                "loss",
                0.0 if options.last_validation else loss(valid, valid_start + logits, metric),
                False,
            )

        now = time.time()
        deadline = now + (options.deadline - now) / (len(self._train.outputs) - label)
        best_loss = measure(np.zeros(1))[1]
        best_round = n_kept = 0
        for n_rounds in range(1, limit + 1):
            booster.update(fobj=partial(self._derivatives, self._train.by_label[label], train_start))
            [(_, _, valid_loss, _)] = booster.eval_valid(measure)
            if options.last_validation or valid_loss < best_loss:
                best_loss = valid_loss
                best_round, n_kept = n_rounds, booster.num_trees()
            if (n_rounds - best_round) * self._recipe.learning_rate > _PATIENCE:
                break
            if time.time() > deadline:
                self._was_cut_short = True
                break
        return n_kept

    def _settings(self) -> dict[str, Any]:
        recipe = self._recipe
        return {
            "objective": "none",
            "metric": "none",
            "num_leaves": recipe.leaves,
            "learning_rate": recipe.learning_rate,
            "min_data_in_leaf": max(1, min(recipe.min_rows, len(self._train) // 50)),
            "feature_fraction": recipe.column_share,
            "lambda_l2": recipe.l2,
            "extra_trees": recipe.random_splits,
            "max_depth": _MAX_DEPTH,
            "seed": self._run_options.seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": torch.get_num_threads(),
            "verbose": -1,
        }

    def _derivatives(self, rows: Rows, start: Array, added: Array, _: object) -> tuple[Array, Array]:
        logits = rows.with_position((start + added).astype(np.float32))
        weights = 1 if rows.weights is None else rows.weights
        slopes, curvatures = ((weights * terms.T).T for terms in rows.task.derivatives(rows.labels, logits))
        if self._groups is not None:
            list_slopes, list_curvatures = rows.task.list_derivatives(rows, logits, self._groups)
            slopes = slopes + self._listwise * list_slopes
            curvatures = curvatures + self._listwise * list_curvatures
        return -slopes, curvatures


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
    np.maximum.at(depths, np.array(trees, int), levels)
    return Forest(
        columns=[node.get("split_feature", 0) for node in nodes],
        thresholds=rounded,
        lefts=lefts,
        values=[node.get("leaf_value", 0) for node in nodes],
        roots=range(len(roots)),
        depths=depths,
    )
