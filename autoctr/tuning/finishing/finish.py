"""Chooses the models to hand over on validation rows, and only then scores the test rows."""

from dataclasses import replace
from functools import cache
from typing import Literal

import numpy as np

from autoctr.dataset.prepared import Prepared
from autoctr.monitoring.lineage import Lineage
from autoctr.rows import Rows
from autoctr.runtime.folder import save_models
from autoctr.runtime.model import Part, first_weight
from autoctr.runtime.observed import keeping_observed
from autoctr.storage import scratch_in
from autoctr.tasks.task import Array, Calibration
from autoctr.training.metrics import final_scores
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.choosing import Candidate, Chooser, Mix, valid_logits_of
from autoctr.tuning.finishing.cross_validating import finalists_to_cross_validate
from autoctr.tuning.finishing.diagnosing import calibration_bins, diagram, drift, importances
from autoctr.tuning.finishing.light import light_parameters, train_light
from autoctr.tuning.finishing.shipping import Shipment, Shipped, Shipper
from autoctr.tuning.record.comparison import Comparison
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import MODEL, Record
from autoctr.tuning.record.summary import (
    Baseline,
    Choice,
    Diagnostics,
    Member,
    Relearning,
    Result,
    TrialSummary,
    architecture_of,
    describe_plateau,
)
from autoctr.tuning.sizing import is_large
from autoctr.tuning.trials.finalists import finalists
from autoctr.tuning.workers import Workers

_BASELINE = "baseline"
_RELEARNING_NOTES: dict[Relearning | None, str] = {
    "folds": "The models learned from the validation rows too. The ensemble was weighed by cross-validation.",
    "afresh": "After all choices, the models were trained again with the validation rows too.",
    "warm": "After all choices, the models went on to learn from the validation rows.",
    None: "The models have not learned from the validation rows.",
}


def finish(
    record: Record,
    manifest: Manifest,
    prepared: Prepared,
    trials: tuple[TrialSummary, ...],
    workers: Workers,
    run_options: RunOptions,
) -> None:
    problem = manifest.problem
    data = prepared.dataset
    baseline = record.read(Baseline)
    assert baseline is not None
    candidates = [
        *(
            Candidate.of_trial(own, record.trials, problem)
            for own in finalists(trials, problem.metric, is_large(data))
        ),
        Candidate.of_baseline(baseline, record.trials, prepared),
    ]
    chooser = Chooser(prepared, problem)
    mixes = {"winner": chooser.ensemble(candidates), "single": chooser.single(candidates)}
    mixes["light"] = _light(prepared, chooser, mixes, replace(run_options, runtime=Runtime(device="cpu")))
    # The baseline gets the winner's rows and calibration, so that neither passes for a gain.
    mixes[_BASELINE] = {candidates[-1]: 1.0}
    to_cross_validate = finalists_to_cross_validate(prepared, chooser, candidates, manifest.budget)
    shipper = Shipper(prepared, chooser, to_cross_validate, workers, run_options)
    single = chooser.model(mixes["single"])
    needs = importances(single, data.valid)
    with scratch_in(record.folder) as scratch:
        shipment = shipper.ship(mixes, scratch)
        names = [name for name in shipment.models if name != _BASELINE]
        lineage = Lineage.of(prepared, problem.metric)
        for name in names:
            shipment.models[name].model.importances = needs
            shipment.models[name].model.lineage = lineage
        models = {name: shipment.models[name].model for name in names}
        with keeping_observed(record.folder / MODEL):
            save_models(record.folder / MODEL, models, prepared.examples)
            record.push(MODEL)

        judge = _Judge(shipment, data.valid)
        choices = {name: judge.describe(own) for name, own in shipment.models.items()}
        logits = judge.logits(shipment.models["winner"])
        baseline_logits = judge.logits(shipment.models[_BASELINE])
        latest = prepared.valid if len(prepared.test) else data.train
        comparison = Comparison.of(judge.rows, judge.part, logits, baseline_logits, problem.metric, latest)
        calibration = calibration_bins(judge.rows, logits)
    notes = [
        *comparison.notes,
        *_caveats(prepared, is_baseline=list(shipment.models["winner"].mix) == candidates[-1:]),
        _RELEARNING_NOTES[shipment.relearning],
        *filter(None, [describe_plateau(trials, problem.metric)]),
    ]
    result = Result(
        budget=manifest.budget,
        n_trials=len(trials),
        choices={name: choices[name] for name in names},
        baseline_valid=choices[_BASELINE].valid,
        baseline_test=choices[_BASELINE].test,
        comparison=comparison.replace(notes=tuple(notes)),
        diagnostics=Diagnostics(
            importances=needs, calibration=calibration, diagram=diagram(single), drift=drift(prepared, needs)
        ),
        relearning=shipment.relearning,
    )
    record.save(result)


class _Judge:
    """Scores the models that ship: on the test rows, if there are any."""

    def __init__(self, shipment: Shipment, valid: Rows) -> None:
        self._valid = valid
        self._has_test_rows = len(shipment.test) > 0
        self._test_logits = cache(lambda predictor: predictor.logits(shipment.test))
        self.rows = shipment.test if self._has_test_rows else valid
        self.part: Literal["test", "validation"] = "test" if self._has_test_rows else "validation"

    def logits(self, shipped: Shipped) -> Array:
        if not self._has_test_rows:
            return self._valid_logits(shipped)
        terms = [part.weight * self._test_logits(part.predictor) for part in shipped.model.parts]
        return shipped.model.calibration(np.sum(terms, axis=0))

    def describe(self, shipped: Shipped) -> Choice:
        return Choice(
            **dict(shipped.footprint),
            members=[
                Member(
                    trial=member.trial, model=architecture_of(member.parameters), weight=first_weight(weight)
                )
                for member, weight in shipped.mix.items()
            ],
            is_calibrated=shipped.model.calibration != Calibration(),
            valid=final_scores(self._valid, self._valid_logits(shipped)),
            test=final_scores(self.rows, self.logits(shipped)) if self._has_test_rows else None,
        )

    def _valid_logits(self, shipped: Shipped) -> Array:
        return shipped.model.calibration(valid_logits_of(shipped.mix))


def _light(prepared: Prepared, chooser: Chooser, mixes: dict[str, Mix], run_options: RunOptions) -> Mix:
    data = prepared.dataset
    [single] = mixes["single"]
    parameters = light_parameters(data, single.parameters, [own.parameters for own in mixes["winner"]])
    light = train_light(data, parameters, chooser.model(mixes["winner"]), run_options)
    return {Candidate(None, Part(1, light, parameters), light.logits(data.valid)): 1.0}


def _caveats(prepared: Prepared, is_baseline: bool) -> list[str]:
    notes = []
    if is_baseline:
        notes.append("No trial did better than the baseline on validation rows, so it is the winner.")
    if prepared.facts.format == 1:
        notes.append(
            "The search's files are gone, so it keeps an earlier release's split, which may cut through "
            "requests. Resume it with its files in place to have it split anew."
        )
    negative_rate = prepared.encoder.schema.negative_rate
    if negative_rate < 1:
        notes.append(
            f"These scores describe down-sampled rows, with {100 * negative_rate:.3g}% of the non-clicks. "
            "On all traffic the AUC is about the same, but the log loss and the click rate are not."
        )
    return notes
