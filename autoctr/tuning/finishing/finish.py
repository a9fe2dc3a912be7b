"""Chooses the models to hand over on validation rows, and only then scores the test rows."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from autoctr.config import Value
from autoctr.data.arrays import Array
from autoctr.data.prepared.folder import Prepared
from autoctr.errors import InputError
from autoctr.models.feed import logits_of
from autoctr.models.network import Network
from autoctr.serving.folder import save_models
from autoctr.serving.model import Calibration, Model, Part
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
from autoctr.tuning.trials.footprints import Footprints, network_footprint


@dataclass(frozen=True, eq=False)
class _Candidate:
    trial: int | None
    parameters: dict[str, Value]
    network: Network
    valid_logits: Array


_Mix = dict[_Candidate, float]


class _Finisher:
    def __init__(self, prepared: Prepared, footprints: Footprints) -> None:
        self._prepared, self._footprints, self._valid = prepared, footprints, prepared.dataset.valid
        self._own_footprint = cache(lambda candidate: network_footprint(candidate.network, self._valid))
        self.test_logits = cache(lambda candidate: logits_of(candidate.network, prepared.test))

    def footprint(self, members: list[_Candidate]) -> Footprint:
        n_fields = max(len(member.network.spec.fields) for member in members)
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
        parts = [Part(weight, member.network, member.parameters) for member, weight in mix.items()]
        return Model(self._prepared.encoder, parts, calibration_for(self._valid, _valid_logits(mix)))

    def logits(self, mix: _Mix, model: Model) -> Array:
        """On the rows that judge the result: the test rows if there are any."""
        if not len(self._prepared.test):
            return model.calibration(_valid_logits(mix))
        return model.calibration(np.sum([weight * self.test_logits(c) for c, weight in mix.items()], axis=0))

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
    problem, data, test = manifest.problem, prepared.dataset, prepared.test
    finisher = _Finisher(prepared, Footprints(prepared, problem.limits))
    *_, baseline = candidates = _candidates(
        record, prepared, finalists(trials, problem.metric, is_large(data))
    )
    mixes = finisher.choose(candidates, problem.metric)
    models = {name: finisher.model(mix) for name, mix in mixes.items()}

    [single] = mixes["single"]
    parameters = light_parameters(data, single.parameters)
    run_options = RunOptions(problem.seed, problem.metric, Runtime(device="cpu"), deadline=deadline)
    network = train_light(data, parameters, models["winner"], run_options)
    mixes["light"] = {_Candidate(None, parameters, network, logits_of(network, data.valid)): 1.0}
    models["light"] = finisher.model(mixes["light"])
    save_models(record.folder / MODEL, models, prepared.examples)
    record.push(MODEL)

    rows, logits = test if len(test) else data.valid, finisher.logits(mixes["winner"], models["winner"])
    baseline_logits = finisher.test_logits(baseline) if len(test) else baseline.valid_logits
    result = Result(
        budget=manifest.budget,
        n_trials=len(trials),
        choices={name: finisher.describe(mix, models[name]) for name, mix in mixes.items()},
        baseline_test=final_scores(test, baseline_logits) if len(test) else None,
        comparison=Comparison.of(
            rows, "test" if len(test) else "validation", logits, baseline_logits, problem.metric
        ),
        diagnostics=Diagnostics(
            importances=importances(models["single"], data.valid),
            calibration=calibration_bins(rows, logits),
            diagram=diagram(models["single"]),
        ),
    )
    record.save(result)


def _candidates(record: Record, prepared: Prepared, trials: list[TrialSummary]) -> list[_Candidate]:
    """The baseline comes last."""
    baseline = record.read(Baseline)
    assert baseline is not None
    parameters: dict[int | None, dict[str, Value]] = {trial.number: trial.params for trial in trials}
    parameters[None] = baseline_parameters(baseline, prepared.dataset)
    files = {
        number: TrialFiles(record.trials, BASELINE_FILES if number is None else number)
        for number in parameters
    }
    return [_Candidate(n, parameters[n], files[n].network(), files[n].valid_logits()) for n in parameters]


def _valid_logits(mix: _Mix) -> Array:
    return np.sum([weight * member.valid_logits.astype(float) for member, weight in mix.items()], axis=0)
