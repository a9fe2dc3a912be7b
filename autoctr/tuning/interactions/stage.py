"""Runs the searches that a space asks for, and commits each one's findings."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from autoctr.data.arrays import Array, Dataset
from autoctr.training.loop import RunOptions
from autoctr.tuning.baseline import BASELINE_FILES, baseline_recipe
from autoctr.tuning.interactions.autofis import HELD_OUT_FOLD, AutoFisTask, find_tuples
from autoctr.tuning.interactions.contexts import competing_context
from autoctr.tuning.interactions.crosses import CrossSearch
from autoctr.tuning.interactions.lr_evaluator import Residuals
from autoctr.tuning.interactions.sample import N_FOLDS, Sample, base_logits, draw_sample
from autoctr.tuning.interactions.settings import InteractionSettings
from autoctr.tuning.record import journal
from autoctr.tuning.record.findings import AutoFisFindings, CrossFindings
from autoctr.tuning.record.folder import Record
from autoctr.tuning.record.summary import Baseline
from autoctr.tuning.record.trial_files import TrialFiles
from autoctr.tuning.workers import Workers

_CHECKPOINTS = "autofis"
_MIN_CLICKS = 5 * N_FOLDS


def find_interactions(
    settings: InteractionSettings,
    data: Dataset,
    baseline: Baseline,
    record: Record,
    workers: Workers,
    run_options: RunOptions,
    announce: Callable[[str], None],
) -> None:
    autofis = None if record.read(AutoFisFindings) else settings.autofis
    crosses = None if record.read(CrossFindings) else settings.crosses
    if not (autofis or crosses):
        return
    sample = draw_sample(data, run_options.seed)
    n_clicks = int(sample.rows.labels.sum())
    if len(sample.counts) < 2 or min(n_clicks, len(sample.rows) - n_clicks) < _MIN_CLICKS:
        announce(f"No interaction search: it needs two fields, and {_MIN_CLICKS} training rows of each class")
        return
    announce("Searching pairs and triples (AutoFIS)" if autofis else "Searching crosses")
    shared = workers.share(sample)
    logits = fit_base_models(sample, shared, baseline, workers, run_options)
    if autofis:
        halfway = (time.time() + run_options.deadline) / 2
        own = replace(
            run_options,
            deadline=halfway if crosses else run_options.deadline,
            checkpoints=record.trials / _CHECKPOINTS,
        )
        task = AutoFisTask(autofis, logits[sample.folds == HELD_OUT_FOLD, HELD_OUT_FOLD], own)
        record.save(workers.map(find_tuples, shared, [task], trains=True)[0])
    record.trials.delete(_CHECKPOINTS)
    if crosses:
        announce("Searching crosses")
        search = CrossSearch(Residuals.of_sample(sample, logits), crosses, workers, run_options.seed)
        record.save(search.run(record.findings().autofis.tuples, run_options.deadline))


def find_context(data: Dataset, record: Record) -> None:
    """Adds to the cross search's findings, as long as no trial has relied on them."""
    if (found := record.read(CrossFindings)) and not record.local.names(journal.FOLDER):
        valid_logits = TrialFiles(record.trials, BASELINE_FILES).valid_logits()
        record.save(found.replace(context=competing_context(data, valid_logits)))


def fit_base_models(
    sample: Sample, shared: object, baseline: Baseline, workers: Workers, run_options: RunOptions
) -> Array:
    """[rows, folds]: the logits that an interaction must improve on."""
    recipe = baseline_recipe(baseline.l2, baseline.learning_rate, len(sample.rows))
    tasks = [(fold, recipe, replace(run_options, metric="logloss")) for fold in range(N_FOLDS)]
    return np.stack(workers.map(base_logits, shared, tasks, trains=True), axis=1)
