"""Candidates, and the ensemble that validation rows choose among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Self

import numpy as np

from autoctr.config import Value
from autoctr.dataset.prepared import Prepared
from autoctr.errors import InputError
from autoctr.monitoring.stability import expected_shares
from autoctr.rows import COUNTED_LISTWISE, Rows
from autoctr.runtime.plan import Part, ScoringPlan, Weight, blend, first_weight
from autoctr.storage import Store
from autoctr.tasks.task import Array
from autoctr.training.metrics import Metric, loss
from autoctr.tuning.baseline import BASELINE_FILES, baseline_parameters
from autoctr.tuning.finishing.calibration import calibration_for
from autoctr.tuning.record.manifest import Terms
from autoctr.tuning.record.summary import Baseline, Footprint, TrialSummary
from autoctr.tuning.record.trials import TrialFiles
from autoctr.tuning.sizing import BASELINE_MODEL, MAX_MEMBERS
from autoctr.tuning.trials.footprints import Footprints
from autoctr.tuning.trials.setup import parameters_of

_ROUNDS = 24
_MIN_GAIN = 1e-7
_TINY = 1e-30

Picks = tuple[int, ...]
"""Candidates' places. A member's weight is its share of the picks."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model that has not seen the validation rows."""

    trial: int | None
    name: str
    part: Part
    valid_logits: Array
    """In retrieval these are each user's list of items."""
    seconds: float = 0
    """How long it trained."""

    @property
    def parameters(self) -> dict[str, Value]:
        return self.part.parameters

    @classmethod
    def of_trial(cls, trial: TrialSummary, store: Store, metric: Metric) -> Self:
        files = TrialFiles(store, trial.number)
        kept = min(trial.curve, key=lambda progress: progress.scores.loss(metric))
        # A promoted trial started ahead, so a run from nothing needs its whole length.
        validation = kept.validation if trial.promoted_from is None else None
        part = Part(1, files.predictor(), parameters_of(trial), validation)
        return cls(trial.number, trial.architecture, part, files.valid_logits(), kept.seconds)

    @classmethod
    def of_baseline(cls, baseline: Baseline, store: Store, prepared: Prepared) -> Self:
        files = TrialFiles(store, BASELINE_FILES)
        part = Part(
            1, files.predictor(), baseline_parameters(baseline, prepared.dataset), baseline.validation
        )
        return cls(None, BASELINE_MODEL, part, files.valid_logits())


Mix = dict[Candidate, Weight]
"""Each member's weight, heaviest first."""


def mix_of(candidates: Sequence[Candidate], weights: Sequence[Weight]) -> Mix:
    members = [(member, weight) for member, weight in zip(candidates, weights, strict=True) if np.any(weight)]
    return dict(sorted(members, key=lambda member: -first_weight(member[1])))


def valid_logits_of(mix: Mix) -> Array:
    return blend(mix.values(), (member.valid_logits.astype(float) for member in mix))


class Chooser:
    """Chooses the members of a model that scores rows, within the limits on its footprint."""

    def __init__(self, prepared: Prepared, terms: Terms) -> None:
        self._prepared = prepared
        self._metric = terms.metric
        self._valid = prepared.dataset.valid
        self._growth = 1 + prepared.facts.n_valid / prepared.facts.n_train
        self._footprint_alone = cache(lambda member: self.footprints.of_member(member.part.predictor))
        self.footprints = Footprints(prepared, terms.limits)
        self.expected = expected_shares(prepared.encoder, self._valid)

    def footprint(self, members: Sequence[Candidate]) -> Footprint:
        n_fields = max(member.part.predictor.n_fields for member in members)
        return self.footprints.with_encoder(list(map(self._footprint_alone, members)), n_fields)

    def single(self, candidates: Sequence[Candidate]) -> Mix:
        allowed = self._allowed(candidates)
        return {min(allowed, key=lambda member: loss(self._valid, member.valid_logits, self._metric)): 1.0}

    def ensemble(self, candidates: Sequence[Candidate]) -> Mix:
        allowed = self._allowed(candidates)
        weights = ensemble_weights(
            [candidate.valid_logits for candidate in allowed],
            self._valid,
            self._metric,
            lambda members: self._allows([allowed[n] for n in members]),
        )
        return mix_of(allowed, weights)

    def model(self, mix: Mix) -> ScoringPlan:
        parts = [member.part.weighted(weight) for member, weight in mix.items()]
        calibration = calibration_for(self._valid, valid_logits_of(mix))
        return ScoringPlan(self._prepared.encoder, parts, calibration, self.expected)

    def _allowed(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        if not (allowed := [candidate for candidate in candidates if self._allows([candidate])]):
            raise InputError(
                self.footprints.describe_miss([self.footprint([member]) for member in candidates])
            )
        return allowed

    def _allows(self, members: list[Candidate]) -> bool:
        if not self.footprints.has_limits:
            return True
        footprint = self.footprint(members)
        if len(members) > 1:  # An ensemble leaves room for the values that validation rows will bring.
            footprint = footprint.replace(size_mb=self._growth * footprint.size_mb)
        return self.footprints.allows(footprint)


def greedy_picks(
    n_candidates: int,
    loss_of: Callable[[Picks], float],
    allows: Callable[[set[int]], bool],
    n_rounds: int,
    min_gain: float = 0,
) -> Picks:
    """Greedy selection with replacement (Caruana et al., 2004), up to the round with the least loss.

    The picks never do worse than the best allowed candidate alone.
    """
    picks: Picks = ()
    best, best_loss = picks, np.inf
    for _ in range(n_rounds):
        options = [(*picks, place) for place in range(n_candidates)]
        losses = {option: loss_of(option) for option in options if allows(set(option))}
        picks = min(losses, key=losses.__getitem__)
        if losses[picks] < best_loss - min_gain:
            best, best_loss = picks, losses[picks]
    return best


def ensemble_weights(
    logits: Sequence[Array],
    rows: Rows,
    metric: Metric,
    allows: Callable[[set[int]], bool] = lambda members: True,
) -> list[Weight]:
    """Each candidate's weight. The first label chooses the members, and the others weigh them anew.

    Each other label may add one member, where there is room.
    """
    outputs = rows.outputs
    by_label = list(zip(*map(outputs.served, logits), strict=True))
    weights = [_greedy_weights(by_label[0], rows.by_label[0], metric, allows)]
    for label_logits, label_rows in zip(by_label[1:], rows.by_label[1:], strict=True):
        members = set(np.flatnonzero(np.sum(weights, axis=0)).tolist())

        def has_room(chosen: set[int], members: set[int] = members) -> bool:
            return len(chosen - members) <= 1 and allows(chosen | members)

        is_scored = label_rows.task.varies(label_rows)
        weights.append(
            _greedy_weights(label_logits, label_rows, "logloss", has_room) if is_scored else weights[0]
        )
    return [outputs.per_logit(of_member) for of_member in np.transpose(weights).tolist()]


def _mix_loss(rows: Rows, logits: Array, metric: Metric) -> float:
    """Counted requests add the listwise loss, which the true probabilities minimise too."""
    found = loss(rows, logits, metric)
    if metric != "logloss" or rows.weights is None or not rows.are_counted_requests:
        return found
    groups = rows.memo.recall("group numbers", lambda: np.asarray(rows.group_numbers))
    logs = -np.logaddexp(0, -rows.with_position(logits))
    totals = np.bincount(groups, rows.weights * np.exp(logs)) + _TINY
    within = np.average(rows.labels * (np.log(totals)[groups] - logs), weights=rows.weights)
    return found + COUNTED_LISTWISE * float(within)


def _greedy_weights(
    logits: Sequence[Array], rows: Rows, metric: Metric, allows: Callable[[set[int]], bool]
) -> Array:
    candidates = [candidate.astype(np.float64) for candidate in logits]

    @lru_cache(2)
    def total_of(picks: Picks) -> Array:
        return total_of(picks[:-1]) + candidates[picks[-1]] if picks else np.zeros_like(candidates[0])

    picks = greedy_picks(
        len(candidates),
        lambda picks: _mix_loss(rows, (total_of(picks[:-1]) + candidates[picks[-1]]) / len(picks), metric),
        lambda members: len(members) <= MAX_MEMBERS and allows(members),
        _ROUNDS,
        _MIN_GAIN,
    )
    return np.bincount(picks, minlength=len(candidates)) / max(1, len(picks))
