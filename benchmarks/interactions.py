"""Does the search for interactions find what was planted, and nothing else? How do its methods compare?"""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from autoctr.io.sources.demo import GeneratedLog
from autoctr.io.sources.source import store_frame
from autoctr.rows import Dataset
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import BaselineGrid, tune_baseline
from autoctr.tuning.interactions.crosses import CrossSearch
from autoctr.tuning.interactions.lr_evaluator import Residuals
from autoctr.tuning.interactions.proposers import PROPOSERS
from autoctr.tuning.interactions.sample import draw_sample
from autoctr.tuning.interactions.settings import CrossSettings
from autoctr.tuning.interactions.stage import finding_interactions, fit_base_models
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.findings import CrossFindings, Findings
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Baseline
from autoctr.tuning.space.space import Space
from autoctr.tuning.workers import Workers
from benchmarks.cache import OUT, measured, print_table
from benchmarks.generated_logs import pattern_log, planted_log
from benchmarks.tables import known

N_ROWS = 50_000
N_FIELDS = (14, 17, 20)
"""Of the planted log, by seed."""
LOGS = {
    "planted": "3 pairs and 1 triple",
    "patterns": "4 crosses of four fields",
    "shuffled": "nothing",
}


def log_of(kind: str, seed: int) -> GeneratedLog:
    if kind == "patterns":
        return pattern_log(N_ROWS, seed)
    log = planted_log(N_ROWS, N_FIELDS[seed], seed)
    if kind == "planted":
        return log
    clicks = np.random.default_rng(seed).permutation(log.frame["click"])
    return GeneratedLog(log.frame.assign(click=clicks), np.full(N_ROWS, clicks.mean()), ())


def recovery(kind: str, seed: int) -> dict[str, Any]:
    """Count what `show` would list after the default space's stage, and after each method alone."""
    log = log_of(kind, seed)
    data = known(str(store_frame(log.frame, OUT / "data"))).dataset
    options = RunOptions(seed)
    with tempfile.TemporaryDirectory() as folder:
        record = Record(Path(folder))
        baseline = tune_baseline(data, data, Workers(), record.trials, options, BaselineGrid())
        settings = Space.read("default").interactions
        started = time.process_time()
        with finding_interactions(settings, data, baseline, record, Workers(), options, Observer()):
            pass
        seconds = time.process_time() - started
        both = record.findings()
    methods = {"default": both, "AutoFIS": both.replace(crosses=CrossFindings())}
    methods |= crosses_alone(data, baseline, seed)
    names = tuple(field.name for field in data.counts)
    counts = {}
    for method, findings in methods.items():
        listed = {found.fields for found in findings.replace(field_names=names).interactions}
        # A part of a pattern helps too, so it is no mistake.
        strays = [one for one in listed if not any(set(one) <= set(whole) for whole in log.interactions)]
        counts[method] = len(listed & set(log.interactions)), len(strays)
    return {"counts": counts, "seconds": seconds}


def crosses_alone(data: Dataset, baseline: Baseline, seed: int) -> dict[str, Findings]:
    """Each way to propose crosses, with the default number of evaluations and no hint from AutoFIS."""
    sample = draw_sample(data, seed)
    logits = fit_base_models(sample, sample, baseline, Workers(), RunOptions(seed))
    residuals = Residuals.of_sample(sample, logits)
    return {
        method: Findings(crosses=CrossSearch(residuals, CrossSettings(method=method), Workers(), seed).run())
        for method in PROPOSERS
    }


def main() -> None:
    torch.set_num_threads(1)
    rows = []
    for kind, planted in LOGS.items():
        runs = [
            measured(f"recovery-{kind}-{seed}", partial(recovery, kind, seed))
            for seed in range(len(N_FIELDS))
        ]
        totals = {
            method: np.sum([run["counts"][method] for run in runs], axis=0) for method in runs[0]["counts"]
        }
        seconds = statistics.median(run["seconds"] for run in runs)
        rows.append(
            [planted, *(f"{found} ({others})" for found, others in totals.values()), f"{seconds:.0f}"]
        )
    title = f"Planted interactions found in {len(N_FIELDS)} logs of {N_ROWS:,} rows (and false finds)"
    print_table(title, ["planted in each", *totals, "default's CPU seconds"], rows)


if __name__ == "__main__":
    main()
