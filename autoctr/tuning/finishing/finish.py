"""Chooses the models to hand over on validation rows, and only then scores the test rows."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from autoctr.config import Value
from autoctr.data.arrays import Array
from autoctr.data.prepared.folder import Prepared
from autoctr.errors import InputError
from autoctr.models.predictor import Predictor
from autoctr.serving.folder import save_models
from autoctr.serving.model import Model, Part
from autoctr.serving.shares import expected_shares
from autoctr.tasks.task import Calibration
from autoctr.training.loop import RunOptions
from autoctr.training.metrics import Metric, final_scores, loss
from autoctr.training.recipe import Runtime
from autoctr.tuning.baseline import BASELINE_FILES, baseline_parameters
from autoctr.tuning.finishing.calibrating import calibration_for
from autoctr.tuning.finishing.diagnosing import calibration_bins, diagram, importances
from autoctr.tuning.finishing.ensemble import ensemble_weights
from autoctr.tuning.finishing.light import light_parameters, train_light
from autoctr.tuning.record.comparison import Comparison
from autoctr.tuning.record.folder import MODEL, Record
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import (
    Baseline,
    Choice,
    Diagnostics,
    Footprint,
    Member,
    Result,
    TrialSummary,
    architecture_of,
)
from autoctr.tuning.record.trial_files import TrialFiles
from autoctr.tuning.sizing import is_large
from autoctr.tuning.trials.finalists import finalists
from autoctr.tuning.trials.footprints import Footprints, own_footprint


@dataclass(frozen=True, eq=False)
class _Candidate:
    trial: int | None
    parameters: dict[str, Value]
    predictor: Predictor
    valid_logits: Array


_Mix = dict[_Candidate, float]


class _Finisher:
    def __init__(self, prepared: Prepared, footprints: Footprints) -> None:
        self._prepared = prepared
        self._footprints = footprints
        self._valid = prepared.dataset.valid
        self._expected = expected_shares(prepared.encoder, self._valid)
        self._own_footprint = cache(lambda candidate: own_footprint(candidate.predictor, self._valid))
        self._test_logits = cache(lambda candidate: candidate.predictor.logits(prepared.test))

    def footprint(self, members: list[_Candidate]) -> Footprint:
        n_fields = max(member.predictor.n_fields for member in members)
        return self._footprints.with_encoder(list(map(self._own_footprint, members)), n_fields)

    def allows(self, members: list[_Candidate]) -> bool:
        return not self._footprints.has_limits or self._footprints.allows(self.footprint(members))

    def choose(self, candidates: list[_Candidate], metric: Metric) -> dict[str, _Mix]:
        if not (allowed := [candidate for candidate in candidates if self.allows([candidate])]):
            raise InputError(self._footprints.describe_miss([self.footprint([c]) for c in candidates]))
        logits = [candidate.valid_logits for candidate in allowed]
        weights = ensemble_weights(
            logits, self._valid, metric, lambda ns: self.allows([allowed[n] for n in ns])
        )
        winner = {allowed[n]: float(weights[n]) for n in np.argsort(-weights, kind="stable") if weights[n]}
        single = min(allowed, key=lambda candidate: loss(self._valid, candidate.valid_logits, metric))
        return {"winner": winner, "single": {single: 1.0}}

    def model(self, mix: _Mix) -> Model:
        parts = [Part(weight, member.predictor, member.parameters) for member, weight in mix.items()]
        calibration = calibration_for(self._valid, _valid_logits(mix))
        return Model(self._prepared.encoder, parts, calibration, expected=self._expected)

    def logits(self, mix: _Mix, model: Model) -> Array:
        """The model's logits on the rows that judge the result: the test rows, if there are any."""
        if not len(self._prepared.test):
            return model.calibration(_valid_logits(mix))
        return model.calibration(np.sum([weight * self._test_logits(c) for c, weight in mix.items()], axis=0))

    def describe(self, mix: _Mix, model: Model) -> Choice:
        test = self._prepared.test
        return Choice(
            **dict(self.footprint(list(mix))),
            members=[
                Member(trial=c.trial, model=architecture_of(c.parameters), weight=w) for c, w in mix.items()
            ],
            is_calibrated=model.calibration != Calibration(),
            valid=final_scores(self._valid, model.calibration(_valid_logits(mix))),
            test=final_scores(test, self.logits(mix, model)) if len(test) else None,
        )


def finish(
    record: Record, manifest: Manifest, prepared: Prepared, trials: tuple[TrialSummary, ...], deadline: float
) -> None:
    problem = manifest.problem
    data = prepared.dataset
    finisher = _Finisher(prepared, Footprints(prepared, problem.limits))
    candidates = _candidates(record, prepared, finalists(trials, problem.metric, is_large(data)))
    mixes = finisher.choose(candidates, problem.metric)
    models = {name: finisher.model(mix) for name, mix in mixes.items()}

    [single] = mixes["single"]
    parameters = light_parameters(data, single.parameters)
    run_options = RunOptions(problem.seed, problem.metric, Runtime(device="cpu"), deadline=deadline)
    light = train_light(data, parameters, models["winner"], run_options)
    mixes["light"] = {_Candidate(None, parameters, light, light.logits(data.valid)): 1.0}
    models["light"] = finisher.model(mixes["light"])
    save_models(record.folder / MODEL, models, prepared.examples)
    record.push(MODEL)

    # The baseline is calibrated as the winner is, so that calibration alone never passes for a gain.
    baseline_mix = {candidates[-1]: 1.0}
    baseline = finisher.model(baseline_mix)
    baseline_scores = finisher.describe(baseline_mix, baseline)
    has_test_rows = len(prepared.test) > 0
    rows = prepared.test if has_test_rows else data.valid
    logits = finisher.logits(mixes["winner"], models["winner"])
    comparison = Comparison.of(
        rows,
        "test" if has_test_rows else "validation",
        logits,
        finisher.logits(baseline_mix, baseline),
        problem.metric,
    )
    notes = _caveats(prepared, is_baseline=mixes["winner"] == baseline_mix)
    result = Result(
        budget=manifest.budget,
        n_trials=len(trials),
        choices={name: finisher.describe(mix, models[name]) for name, mix in mixes.items()},
        baseline_valid=baseline_scores.valid,
        baseline_test=baseline_scores.test,
        comparison=comparison.replace(notes=(*comparison.notes, *notes)),
        diagnostics=Diagnostics(
            importances=importances(models["single"], data.valid),
            calibration=calibration_bins(rows, logits),
            diagram=diagram(models["single"]),
        ),
    )
    record.save(result)


def _caveats(prepared: Prepared, is_baseline: bool) -> list[str]:
    notes = []
    if is_baseline:
        notes.append("No trial did better than the baseline on validation rows, so it is the winner.")
    negative_rate = prepared.encoder.schema.negative_rate
    if negative_rate < 1:
        notes.append(
            f"These scores describe down-sampled rows, with {100 * negative_rate:.3g}% of the non-clicks. "
            "On all traffic the AUC is about the same, but the log loss and the click rate are not."
        )
    return notes


def _candidates(record: Record, prepared: Prepared, trials: list[TrialSummary]) -> list[_Candidate]:
    """The predictors of these trials, and last of all the baseline."""
    baseline = record.read(Baseline)
    assert baseline is not None
    parameters: dict[int | None, dict[str, Value]] = {trial.number: trial.params for trial in trials}
    parameters[None] = baseline_parameters(baseline, prepared.dataset)
    files = {
        number: TrialFiles(record.trials, BASELINE_FILES if number is None else number)
        for number in parameters
    }
    return [_Candidate(n, parameters[n], files[n].predictor(), files[n].valid_logits()) for n in parameters]


def _valid_logits(mix: _Mix) -> Array:
    return np.sum([weight * member.valid_logits.astype(float) for member, weight in mix.items()], axis=0)
