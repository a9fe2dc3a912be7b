"""Finishes a search for clicks or other labels: chooses on validation rows, and then scores test rows."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr.dataset.costs import extension_cost
from autoctr.dataset.prepared import Prepared, can_extend, extended
from autoctr.errors import DamagedFileError
from autoctr.host import torch_threads
from autoctr.monitoring.lineage import lineage_of
from autoctr.rows import Rows
from autoctr.runtime.observed import keeping_observed
from autoctr.runtime.plan import Part, ScoringPlan, first_weight
from autoctr.storage import scratch_in
from autoctr.tasks.task import Calibration
from autoctr.training.recipe import Runtime
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.cross_validation import CrossValidation
from autoctr.tuning.finishing.diagnostics import calibration_bins, diagram, drift, importances
from autoctr.tuning.finishing.distilled import Distiller, distilled_parameters
from autoctr.tuning.finishing.duration import seconds_for
from autoctr.tuning.finishing.ensemble import Candidate, Chooser, Mix, valid_logits_of
from autoctr.tuning.finishing.retrain import Retrainer
from autoctr.tuning.finishing.scoreboard import Scoreboard
from autoctr.tuning.model_writer import save_models
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.comparison import Comparison
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import MODEL, Record
from autoctr.tuning.record.summary import (
    Baseline,
    Diagnostics,
    Footprint,
    Relearning,
    Summary,
    TrialSummary,
    architecture_of,
    describe_plateau,
)
from autoctr.tuning.sizing import scale_of
from autoctr.tuning.trials.finalists import finalists, not_cleared
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.workers import Workers

_BASELINE = "baseline"
_DISTILLED = "light"
"""The name by which users choose the distilled net."""
_LIGHT_TIME_SHARE = 0.98
"""Of the single model's time. Timings differ by chance too."""
_NO_LIGHT_NOTE = "The distilled net was no faster than the single model, so `light` is the single model."
_RELEARNING_NOTES: dict[Relearning | None, str] = {
    "folds": "The models learned from the validation rows too. The ensemble was weighed by cross-validation.",
    "afresh": "After all choices, the models were trained again with the validation rows too.",
    "warm": "After all choices, the models went on to learn from the validation rows.",
    None: "The models have not learned from the validation rows.",
}
_USUAL_FOLDS = CrossValidation()
_WORKER_START_SECONDS = 8
_HEAVY_WEIGHT = 0.2
"""A member's noise counts by the square of its weight, so only the heavy ones are worth a second seed."""


def finish(
    record: Record,
    manifest: Manifest,
    prepared: Prepared,
    trials: tuple[TrialSummary, ...],
    workers: Workers,
    run_options: RunOptions,
    observer: Observer,
    cross_validation: CrossValidation = _USUAL_FOLDS,
) -> None:
    metric = manifest.problem.metric
    data = prepared.dataset
    tuned = record.read(Baseline)
    assert tuned is not None
    best = not_cleared(record.trials, finalists(trials, metric), trials)
    candidates = [Candidate.of_trial(trial, record.trials, metric) for trial in best]
    baseline = Candidate.of_baseline(tuned, record.trials, prepared)
    candidates.append(baseline)

    chooser = Chooser(prepared, manifest.problem)
    mixes = {"winner": chooser.ensemble(candidates), "single": chooser.single(candidates)}
    observer.stage("Distilling the winner")
    mixes[_DISTILLED] = {_distilled(prepared, chooser, mixes, baseline, run_options): 1.0}
    # The baseline gets the winner's rows and calibration, so that neither passes for a gain.
    mixes[_BASELINE] = {baseline: 1.0}
    to_cross_validate = cross_validation.finalists(prepared, chooser, candidates, len(trials))
    has_twins = cross_validation.buys_reruns(len(trials)) and not chooser.footprints.has_limits
    shipper = _Shipper(
        prepared, chooser, cross_validation, to_cross_validate, has_twins, workers, run_options, observer
    )
    single = chooser.model(mixes["single"])
    with torch_threads(1):  # The workers are starting on the other cores.
        rises = importances(single, data.valid)
    needs = {column: rise.value for column, rise in rises.items()}
    with scratch_in(record.folder) as scratch:
        shipment = shipper.ship(mixes, scratch)
        observer.stage("Saving and scoring the models")
        models = {name: shipped.model for name, shipped in shipment.models.items() if name != _BASELINE}
        lineage = lineage_of(prepared, metric)
        for model in models.values():
            model.importances = needs
            model.lineage = lineage
        with keeping_observed(record.folder / MODEL):
            save_models(record.folder / MODEL, models, prepared.examples)
            record.push(MODEL)

        board = Scoreboard(data.valid, shipment.test)
        for name, shipped in shipment.models.items():
            calibration = shipped.model.calibration
            valid_logits = calibration(valid_logits_of(shipped.mix))
            is_calibrated = calibration != Calibration()
            footprint = shipment.footprints[name]
            board.add(name, shipped.mix, footprint, valid_logits, shipped.model.logits, is_calibrated)
        logits = board.logits["winner"]
        latest = prepared.valid if len(prepared.test) else data.train
        comparison = Comparison.of(board.rows, board.part, logits, board.logits[_BASELINE], metric, latest)
        bins = calibration_bins(board.rows, logits)
    comparison = comparison.with_notes(
        *_caveats(prepared, is_baseline=list(shipment.models["winner"].mix) == [baseline]),
        _RELEARNING_NOTES[shipment.relearning],
        _NO_LIGHT_NOTE if models[_DISTILLED] is models["single"] else None,
        describe_plateau(trials, metric),
    )
    result = board.result(manifest.budget, len(trials), _BASELINE, comparison, shipment.relearning)
    diagnostics = Diagnostics(
        importances=needs,
        importance_errors={column: rise.standard_error for column, rise in rises.items()},
        calibration=bins,
        diagram=diagram(single, data),
        drift=drift(prepared, needs),
    )
    choices = {name: result.choices[name] for name in models}
    record.save(result.replace(choices=choices, diagnostics=diagnostics))


def models_so_far(
    record: Record, summary: Summary, manifest: Manifest, prepared: Prepared
) -> dict[str, ScoringPlan]:
    """The `winner` and the best `single` model among the complete trials, or nothing if there is none.

    They are made without disturbing the search's driver.
    """
    problem = manifest.problem
    candidates = []
    for trial in finalists(summary.trials, problem.metric):
        with suppress(DamagedFileError):  # The driver deletes a trial's files once better ones have ended.
            candidates.append(Candidate.of_trial(trial, record.trials, problem.metric))
    if summary.baseline:
        with suppress(DamagedFileError):
            candidates.append(Candidate.of_baseline(summary.baseline, record.trials, prepared))
    if not candidates:
        return {}
    if any(candidate.parameters.get("n_crosses") for candidate in candidates):
        prepared = SearchSetup.of(manifest, prepared, record.findings()).with_crosses().prepared
    chooser = Chooser(prepared, problem)
    models = {
        "winner": chooser.model(chooser.ensemble(candidates)),
        "single": chooser.model(chooser.single(candidates)),
    }
    models["winner"].lineage = lineage_of(prepared, problem.metric)
    return models


def _distilled(
    prepared: Prepared, chooser: Chooser, mixes: dict[str, Mix], baseline: Candidate, run_options: RunOptions
) -> Candidate:
    data, [single] = prepared.dataset, mixes["single"]
    members = [member.parameters for member in mixes["winner"]]
    parameters = distilled_parameters(data, single.parameters, members)
    distiller = Distiller(prepared, chooser.model(mixes["winner"]), run_options)
    part = distiller.distilled(parameters, baseline.part.predictor)
    return Candidate(None, architecture_of(parameters), part, part.predictor.logits(data.valid))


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


@dataclass(frozen=True)
class _Shipped:
    mix: Mix
    """The candidates that the model was made from. Their logits give its validation scores."""
    model: ScoringPlan


@dataclass(frozen=True)
class _Shipment:
    models: dict[str, _Shipped]
    footprints: dict[str, Footprint]
    test: Rows
    """The test rows, as these models' encoder reads them."""
    relearning: Relearning | None


@dataclass(frozen=True)
class _Shipper:
    """Turns the chosen candidates into models that have learned from the validation rows too."""

    prepared: Prepared
    chooser: Chooser
    cross_validation: CrossValidation
    to_cross_validate: Sequence[Candidate]
    has_twins: bool
    """Whether the winner's heavy members get a second seed."""
    workers: Workers
    run_options: RunOptions
    observer: Observer

    def ship(self, mixes: dict[str, Mix], scratch: Path) -> _Shipment:
        """`scratch` takes the rows as they are encoded anew, and must outlast the shipment."""
        chosen = {name: _Shipped(mix, self.chooser.model(mix)) for name, mix in mixes.items()}
        how = self._how(mixes)
        if how and (shipment := self._retrained(chosen, how, self._retrainer(mixes, how, scratch))):
            limited = (shipment.footprints[name] for name in ("winner", "single"))
            if all(map(self.chooser.footprints.allows, limited)):
                return shipment
        return self._shipment(chosen, self.prepared.test, None)

    def _shipment(self, models: dict[str, _Shipped], test: Rows, how: Relearning | None) -> _Shipment:
        """The single model takes the place of a distilled net that is no faster."""
        names = [name for name in models if name != _BASELINE]
        timed = self.chooser.footprints.of_models([models[name].model for name in names])
        footprints = dict(zip(names, timed, strict=True)) | {_BASELINE: Footprint(latency_ms=0, size_mb=0)}
        if footprints[_DISTILLED].latency_ms >= _LIGHT_TIME_SHARE * footprints["single"].latency_ms:
            models = models | {_DISTILLED: models["single"]}
            footprints[_DISTILLED] = footprints["single"]
        return _Shipment(models, footprints, test, how)

    def _how(self, mixes: dict[str, Mix]) -> Relearning | None:
        """The best way that suits the data, and for which there is time."""
        prepared = self.prepared
        seconds_left = self.run_options.deadline - time.time() - extension_cost(prepared, 0).seconds
        if not can_extend(prepared) or seconds_left < 0:
            return None

        def fits(runs: Sequence[Candidate]) -> bool:
            return self._seconds_for([*runs, *mixes["single"]]) < seconds_left

        # A promoted trial holds all that its forerunners learned, which no single run repeats.
        if scale_of(prepared.facts.n_train) > 1 or not fits(list(mixes["winner"])):
            return "warm"
        n_runs = self.cross_validation.n_runs(prepared.facts.n_train + prepared.facts.n_valid)
        runs = n_runs * list(self.to_cross_validate)
        return "folds" if runs and fits(runs) else "afresh"

    def _seconds_for(self, runs: Sequence[Candidate]) -> float:
        return seconds_for([run.seconds for run in runs], self.workers.n_trainers)

    def _twins(self, mixes: dict[str, Mix], how: Relearning) -> list[Candidate]:
        """The members that are trained twice, if there is time for it."""
        winner = mixes["winner"]
        heavy = [member for member in winner if first_weight(winner[member]) >= _HEAVY_WEIGHT]
        ends_at = time.time() + self._seconds_for([*winner, *heavy, *mixes["single"]])
        return heavy if self.has_twins and how != "warm" and ends_at < self.run_options.deadline else []

    def _retrainer(self, mixes: dict[str, Mix], how: Relearning, scratch: Path) -> Retrainer:
        old = self.prepared
        new = extended(old, old.facts.n_train + old.facts.n_valid, scratch / "data")
        seconds = sum(member.seconds for member in mixes["winner"])
        is_long = scale_of(old.facts.n_train) > 1 or (how == "afresh" and seconds > _WORKER_START_SECONDS)
        if how == "folds" or is_long:
            return Retrainer(old, new, self.workers, self.run_options, self.observer.progress)
        # The driver is done before a worker would have started.
        on_cpu = replace(self.run_options, runtime=Runtime(device="cpu"))
        return Retrainer(old, new, Workers(), on_cpu)

    def _retrained(
        self, chosen: dict[str, _Shipped], how: Relearning, retrainer: Retrainer
    ) -> _Shipment | None:
        mixes = {name: shipped.mix for name, shipped in chosen.items()}
        calibration = None
        if how == "folds":
            self.observer.stage("Weighing the finalists on folds")
            found = self.cross_validation.ensemble(self.to_cross_validate, retrainer, self.run_options.metric)
            if found is None:
                return None
            mixes["winner"], calibration = found
        self.observer.stage("Training the winner on the validation rows too")
        [light] = mixes.pop(_DISTILLED)
        if not (trained := _trained(mixes, self._twins(mixes, how), how, retrainer)):
            return None
        models = {}
        for name, mix in mixes.items():
            runs = {member: trained[member] if name == "winner" else trained[member][:1] for member in mix}
            parts = []
            for member, seeds in runs.items():
                parts += [part.weighted(mix[member] / len(seeds)) for part in seeds]
            if name == "winner" and calibration is not None:
                model = ScoringPlan(retrainer.new.encoder, parts, calibration, self.chooser.expected)
            else:
                model = retrainer.model(parts, like=chosen[name].model)
            models[name] = _Shipped(mix, model)
        new = retrainer.new
        part = Distiller(new, models["winner"].model, self.run_options, self.prepared).relearned(light.part)
        # It has the winner's level, and a calibration of its own would only move it away.
        distilled = ScoringPlan(new.encoder, [part], None, self.chooser.expected)
        models[_DISTILLED] = _Shipped({light: 1.0}, distilled)
        return self._shipment(models, new.test, how)


def _trained(
    mixes: dict[str, Mix], twice: Sequence[Candidate], how: Relearning, retrainer: Retrainer
) -> dict[Candidate, list[Part]] | None:
    """Each member's new runs, or None if any member has none."""
    task_of = retrainer.warm if how == "warm" else retrainer.afresh
    tasks = {member: task_of(member.part) for mix in mixes.values() for member in mix}
    members = [*tasks, *twice]
    trained: dict[Candidate, list[Part]] = {member: [] for member in tasks}
    outcomes = retrainer.run([tasks[member] for member in members], [member.seconds for member in members])
    for member, outcome in zip(members, outcomes, strict=True):
        if outcome:
            trained[member].append(outcome.as_part(member.part))
    return trained if all(trained.values()) else None
