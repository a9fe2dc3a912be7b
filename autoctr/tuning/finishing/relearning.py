"""Trains chosen models on held-out rows too. With no rows to judge it, each repeats its first run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr.data.arrays import Array, Dataset
from autoctr.data.encoding.encoder import Encoder
from autoctr.data.encoding.folds import split_off_fold
from autoctr.data.prepared.extending import extended
from autoctr.data.prepared.folder import Prepared
from autoctr.data.sampling import sample_of
from autoctr.errors import TrainingError
from autoctr.models.predictor import Predictor
from autoctr.models.trees import TreesPredictor
from autoctr.serving.model import Model, Part
from autoctr.training.learners import Learner, NetworkLearner, TreeLearner
from autoctr.training.progress import N_VALIDATIONS
from autoctr.training.recipe import Recipe
from autoctr.training.run import RunOptions
from autoctr.training.schedule import MIN_STEPS
from autoctr.tuning.finishing.refitting import carried_over, learner_of, without_copies
from autoctr.tuning.workers import Workers

_WARM_RATE_SHARE = 0.1
_WATCHED_ROWS = 1000
"""A run scores this many of its own rows, only to notice if it diverges."""


@dataclass(frozen=True)
class Repeat:
    """A task that trains one model."""

    learner: Learner
    run_options: RunOptions
    start: bytes | None = None
    """The predictor to go on from."""
    first_row: int = 0
    fold: int | None = None
    """The fold that is held out."""


@dataclass(frozen=True)
class Repeated:
    predictor: bytes
    held_out_logits: Array | None


class Relearner:
    """`new` is the data with more training rows, of which the last `n_added` are new to `old`."""

    def __init__(
        self, old: Encoder, new: Prepared, n_added: int, workers: Workers, run_options: RunOptions
    ) -> None:
        self.new = new
        self._old = old
        self._n_added = n_added
        self._workers = workers
        self._run_options = replace(run_options, metric="logloss")

    def afresh(self, part: Part, fold: int | None = None) -> Repeat:
        """Train from the start, for as many passes or trees as served best before."""
        learner = learner_of(part, self.new.dataset)
        validation = part.validation or N_VALIDATIONS
        if isinstance(part.predictor, TreesPredictor) and isinstance(learner, TreeLearner):
            learner = learner.replace(recipe=learner.recipe.replace(max_trees=part.predictor.forest.n_trees))
            validation = N_VALIDATIONS
        elif isinstance(learner, NetworkLearner):
            learner = learner.replace(recipe=_steadied(learner.recipe, validation / N_VALIDATIONS))
        return Repeat(learner, replace(self._run_options, last_validation=validation), fold=fold)

    def warm(self, part: Part) -> Repeat | None:
        """Go on over the added rows at a low rate. Trees need no run: they gain by the new click rates."""
        learner = learner_of(part, self.new.dataset)
        if not isinstance(learner, NetworkLearner):
            return None
        learner = learner.going_on(_WARM_RATE_SHARE)
        batch_size = min(learner.recipe.batch_size, max(2, self._n_added // MIN_STEPS))
        return Repeat(
            learner.replace(
                recipe=learner.recipe.replace(batch_size=batch_size, schedule="cosine", averaging=0)
            ),
            replace(self._run_options, last_validation=N_VALIDATIONS),
            start=self.carried_over(part).to_bytes(),
            first_row=self.new.facts.n_train - self._n_added,
        )

    def carried_over(self, part: Part) -> Predictor:
        return carried_over(part.predictor, learner_of(part, self.new.dataset), self._old, self.new.encoder)

    def run(self, repeats: Sequence[Repeat | None]) -> list[Repeated | None]:
        """The outcome of each task, each with a seed of its own. It is None for a run that diverged."""
        seed = self._run_options.seed
        tasks = [
            task and replace(task, run_options=replace(task.run_options, seed=seed + number))
            for number, task in enumerate(repeats, start=1)
        ]
        return self._workers.map(_repeat, self._workers.share_rows(self.new), tasks, trains=True)

    def part_from(self, part: Part, outcome: Repeated | None) -> Part:
        predictor = Predictor.from_bytes(outcome.predictor) if outcome else self.carried_over(part)
        return replace(part, predictor=predictor)


def on_all_rows(
    old: Model, prepared: Prepared, n_learned: int | None, folder: Path, run_options: RunOptions
) -> Model:
    """The model trained on every prepared row: afresh, or going on after the first `n_learned`."""
    rows = range(n_learned or 0, len(prepared.rows))
    new = extended(prepared, rows, folder, old.encoder if n_learned else None)
    relearner = Relearner(old.encoder, new, len(rows), Workers(), run_options)
    members = old.parts if n_learned else without_copies(old.parts)
    outcomes = relearner.run(
        [relearner.warm(part) if n_learned else relearner.afresh(part) for part in members]
    )
    return Model(
        new.encoder, list(map(relearner.part_from, members, outcomes)), old.calibration, old.expected
    )


def _steadied(recipe: Recipe, share: float) -> Recipe:
    """A run that stops while its rate is high ends on a random swing, so its last quarter is averaged."""
    if share == 1 and recipe.schedule != "constant":
        return recipe
    return recipe.replace(averaging=max(recipe.averaging, 1 - 0.75 * share))


def _repeat(data: Dataset, task: Repeat | None) -> Repeated | None:
    if task is None:
        return None
    train = data.train[task.first_row :]
    held_out = None
    if task.fold is not None:
        train, held_out = split_off_fold(data, task.fold)
    start = Predictor.from_bytes(task.start) if task.start else None
    run = task.learner.run_on(train, sample_of(train, _WATCHED_ROWS), task.run_options, start)
    try:
        run.finish()
    except TrainingError:
        return None
    predictor = run.predictor
    return Repeated(predictor.to_bytes(), None if held_out is None else predictor.logits(held_out))
