"""The default search on Amazon Beauty, and its encoders side by side on validation rows."""

import time
from functools import partial

import torch

from autoctr.models.sequences import ENCODERS
from autoctr.training.loop import Training
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import Space
from benchmarks.cache import measured, print_table
from benchmarks.quality import cell, search
from benchmarks.tables import known

FIXED = Space.read("default").start_with_history[1] | {"embedding_size": 32, "epochs": 2}
CASES = [*((encoder, 3) for encoder in ENCODERS), ("mean", 0)]


def trained(encoder: str, contrast: float) -> dict[str, float]:
    data = known("beauty").dataset
    settings = TrialSettings.from_parameters(
        FIXED | {"history.encoder": encoder, "history.contrast": contrast}
    )
    started = time.thread_time()
    training = Training(
        settings.network(data, Findings()), settings.recipe, data.train, data.valid, RunOptions()
    )
    training.finish()
    last = training.history[-1]
    seconds = (time.thread_time() - started) * last.seconds / (last.seconds + last.validation_seconds)
    return dict(training.best.scores) | {"rows_per_second": last.rows_seen / seconds}


def main() -> None:
    torch.set_num_threads(1)
    results = {case: measured("encoder-{}-{}".format(*case), partial(trained, *case)) for case in CASES}
    rows = [
        [*case, f"{r['auc']:.4f}", f"{r['logloss']:.4f}", f"{r['rows_per_second']:,.0f}"]
        for case, r in results.items()
    ]
    print_table("Encoders", ["encoder", "contrast", "validation AUC", "log loss", "rows/s"], rows)
    found = search("beauty", 0, 30)
    print(f"\nThe search: {cell([found['test']], found['seconds'])}")
    print(f"Its tuned LR: {cell([found['baseline']['test']])}")


if __name__ == "__main__":
    main()
