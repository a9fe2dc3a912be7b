"""Chooses, on validation rows, the trials that make a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from autoctr.config import Value
from autoctr.dataset.prepared import Prepared
from autoctr.errors import InputError
from autoctr.monitoring.shares import expected_shares
from autoctr.runtime.model import Model, Part, Weight, first_weight
from autoctr.storage import Store
from autoctr.tasks.task import Array
from autoctr.training.metrics import loss
from autoctr.tuning.baseline import BASELINE_FILES, baseline_parameters
from autoctr.tuning.finishing.calibrating import calibration_for
from autoctr.tuning.finishing.ensemble import ensemble_weights
from autoctr.tuning.record.manifest import Terms
from autoctr.tuning.record.summary import Baseline, Footprint, TrialSummary
from autoctr.tuning.record.trials import TrialFiles
from autoctr.tuning.sizing import max_members
from autoctr.tuning.trials.footprints import Footprints, own_footprint


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model that has not seen the validation rows."""

    trial: int | None
    part: Part
    valid_logits: Array
    seconds: float = 0
    """How long it trained."""

    @property
    def parameters(self) -> dict[str, Value]:
        return self.part.parameters

    @classmethod
    def of_trial(cls, trial: TrialSummary, store: Store, problem: Terms) -> "Candidate":
        files = TrialFiles(store, trial.number)
        kept = min(trial.curve, key=lambda progress: progress.scores.loss(problem.metric))
        part = Part(1, files.predictor(), trial.params, kept.validation)
        return cls(trial.number, part, files.valid_logits(), kept.seconds)

    @classmethod
    def of_baseline(cls, baseline: Baseline, store: Store, prepared: Prepared) -> "Candidate":
        files = TrialFiles(store, BASELINE_FILES)
        part = Part(
            1, files.predictor(), baseline_parameters(baseline, prepared.dataset), baseline.validation
        )
        return cls(None, part, files.valid_logits())


Mix = dict[Candidate, Weight]
"""Each member's weight, heaviest first."""


def mix_of(candidates: Sequence[Candidate], weights: Sequence[Weight]) -> Mix:
    members = [(own, weight) for own, weight in zip(candidates, weights, strict=True) if np.any(weight)]
    return dict(sorted(members, key=lambda member: -first_weight(member[1])))


def valid_logits_of(mix: Mix) -> Array:
    return np.sum([weight * member.valid_logits.astype(float) for member, weight in mix.items()], axis=0)


class Chooser:
    def __init__(self, prepared: Prepared, problem: Terms) -> None:
        self._prepared = prepared
        self._metric = problem.metric
        self._valid = prepared.dataset.valid
        self._growth = 1 + prepared.facts.n_valid / prepared.facts.n_train
        self._own_footprint = cache(lambda member: own_footprint(member.part.predictor, self._valid))
        self.footprints = Footprints(prepared, problem.limits)
        self.expected = expected_shares(prepared.encoder, self._valid)

    def footprint(self, members: Sequence[Candidate]) -> Footprint:
        n_fields = max(member.part.predictor.n_fields for member in members)
        return self.footprints.with_encoder(list(map(self._own_footprint, members)), n_fields)

    def single(self, candidates: Sequence[Candidate]) -> Mix:
        allowed = self._allowed(candidates)
        return {min(allowed, key=lambda own: loss(self._valid, own.valid_logits, self._metric)): 1.0}

    def ensemble(self, candidates: Sequence[Candidate], size: int | None = None) -> Mix:
        allowed = self._allowed(candidates)
        size = size or max_members(self._prepared.dataset)
        weights = ensemble_weights(
            [candidate.valid_logits for candidate in allowed],
            self._valid,
            self._metric,
            lambda members: len(members) <= size and self._allows([allowed[n] for n in members]),
        )
        return mix_of(allowed, weights)

    def model(self, mix: Mix) -> Model:
        parts = [member.part.weighted(weight) for member, weight in mix.items()]
        calibration = calibration_for(self._valid, valid_logits_of(mix))
        return Model(self._prepared.encoder, parts, calibration, self.expected)

    def _allowed(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        if not (allowed := [candidate for candidate in candidates if self._allows([candidate])]):
            raise InputError(self.footprints.describe_miss([self.footprint([own]) for own in candidates]))
        return allowed

    def _allows(self, members: list[Candidate]) -> bool:
        if not self.footprints.has_limits:
            return True
        footprint = self.footprint(members)
        if len(members) > 1:  # An ensemble leaves room for the values that validation rows will bring.
            footprint = footprint.replace(size_mb=self._growth * footprint.size_mb)
        return self.footprints.allows(footprint)
