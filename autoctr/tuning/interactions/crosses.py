"""The cross search: in each round, score proposals and add the best one to the set."""

import math
import time
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from autoctr.rows import FieldTuple
from autoctr.tuning.interactions.lr_evaluator import Residuals, lr_savings
from autoctr.tuning.interactions.pin_evaluator import pin_savings
from autoctr.tuning.interactions.proposers import PROPOSERS
from autoctr.tuning.interactions.settings import CrossSettings
from autoctr.tuning.record.findings import CrossFindings, FoundTuple
from autoctr.tuning.workers import OnProgress, Workers, no_progress

EVALUATORS = {"lr": lr_savings, "pin": pin_savings}

_ROW_EVALUATIONS = 600_000_000
"""This is the default amount of work, in rows times candidates."""
_PIN_EVALUATIONS = 240
_WORTH_TRYING_ERRORS = 1.5
"""A cross this many standard errors above nothing is offered to trials, which may leave it out."""
_NEEDED_SHARE = 0.1
"""A cross keeps all its fields if this share of its saving is beyond what its parts can save."""


class CrossSearch:
    def __init__(self, residuals: Residuals, settings: CrossSettings, workers: Workers, seed: int) -> None:
        self._residuals = residuals
        self._settings = settings
        self._workers = workers
        self._shared = workers.share(residuals)
        self._proposer = PROPOSERS[settings.method](len(residuals.sizes), settings.max_fields, seed)
        self._chosen: list[FoundTuple] = []
        self._savings: dict[FieldTuple, float] = {}
        """This caches each cross's saving when it was last scored."""
        self._current: set[FieldTuple] = set()
        """These crosses were scored since the set last grew."""
        self._n_evaluations = 0
        self._rewards: list[tuple[int, float, float]] = []

    def run(
        self,
        known_tuples: Sequence[FoundTuple] = (),
        deadline: float = math.inf,
        progress: OnProgress = no_progress,
    ) -> CrossFindings:
        self._proposer.warm_start(known_tuples)
        n_rounds = self._settings.max_crosses
        total = self._settings.evaluations or self._default_evaluations()
        batch_size = int(np.clip(total // n_rounds // 6, 4, 64))
        started = time.time()
        was_cut_short = False
        for number in range(1, n_rounds + 1):
            progress(number - 1, n_rounds)
            round_deadline = started + (deadline - started) * number / n_rounds
            while (n_left := total * number // n_rounds - self._n_evaluations) > 0:
                if not self._explore(min(batch_size, n_left)):
                    break
                if time.time() > round_deadline:
                    was_cut_short = True
                    break
            self._choose()
            if time.time() > deadline and number < n_rounds:
                was_cut_short = True
                break
        return CrossFindings(
            crosses=self._chosen,
            n_evaluations=self._n_evaluations,
            rewards=self._rewards,
            was_cut_short=was_cut_short,
        )

    def _default_evaluations(self) -> int:
        if self._settings.evaluator == "pin":
            return _PIN_EVALUATIONS
        n_fields, n_rows = self._residuals.ids.shape
        # A triple with no lower-order effect is found only by trying it, or a cross that holds it.
        return min(max(600, 3 * math.comb(n_fields + 1, 3)), _ROW_EVALUATIONS // max(n_rows, 100_000))

    def _explore(self, n: int) -> bool:
        proposals = self._proposer.propose(n, [chosen.fields for chosen in self._chosen], self._savings)
        if proposals:
            savings = self._evaluate(proposals)
            self._proposer.learn(savings)
            total = sum(chosen.saving.loss_saved for chosen in self._chosen)
            self._rewards.append((self._n_evaluations, float(np.mean(savings)), total))
        return bool(proposals)

    def _evaluate(self, crosses: list[FieldTuple]) -> list[float]:
        size = math.ceil(len(crosses) / self._workers.size)
        parts = [crosses[start : start + size] for start in range(0, len(crosses), size)]
        results = self._workers.map(EVALUATORS[self._settings.evaluator], self._shared, parts)
        savings = [saving for part in results for saving in part]
        self._savings.update(zip(crosses, savings, strict=True))
        self._current.update(crosses)
        self._n_evaluations += len(crosses)
        return savings

    def _choose(self) -> None:
        """Add the best cross, if any helps. A saving only falls as the set grows, so few are scored again."""
        while helpful := [cross for cross, saving in self._savings.items() if saving > 0]:
            ranked = sorted(helpful, key=self._savings.__getitem__)
            best = ranked[-1]
            if best not in self._current:
                self._evaluate([cross for cross in ranked[-2:] if cross not in self._current])
                continue
            self._savings[best] = 0
            cross = reduce_cross(self._residuals, best)
            saving = self._residuals.saving(cross)
            if not saving.exceeds(_WORTH_TRYING_ERRORS):
                return
            self._residuals = self._residuals.with_cross(cross)
            self._shared = self._workers.share(self._residuals)
            self._current.clear()
            # Crosses that overlap this one owed their savings to it, and may be proposed afresh.
            self._savings = {
                other: saved
                for other, saved in self._savings.items()
                if saved <= 0 or len(set(other) & set(cross)) < 2
            }
            if len(cross) > 1 and all(cross != chosen.fields for chosen in self._chosen):
                self._savings[cross] = 0
                self._chosen.append(FoundTuple(fields=cross, saving=saving))
                return


def reduce_cross(residuals: Residuals, cross: FieldTuple) -> FieldTuple:
    """Return the cross if it saves more than its two best parts together, or else the best, reduced.

    So a cross loses an idle field, and one that joins two unrelated pairs falls apart.
    A result of one field is an effect that the base model had missed.
    """
    parts = [part for size in range(1, len(cross)) for part in combinations(cross, size)]
    if not parts:
        return cross

    def best_part(state: Residuals) -> FieldTuple:
        return max(parts, key=lambda part: state.saving(part).loss_saved)

    whole = residuals.saving(cross).loss_saved
    best = best_part(residuals)
    if residuals.saving(best).loss_saved < whole:
        remaining = residuals.with_cross(best)
        remaining = remaining.with_cross(best_part(remaining))
        if remaining.saving(cross).loss_saved > _NEEDED_SHARE * whole:
            return cross
    return reduce_cross(residuals, best)
