"""Does the interaction stage find what was planted, how do its methods compare, and how fast is it?"""

import statistics
import tempfile
import time
from collections.abc import Sequence
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import Any

import torch

from autoctr.dataset.prepared import Prepared
from autoctr.storage import Store
from autoctr.training.run import RunOptions
from autoctr.tuning.baseline import BaselineGrid, tune_baseline
from autoctr.tuning.interactions.autofis import HELD_OUT_FOLD, AutoFisTask, find_tuples
from autoctr.tuning.interactions.crosses import CrossSearch
from autoctr.tuning.interactions.lr_evaluator import Residuals, lr_savings
from autoctr.tuning.interactions.proposers import PROPOSERS
from autoctr.tuning.interactions.sample import Sample, draw_sample
from autoctr.tuning.interactions.settings import AutoFisSettings, CrossSettings
from autoctr.tuning.interactions.stage import finding_interactions, fit_base_models
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.findings import FoundTuple
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Baseline
from autoctr.tuning.space.space import Space
from autoctr.tuning.workers import Workers
from benchmarks import autofis_models
from benchmarks.cache import measured, print_table
from benchmarks.tables import generated, known

SEEDS = range(5)
EVALUATIONS = {"planted": 1200, "patterns": 240, "frappe": 120}
"""A small share of all candidates, or every method would try them all."""
SET_SIZE = 4
WARM = "rl-from-gates"
METHODS = (WARM, *PROPOSERS)


def baseline(prepared: Prepared) -> Baseline:
    def tune() -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            return tune_baseline(
                prepared.dataset, prepared.dataset, Workers(), Store(folder), RunOptions(), BaselineGrid()
            ).model_dump()

    return Baseline.model_validate(measured(f"baseline-{prepared.folder.parent.name}", tune))


def recovery(kind: str, space: str, seed: int) -> dict[str, int]:
    """Runs the first stage of a built-in space, and reads what `show` would list."""
    prepared, log = generated(kind, seed)
    data = prepared.dataset
    settings = Space.read(space).interactions
    with tempfile.TemporaryDirectory() as folder:
        record = Record(Path(folder))
        with finding_interactions(
            settings, data, baseline(prepared), record, Workers(), RunOptions(seed), Observer()
        ):
            pass
        findings = record.findings().replace(field_names=tuple(field.name for field in data.counts))
    listed = [interaction.fields for interaction in findings.interactions]
    return {"found": len(set(listed[:8]) & set(log.interactions)), "listed": len(listed)}


@cache
def sample_and_residuals(table: str, seed: int) -> tuple[Sample, Residuals]:
    prepared = known(table) if table == "frappe" else generated(table, seed)[0]
    sample = draw_sample(prepared.dataset, seed)
    logits = fit_base_models(sample, sample, baseline(prepared), Workers(), RunOptions(seed))
    return sample, Residuals.of_sample(sample, logits)


def set_saving(table: str, method: str, seed: int) -> dict[str, float]:
    sample, residuals = sample_and_residuals(table, seed)
    known_tuples: Sequence[FoundTuple] = ()
    if method == WARM:
        held_out = residuals.logits[sample.folds == HELD_OUT_FOLD, HELD_OUT_FOLD]
        method = "rl"
        known_tuples = find_tuples(sample, AutoFisTask(AutoFisSettings(), held_out, RunOptions(seed))).tuples
    settings = CrossSettings(method=method, evaluations=EVALUATIONS[table], max_crosses=SET_SIZE)
    found = CrossSearch(residuals, settings, Workers(), seed).run(known_tuples)
    return {"saved": sum(cross.saving.loss_saved for cross in found.crosses), "n": found.n_evaluations}


def evaluator_speed() -> dict[str, float]:
    _, frappe = sample_and_residuals("frappe", 0)
    crosses = [cross for size in (2, 3, 4) for cross in combinations(range(len(frappe.sizes)), size)]
    lr_savings(frappe, crosses[-8:])
    started = time.perf_counter()
    lr_savings(frappe, crosses)
    return {"per_second": len(crosses) / (time.perf_counter() - started), "rows": len(frappe.labels)}


def over_seeds(measure: Any, *arguments: str) -> list[Any]:
    case = "-".join([measure.__name__, *arguments])
    return [measured(f"{case}-{seed}", partial(measure, *arguments, seed)) for seed in SEEDS]


def main() -> None:
    torch.set_num_threads(1)
    rows = []
    for kind in ("planted", "patterns", "shuffled"):
        for space in ("crosses",) if kind == "patterns" else ("autofis", "crosses"):
            runs = over_seeds(recovery, kind, space)
            found = "" if kind == "shuffled" else " ".join(str(run["found"]) for run in runs)
            rows.append([kind, space, found, " ".join(str(run["listed"]) for run in runs)])
    print_table(
        "Recovery, by seed", ["log", "space", "of 4 planted, in the top 8", "listed as helping"], rows
    )

    rows = []
    for table, n_evaluations in EVALUATIONS.items():
        rows.append([table, n_evaluations])
        for method in METHODS:
            runs = over_seeds(set_saving, table, method)
            saved = [run["saved"] for run in runs]
            n_used = statistics.mean(run["n"] for run in runs)
            rows[-1].append(f"{statistics.mean(saved):.4f} ± {statistics.stdev(saved):.4f} ({n_used:.0f})")
    title = f"Log loss saved by {SET_SIZE} crosses: mean ± deviation (evaluations used)"
    print_table(title, ["log", "evaluations", *METHODS], rows)

    speed = measured("evaluator-speed", evaluator_speed)
    print(f"\nLR evaluator: {speed['per_second']:.0f} crosses a second on {speed['rows']:,} rows, one core")
    autofis_models.compare(SEEDS)


if __name__ == "__main__":
    main()
