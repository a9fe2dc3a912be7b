"""Chooses the winner on validation rows, and only then scores the test rows."""

import numpy as np

from autoctr.data.prepared import Prepared
from autoctr.serving.model import Model
from autoctr.training.metrics import FinalScores, final_scores
from autoctr.tuning.baseline import BASELINE_FILES
from autoctr.tuning.ensemble import ensemble_weights
from autoctr.tuning.manifest import Manifest
from autoctr.tuning.record import MODEL, Record
from autoctr.tuning.sizing import is_large
from autoctr.tuning.study import N_FINALISTS
from autoctr.tuning.summary import Member, Result, TrialSummary, ranked
from autoctr.tuning.trial import TrialFiles

_N_LARGE_FINALISTS = 3
"""Each member of a large model costs much memory and time wherever it is served."""


def finish(record: Record, manifest: Manifest, prepared: Prepared, trials: tuple[TrialSummary, ...]) -> None:
    metric, valid = manifest.problem.metric, prepared.dataset.valid
    finalists = ranked(trials, metric)[: _N_LARGE_FINALISTS if is_large(prepared.dataset) else N_FINALISTS]
    candidates = [Member(trial=trial.number, model=trial.params["model"], weight=0) for trial in finalists]
    candidates.append(Member(trial=None, model="lr", weight=0))
    files = [TrialFiles(record.trials, BASELINE_FILES if c.trial is None else c.trial) for c in candidates]
    logits = [candidate.valid_logits() for candidate in files]
    weights = ensemble_weights(logits, valid, metric).tolist()
    chosen = sorted(
        (index for index, weight in enumerate(weights) if weight), key=lambda index: -weights[index]
    )

    winner = Model(prepared.encoder, [(weights[index], files[index].network()) for index in chosen])
    baseline = Model(prepared.encoder, [(1.0, files[-1].network())])
    winner.save(record.folder / MODEL)
    record.push(MODEL)

    def test_scores(model: Model) -> FinalScores | None:
        return final_scores(prepared.test, model.logits(prepared.test)) if len(prepared.test) else None

    result = Result(
        budget=manifest.budget,
        n_trials=len(trials),
        members=[candidates[index].replace(weight=weights[index]) for index in chosen],
        valid=final_scores(valid, np.array(weights) @ np.stack(logits)),
        test=test_scores(winner),
        baseline_test=test_scores(baseline),
    )
    record.save(result)
