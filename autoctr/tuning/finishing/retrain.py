"""Trains a model's members again: on its held-out rows too, or on other data. No search is involved.

The end of a search, each kind of refit and retrieval all come here. A run that has validation rows stops
where they say. One that has none repeats its member's first run.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from autoctr.dataset.prepared import Prepared, extended
from autoctr.errors import TrainingError
from autoctr.features.encoder import Encoder
from autoctr.features.target_encoding import split_off_fold
from autoctr.models.predictor import Predictor
from autoctr.monitoring.stability import expected_shares
from autoctr.rows import Dataset, sample_of
from autoctr.runtime.plan import Part, ScoringPlan, Weight
from autoctr.tasks.outputs import Outputs
from autoctr.tasks.task import Array
from autoctr.training.learners import Learner
from autoctr.training.metrics import N_VALIDATIONS
from autoctr.training.run import Run, RunOptions
from autoctr.tuning import sizing
from autoctr.tuning.finishing.calibration import calibration_for, centred
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.workers import OnProgress, Workers, no_progress

_TOP_UP_RATE_SHARE = 0.1
"""Of the learning rate, to go on over a few held-out rows with nothing to tell when that harms."""
_NEW_DATA_RATE_SHARE = 0.3
"""Of the learning rate, to go on over new data, whose validation rows say where to stop."""
_TAPER = 1 / 3
"""Of the first rung's rows. Training from scratch takes up to this share of a search's time."""
_WATCHED_ROWS = 1000
"""A run that no rows judge scores this many of its own, only to notice if it diverges."""


@dataclass(frozen=True)
class Retraining:
    """A task that trains one member again."""

    learner: Learner | None
    """Without one, the member stays as it starts."""
    last_validation: int | None = None
    """Where the run ends. Without it, the validation rows judge."""
    start: bytes | None = None
    """The predictor to go on from."""
    first_row: int = 0
    fold: int | None = None
    """The fold that is held out."""
    stand_by: bytes | None = None
    """The predictor to take if the run is late."""

    @property
    def uses_card(self) -> bool:
        return self.learner is not None and self.learner.uses_card


@dataclass(frozen=True)
class Retrained:
    """A trained predictor or, from a task that holds out a fold, only that fold's logits."""

    predictor: bytes = b""
    held_out_logits: Array | None = None

    def as_part(self, old: Part) -> Part:
        return replace(old, predictor=Predictor.from_bytes(self.predictor))


class Retrainer:
    """Trains members on their held-out rows too. `new` has the rows of `old`, more of them for training."""

    def __init__(
        self,
        old: Prepared,
        new: Prepared,
        workers: Workers,
        run_options: RunOptions,
        progress: OnProgress = no_progress,
    ) -> None:
        self.new = new
        self._old = old
        self._workers = workers
        self._shared_rows = workers.share_rows(new)
        self._run_options = run_options
        self._progress = progress
        self._seeds = count(run_options.seed + 1)

    def afresh(self, part: Part, fold: int | None = None) -> Retraining:
        """Train from the start, for as many passes or trees as served best before."""
        validation = part.validation or N_VALIDATIONS
        learner = learner_of(part, self.new.dataset).repeating(part.predictor, validation)
        return Retraining(learner, validation, fold=fold)

    def warm(self, part: Part) -> Retraining:
        """Go on over the added rows at a low rate. Trees start afresh: their splits suit the old rates.

        The trees of a warm refit stay, since they know rows that are no longer here.
        """
        learner = learner_of(part, self.new.dataset)
        n_learned = self._old.facts.n_train
        topping_up = learner.going_on(_TOP_UP_RATE_SHARE).topping_up(self.new.facts.n_train - n_learned)
        start = _start_of(part, learner, self._old.encoder, self.new.encoder)
        if topping_up is None and not self._old.earlier:
            return replace(self.afresh(part), stand_by=start)
        return Retraining(topping_up, N_VALIDATIONS, start, first_row=n_learned)

    def run(
        self, tasks: Sequence[Retraining], seconds: Sequence[float] = (), seeds: Iterator[int] | None = None
    ) -> list[Retrained | None]:
        """Run each task with a seed of its own. An outcome is None if the run diverged or was late.

        Those that took the most `seconds` before go first, so that the workers end together.
        """
        # Seeds are dealt before the runs are sorted, so that no outcome depends on the clock.
        seeded = [(task, replace(self._run_options, seed=next(seeds or self._seeds))) for task in tasks]
        order = sorted(range(len(tasks)), key=lambda place: -seconds[place] if seconds else 0)
        outcomes = self._workers.map(
            _outcome,
            self._shared_rows,
            [seeded[place] for place in order],
            trains=True,
            uses_card=lambda item: item[0].uses_card,
            progress=self._progress,
        )
        return [outcomes[order.index(place)] for place in range(len(tasks))]

    def retrained(self, members: Sequence[Part], is_warm: bool) -> list[Part]:
        outcomes = self.run(list(map(self.warm if is_warm else self.afresh, members)))
        parts = [
            outcome.as_part(member) for member, outcome in zip(members, outcomes, strict=True) if outcome
        ]
        if len(parts) < len(members):
            raise TrainingError("training diverged on these rows; try another --seed")
        return parts

    def model(self, parts: list[Part], like: ScoringPlan) -> ScoringPlan:
        return centred(parts, like, self._old, self.new)


def n_afresh_members(prepared: Prepared, n_members: int) -> int:
    """How many of a winner's members learn the validation rows from scratch. The others go on warm.

    A promoted trial holds all that its forerunners learned, which no single run repeats. Where the added rows
    are the newest, going on is nearly as good already, so the share falls to zero with no step in the time.
    """
    n_train = prepared.facts.n_train
    if n_train > sizing.FIRST_RUNG_ROWS:
        return 0
    share = min(1, (1 - n_train / sizing.FIRST_RUNG_ROWS) / _TAPER) if prepared.is_split_by_time else 1
    return round(share * n_members)


def on_all_rows(
    old: ScoringPlan,
    prepared: Prepared,
    n_learned: int,
    is_warm: bool,
    scratch: Path,
    run_options: RunOptions,
) -> ScoringPlan:
    """A model that has learned from the first `n_learned` prepared rows, trained on all of them."""
    before = prepared
    if n_learned > prepared.facts.n_train:
        before = extended(prepared, n_learned, scratch / "before")
    after = extended(prepared, len(prepared.rows), scratch / "all")
    retrainer = Retrainer(before, after, Workers(), run_options)
    members = old.parts if is_warm else without_copies(old.parts)
    return retrainer.model(retrainer.retrained(members, is_warm), like=old)


def on_new_data(
    old: ScoringPlan,
    prepared: Prepared,
    is_warm: bool,
    run_options: RunOptions,
    announce: Callable[[str], None],
    kept: Sequence[int] | None = None,
) -> ScoringPlan:
    """The model's members, with the weights that they had, trained and calibrated on other data.

    That may have only the `kept` ones of the model's fields.
    """
    data = prepared.dataset
    encoder = prepared.encoder
    members = old.parts if is_warm else without_copies(old.parts)
    parts = []
    for number, part in enumerate(members, start=1):
        announce(f"Training model {number} of {len(members)}")
        if kept is None:
            learner = learner_of(part, data)
        else:
            part = _with_fewer_fields(part, old.encoder, kept)
            learner = TrialSettings.from_parameters(part.parameters).learner(data, Findings())
            learner = learner.with_fields_of(part.predictor, data, kept)
        task = Retraining(learner)
        if is_warm:
            start = _start_of(part, learner, old.encoder, encoder)
            task = Retraining(learner.going_on(_NEW_DATA_RATE_SHARE), start=start)
        run = _finished_run(task, data, replace(run_options, seed=run_options.seed + number))
        weight = _for_outputs(part.weight, old.outputs, encoder.outputs)
        parts.append(replace(part, weight=weight, predictor=run.predictor, validation=run.best.validation))
    calibration = calibration_for(data.valid, ScoringPlan(encoder, parts).logits(data.valid))
    read = {column.name for column in encoder.inputs} | {entry.name for entry in encoder.schema.derived}
    importances = {name: rise for name, rise in old.importances.items() if name in read}
    return ScoringPlan(encoder, parts, calibration, expected_shares(encoder, data.valid), importances)


def relearned(model: ScoringPlan, like: ScoringPlan, retrainer: Retrainer, is_warm: bool) -> ScoringPlan:
    """What `on_new_data` made of `like`, trained on the added rows too. Each copy of a member has its run."""
    recipes = (str(part.parameters) for part in without_copies(like.parts))
    trained = dict(zip(recipes, model.parts, strict=True))
    members = [trained[str(part.parameters)].weighted(part.weight) for part in like.parts]
    return retrainer.model(retrainer.retrained(members, is_warm), like=model)


def _with_fewer_fields(part: Part, old: Encoder, kept: Sequence[int]) -> Part:
    """Its parameters count only those of its built features and crosses that are kept."""
    fields = list(enumerate(old.fields[: part.predictor.n_fields]))
    counts = {"n_crosses": sum(n in kept for n, fitted in fields if fitted.feature.is_cross)}
    if (n_read := TrialSettings.from_parameters(part.parameters).n_features) is not None:
        counts["n_features"] = sum([n in kept for n, fitted in fields if fitted.field.is_built][:n_read])
    return replace(part, parameters={**part.parameters, **counts})


def without_copies(parts: Sequence[Part]) -> list[Part]:
    """One part for each recipe. A winner may hold several, of other seeds or folds, whose weights add up."""
    merged: dict[str, Part] = {}
    for part in parts:
        first = merged.setdefault(str(part.parameters), part.weighted(0))
        merged[str(part.parameters)] = first.weighted(first.weight + part.weight)
    return list(merged.values())


def learner_of(part: Part, data: Dataset) -> Learner:
    """What trains a model like this one, with the same interactions, on other data."""
    n_crosses = part.predictor.n_fields - data.n_plain_fields
    settings = TrialSettings.from_parameters(part.parameters).replace(n_crosses=n_crosses)
    return settings.learner(data, Findings()).shaped_like(part.predictor, data)


def _for_outputs(weight: Weight, old: Outputs, new: Outputs) -> Weight:
    """A label that has gained classes has more logits to weigh."""
    return new.per_logit(weight[np.cumsum(old.widths) - 1]) if isinstance(weight, np.ndarray) else weight


def _start_of(part: Part, learner: Learner, old: Encoder, new: Encoder) -> bytes:
    """The same function of the values, for an encoder of more rows, which may be sampled otherwise."""
    shift = math.log(old.schema.negative_rate / new.schema.negative_rate)
    return learner.carried_over(part.predictor, old, new, shift).to_bytes()


def _finished_run(task: Retraining, data: Dataset, run_options: RunOptions) -> Run:
    assert task.learner is not None
    train = data.train[task.first_row :]
    valid = sample_of(train, _WATCHED_ROWS) if task.last_validation else data.valid
    start = Predictor.from_bytes(task.start) if task.start else None
    run = task.learner.run_on(train, valid, replace(run_options, last_validation=task.last_validation), start)
    run.finish()
    return run


def _outcome(data: Dataset, seeded: tuple[Retraining, RunOptions]) -> Retrained | None:
    task, run_options = seeded
    if task.learner is None:
        return Retrained(task.start or b"")
    held_out = None
    if task.fold is not None:
        train, held_out = split_off_fold(data, task.fold)
        data = replace(data, train=train)
    try:
        run = _finished_run(task, data, run_options)
    except TrainingError:
        return None
    if run.was_cut_short and not task.start:  # A model that goes on is whole wherever it stops.
        return Retrained(task.stand_by) if task.stand_by else None
    if held_out is not None:
        return Retrained(held_out_logits=run.predictor.logits(held_out))
    return Retrained(run.predictor.to_bytes())
