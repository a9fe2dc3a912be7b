"""Finishes a search for clicks or other labels: chooses on validation rows, and then scores test rows."""

from contextlib import suppress

from autoctr.dataset.prepared import Prepared
from autoctr.errors import DamagedFileError
from autoctr.host import torch_threads
from autoctr.monitoring.lineage import lineage_of
from autoctr.runtime.observed import keeping_observed
from autoctr.runtime.plan import ScoringPlan
from autoctr.storage import scratch_in
from autoctr.tasks.task import Calibration
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.cross_validation import CrossValidation
from autoctr.tuning.finishing.diagnostics import calibration_bins, diagram, drift, importances
from autoctr.tuning.finishing.distilled import Distiller, distilled_parameters
from autoctr.tuning.finishing.ensemble import Candidate, Chooser, valid_logits_of
from autoctr.tuning.finishing.scoreboard import Scoreboard
from autoctr.tuning.finishing.shipper import BASELINE, DISTILLED, Shipped, Shipper
from autoctr.tuning.model_writer import save_models
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.comparison import Comparison
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import MODEL, Record
from autoctr.tuning.record.summary import (
    Baseline,
    Diagnostics,
    Relearning,
    Summary,
    TrialSummary,
    architecture_of,
    describe_plateau,
)
from autoctr.tuning.trials.finalists import finalists, not_cleared
from autoctr.tuning.trials.setup import SearchSetup
from autoctr.tuning.workers import Workers

_NO_LIGHT_NOTE = "The distilled net was no faster than the single model, so `light` is the single model."
_RELEARNING_NOTES: dict[Relearning | None, str] = {
    "folds": "The models learned from the validation rows too. The ensemble was weighed by cross-validation.",
    "afresh": "After all choices, the models were trained again with the validation rows too.",
    "warm": "After all choices, the models went on to learn from the validation rows.",
    None: "The models have not learned from the validation rows.",
}
_USUAL_FOLDS = CrossValidation()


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
    chosen = {
        "winner": Shipped.of(chooser, chooser.ensemble(candidates)),
        "single": Shipped.of(chooser, chooser.single(candidates)),
    }
    observer.stage("Distilling the winner")
    chosen[DISTILLED] = Shipped.of(chooser, {_distilled(prepared, chosen, baseline, run_options): 1.0})
    # The baseline gets the winner's rows and calibration, so that neither passes for a gain.
    chosen[BASELINE] = Shipped.of(chooser, {baseline: 1.0})
    single = chosen["single"].model
    with torch_threads(1):  # The workers are starting on the other cores.
        rises = importances(single, data.valid)
    needs = {column: rise.value for column, rise in rises.items()}
    with scratch_in(record.folder) as scratch:
        shipper = Shipper(
            prepared,
            chooser,
            cross_validation,
            candidates,
            len(trials),
            workers,
            run_options,
            observer,
            scratch,
        )
        shipment = shipper.ship(chosen)
        observer.stage("Saving and scoring the models")
        models = {name: shipped.model for name, shipped in shipment.models.items() if name != BASELINE}
        lineage = lineage_of(prepared, metric)
        for model in models.values():
            model.importances = needs
            model.lineage = lineage
        with keeping_observed(record.folder / MODEL):
            save_models(record.folder / MODEL, models, prepared.examples, shipper.graphs)
            record.push(MODEL)

        board = Scoreboard(data.valid, shipment.test)
        for name, shipped in shipment.models.items():
            valid_logits = shipped.calibration(valid_logits_of(shipped.mix))
            is_calibrated = shipped.calibration != Calibration()
            footprint = shipment.footprints[name]
            board.add(name, shipped.mix, footprint, valid_logits, shipped.model.logits, is_calibrated)
        logits = board.logits["winner"]
        latest = prepared.valid if len(prepared.test) else data.train
        comparison = Comparison.of(board.rows, board.part, logits, board.logits[BASELINE], metric, latest)
        bins = calibration_bins(board.rows, logits)
    comparison = comparison.with_notes(
        *_caveats(prepared, is_baseline=list(shipment.models["winner"].mix) == [baseline]),
        _RELEARNING_NOTES[shipment.relearning],
        _NO_LIGHT_NOTE if models[DISTILLED] is models["single"] else None,
        describe_plateau(trials, metric),
    )
    result = board.result(manifest.budget, len(trials), BASELINE, comparison, shipment.relearning)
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
    prepared: Prepared, chosen: dict[str, Shipped], baseline: Candidate, run_options: RunOptions
) -> Candidate:
    data, [single] = prepared.dataset, chosen["single"].mix
    members = [member.parameters for member in chosen["winner"].mix]
    parameters = distilled_parameters(data, single.parameters, members)
    distiller = Distiller(prepared, chosen["winner"].model, run_options)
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
