"""Runs the searches that a space asks for, and commits each one's findings."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from autoctr.host import idle_cores, torch_threads
from autoctr.rows import Dataset
from autoctr.tasks.task import Array
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import baseline_recipe
from autoctr.tuning.interactions.autofis import HELD_OUT_FOLD, AutoFisTask, find_tuples
from autoctr.tuning.interactions.crosses import CrossSearch
from autoctr.tuning.interactions.lr_evaluator import Residuals
from autoctr.tuning.interactions.sample import N_FOLDS, Sample, base_logits, draw_sample
from autoctr.tuning.interactions.settings import InteractionSettings
from autoctr.tuning.interactions.tree_pairs import tree_pairs
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.findings import AutoFisFindings, CrossFindings, is_due
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Baseline
from autoctr.tuning.workers import EndedTasks, Tasks, Workers

_CHECKPOINTS = "autofis"
_MIN_CLICKS = 5 * N_FOLDS
_ROWS_FOR_ALL_PAIRS = 1_000_000
"""A pair is a field of every row on disk, and of more rows a network learns more pairs by itself."""


@contextmanager
def finding_interactions(
    settings: InteractionSettings,
    data: Dataset,
    baseline: Baseline,
    record: Record,
    workers: Workers,
    run_options: RunOptions,
    observer: Observer,
    seconds_allowed: float = math.inf,
) -> Iterator[Tasks[AutoFisFindings]]:
    """Run each search that has no findings, or whose findings were hurried by less than `seconds_allowed`.

    The block runs beside AutoFIS, whose task it is given. The rest follows when the block ends.
    """
    autofis = settings.autofis if is_due(record.read(AutoFisFindings), seconds_allowed) else None
    crosses = settings.crosses if is_due(record.read(CrossFindings), seconds_allowed) else None
    if not (autofis or crosses):
        yield EndedTasks([])
        return
    sample = draw_sample(data, run_options.seed)
    n_clicks = int(sample.rows.clicks.sum())
    if len(sample.counts) < 2 or min(n_clicks, len(sample.rows) - n_clicks) < _MIN_CLICKS:
        observer.stage(
            f"No interaction search: it needs two fields, and {_MIN_CLICKS} training rows of each class"
        )
        yield EndedTasks([])
        return
    observer.stage("Searching pairs and triples (AutoFIS)" if autofis else "Searching crosses")
    shared = workers.share(sample)
    logits = fit_base_models(sample, shared, baseline, workers, run_options)
    earlier = record.findings()
    if autofis:
        halfway = (time.time() + run_options.deadline) / 2
        autofis_options = replace(
            run_options,
            metric="logloss",
            deadline=halfway if crosses else run_options.deadline,
            checkpoints=record.trials / _CHECKPOINTS,
        )
        task = AutoFisTask(
            autofis,
            logits[sample.folds == HELD_OUT_FOLD, HELD_OUT_FOLD],
            autofis_options,
            is_brief=bool(crosses),
        )
        with workers.submit(find_tuples, shared, [task], trains=True) as tasks:
            yield tasks
            [tuples] = tasks.results()
        pinned = earlier.tuples(2)[: _n_used(record, "n_pairs")]
        pinned += earlier.tuples(3)[: _n_used(record, "n_triples")]
        record.save(tuples.replace(pinned=tuple(pinned)).made_within(seconds_allowed))
    else:
        yield EndedTasks([])
    record.trials.delete(_CHECKPOINTS)
    if crosses:
        observer.stage("Searching crosses")
        search = CrossSearch(Residuals.of_sample(sample, logits), crosses, workers, run_options.seed)
        with torch_threads(1):  # The policy is tiny, and its threads would wait for the workers' cores.
            found = search.run(record.findings().autofis.tuples, run_options.deadline, observer.progress)
        found = _with_tree_pairs(found, crosses.tree_pairs, data, sample, run_options)
        pinned = earlier.crosses.offered[: _n_used(record, "n_crosses")]
        record.save(found.replace(pinned=tuple(pinned)).made_within(seconds_allowed))


def fit_base_models(
    sample: Sample, shared: object, baseline: Baseline, workers: Workers, run_options: RunOptions
) -> Array:
    """The logits that an interaction must improve on, with a column for each fold."""
    recipe = baseline_recipe(baseline, len(sample.rows))
    tasks = [(fold, recipe, replace(run_options, metric="logloss")) for fold in range(N_FOLDS)]
    return np.stack(workers.map(base_logits, shared, tasks, trains=True), axis=1)


def _with_tree_pairs(
    found: CrossFindings, most: int, data: Dataset, sample: Sample, run_options: RunOptions
) -> CrossFindings:
    n_pairs = int(most * min(1, _ROWS_FOR_ALL_PAIRS / len(data.train)))
    if not n_pairs or found.was_cut_short:
        return found
    # The sample's folds mix early rows with late ones, so these would seem to help.
    short_lived = [field for field, counts in enumerate(data.counts) if counts.is_short_lived]
    with torch_threads(idle_cores()):
        pairs = tree_pairs(sample, found.offered, short_lived, run_options)
    return found.replace(pairs=tuple(pairs[:n_pairs]), was_cut_short=time.time() > run_options.deadline)


def _n_used(record: Record, parameter: str) -> int:
    """A trial takes the first few of what was found. This is the most that any trial has taken."""
    return max(
        (int(trial.params.get(parameter, 0)) for trial in record.trial_summaries("logloss")), default=0
    )
