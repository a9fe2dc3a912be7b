"""Trains chosen models on held-out rows too. With no rows to judge it, each repeats its first run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from autoctr.dataset.prepared import Prepared, extended
from autoctr.errors import TrainingError
from autoctr.features.target_encoding import split_off_fold
from autoctr.models.predictor import Predictor
from autoctr.models.trees import TreesPredictor
from autoctr.rows import Dataset, sample_of
from autoctr.runtime.model import Model, Part
from autoctr.tasks.task import Array
from autoctr.training.boosting import TreeLearner
from autoctr.training.learners import Learner, NetworkLearner
from autoctr.training.progress import N_VALIDATIONS
from autoctr.training.recipe import Recipe
from autoctr.training.run import RunOptions
from autoctr.training.schedule import MIN_STEPS
from autoctr.tuning.finishing.centring import centred
from autoctr.tuning.finishing.refitting import carried_over, learner_of, without_copies
from autoctr.tuning.workers import Workers

_WARM_RATE_SHARE = 0.1
_WATCHED_ROWS = 1000
"""A run scores this many of its own rows, only to notice if it diverges."""


@dataclass(frozen=True)
class Repeat:
    """A task that trains one model."""

    learner: Learner | None
    """Without one, the model stays as it starts."""
    run_options: RunOptions
    start: bytes | None = None
    """The predictor to go on from."""
    first_row: int = 0
    fold: int | None = None
    """The fold that is held out."""


@dataclass(frozen=True)
class Repeated:
    """A trained predictor or, from a task that holds out a fold, only that fold's logits."""

    predictor: bytes = b""
    held_out_logits: Array | None = None

    def as_part(self, old: Part) -> Part:
        return replace(old, predictor=Predictor.from_bytes(self.predictor))


class Relearner:
    """`old` and `new` hold the same rows, of which `new` has more for training."""

    def __init__(self, old: Prepared, new: Prepared, workers: Workers, run_options: RunOptions) -> None:
        self.new = new
        self._old = old
        self._workers = workers
        self._shared_rows = workers.share_rows(new)
        self._run_options = replace(run_options, metric="logloss")
        self._seeds = count(run_options.seed + 1)

    def afresh(self, part: Part, fold: int | None = None) -> Repeat:
        """Train from the start, for as many passes or trees as served best before."""
        learner = learner_of(part, self.new.dataset)
        validation = part.validation or N_VALIDATIONS
        if isinstance(part.predictor, TreesPredictor) and isinstance(learner, TreeLearner):
            learner = learner.replace(n_trees=part.predictor.n_trees)
            validation = N_VALIDATIONS
        elif isinstance(learner, NetworkLearner):
            learner = learner.replace(recipe=_steadied(learner.recipe, validation / N_VALIDATIONS))
        return Repeat(learner, replace(self._run_options, last_validation=validation), fold=fold)

    def warm(self, part: Part) -> Repeat:
        """Go on over the added rows at a low rate. Trees start afresh: their splits suit the old rates.

        The trees of a warm refit stay, since they know rows that are no longer here.
        """
        learner = learner_of(part, self.new.dataset)
        if not isinstance(learner, NetworkLearner) and not self._old.earlier:
            return self.afresh(part)
        start = carried_over(part.predictor, learner, self._old.encoder, self.new.encoder)
        if not isinstance(learner, NetworkLearner):
            return Repeat(None, self._run_options, start=start.to_bytes())
        learner = learner.going_on(_WARM_RATE_SHARE)
        n_added = self.new.facts.n_train - self._old.facts.n_train
        batch_size = min(learner.recipe.batch_size, max(2, n_added // MIN_STEPS))
        recipe = learner.recipe.replace(batch_size=batch_size, schedule="cosine", averaging=0)
        return Repeat(
            learner.replace(recipe=recipe),
            replace(self._run_options, last_validation=N_VALIDATIONS),
            start=start.to_bytes(),
            first_row=self._old.facts.n_train,
        )

    def run(self, repeats: Sequence[Repeat]) -> list[Repeated | None]:
        """Run each task with a seed of its own. An outcome is None if the run diverged or was late."""
        tasks = [
            replace(task, run_options=replace(task.run_options, seed=next(self._seeds))) for task in repeats
        ]
        return self._workers.map(repeat, self._shared_rows, tasks, trains=True)

    def model(self, parts: list[Part], like: Model) -> Model:
        return centred(parts, like, self._old, self.new)


def on_all_rows(
    old: Model, prepared: Prepared, n_learned: int, is_warm: bool, scratch: Path, run_options: RunOptions
) -> Model:
    """A model that has learned from the first `n_learned` prepared rows, trained on all of them."""
    before = (
        extended(prepared, n_learned, scratch / "before") if n_learned > prepared.facts.n_train else prepared
    )
    relearner = Relearner(
        before, extended(prepared, len(prepared.rows), scratch / "all"), Workers(), run_options
    )
    members = old.parts if is_warm else without_copies(old.parts)
    outcomes = relearner.run(list(map(relearner.warm if is_warm else relearner.afresh, members)))
    parts = [outcome.as_part(member) for member, outcome in zip(members, outcomes, strict=True) if outcome]
    if len(parts) < len(members):
        raise TrainingError("training diverged on these rows; try another --seed")
    return relearner.model(parts, like=old)


def _steadied(recipe: Recipe, share: float) -> Recipe:
    """A run that stops while its rate is high ends on a random swing, so its last quarter is averaged."""
    if share == 1 and recipe.schedule != "constant":
        return recipe
    return recipe.replace(averaging=max(recipe.averaging, 1 - 0.75 * share))


def repeat(data: Dataset, task: Repeat) -> Repeated | None:
    if task.learner is None:
        return Repeated(task.start or b"")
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
    if run.was_cut_short:
        return None
    if held_out is not None:
        return Repeated(held_out_logits=run.predictor.logits(held_out))
    return Repeated(run.predictor.to_bytes())
