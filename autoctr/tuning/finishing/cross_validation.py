"""Weighs the finalists by out-of-fold logits, where the validation rows alone are few."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from autoctr.config import Config
from autoctr.dataset.prepared import Prepared
from autoctr.features.target_encoding import N_FOLDS, row_folds
from autoctr.runtime.plan import blend
from autoctr.tasks.task import Calibration
from autoctr.training.metrics import Metric
from autoctr.tuning.finishing.calibration import calibration_for
from autoctr.tuning.finishing.ensemble import Candidate, Mix, ensemble_weights, mix_of
from autoctr.tuning.finishing.retrain import Retrainer


class CrossValidation(Config):
    max_rows: int = 200_000
    enough_rows: int = 20_000
    """Fitting k weights to n rows costs about k / 2n of log loss, so more rows are not worth their folds."""
    min_trials: int = 20
    """A finalist's folds cost as much as several trials, so a smaller budget buys none."""
    min_finalists: int = 5
    """Few validation rows may have chosen a lone member by chance."""

    def finalists(
        self, prepared: Prepared, winner: Mix, candidates: Sequence[Candidate], budget: int
    ) -> list[Candidate]:
        """All the winner's members, filled up with the first other candidates; none, if no folds suit."""
        size = self.n_finalists(prepared, budget, len(winner))
        return list(dict.fromkeys([*winner, *candidates]))[:size]

    def n_finalists(self, prepared: Prepared, budget: int, n_members: int) -> int:
        size = max(self.min_finalists, n_members)
        is_small = prepared.facts.n_train + prepared.facts.n_valid <= self.max_rows
        # Folds would mix earlier rows with later ones, and a history holds other rows' labels.
        is_ordered = prepared.is_split_by_time or prepared.dataset.has_history
        return size if self.buys_reruns(budget) and is_small and not is_ordered else 0

    def buys_reruns(self, budget: int) -> bool:
        """Whether this many trials are worth folds, and second seeds for the winner's members."""
        return budget >= self.min_trials

    def n_folds(self, n_rows: int) -> int:
        """At least two, since a recipe's runs differ by chance."""
        return min(N_FOLDS, max(2, math.ceil(N_FOLDS * self.enough_rows / n_rows)))

    def n_runs(self, n_rows: int) -> int:
        """Of one finalist: its folds, and then up to two seeds on all rows."""
        return self.n_folds(n_rows) + 2

    def ensemble(
        self, finalists: Sequence[Candidate], retrainer: Retrainer, metric: Metric
    ) -> tuple[Mix, Calibration] | None:
        """Weigh and calibrate by out-of-fold logits. A finalist that fails on any fold is left out."""
        train = retrainer.new.dataset.train
        n_folds = self.n_folds(len(train))
        planned = list(product(finalists, range(n_folds)))
        tasks = [retrainer.afresh(finalist.part, fold) for finalist, fold in planned]
        in_order = retrainer.run(tasks, [finalist.seconds for finalist, _ in planned])
        outcomes = dict(zip(planned, in_order, strict=True))
        folds = row_folds(train)
        by_fold = np.argsort(folds, kind="stable")
        rows = replace(train, fields=())[by_fold[: np.count_nonzero(folds < n_folds)]]
        logits = {}
        for finalist in finalists:
            runs = [outcomes[finalist, fold] for fold in range(n_folds)]
            held_out = [run.held_out_logits for run in runs if run and run.held_out_logits is not None]
            if len(held_out) == n_folds:
                logits[finalist] = np.concatenate(held_out)
        if not logits:
            return None
        mix = mix_of(list(logits), ensemble_weights(list(logits.values()), rows, metric))
        total = blend(mix.values(), (logits[member] for member in mix))
        return mix, calibration_for(rows, total)
