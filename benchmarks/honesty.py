"""The test score that a search reports, beside its model's score on later rows that it never saw."""

import os
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import roc_auc_score

import autoctr
from autoctr.cluster.session import ray_session
from benchmarks.cache import measured, print_table
from benchmarks.honesty_logs import CASES, N_LATER_ROWS, N_ROWS, Case
from benchmarks.tables import place_of

BUDGET = 6
_PARTS = ("train", "valid", "test")


def judged(data: pd.DataFrame | Path, later: pd.DataFrame, label: str, **options: Any) -> dict[str, Any]:
    """Search as a user would who pastes each `--drop` that `inspect` advises."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["AUTOCTR_HOME"] = home
        facts = autoctr.inspect(data, label=label, **options).facts
        dropped = sorted({*facts.leaks, *re.findall(r"--drop (\w+)", " ".join(facts.warnings))})
        result = autoctr.search(data, label=label, drop=dropped, budget=BUDGET, name="honesty", **options)
        probabilities = autoctr.load("honesty").predict(later.drop(columns=label))
    assert result.test is not None
    assert result.rows is not None
    assert result.comparison is not None
    return {
        "split": result.rows.split,
        "dropped": dropped,
        "reported": result.test.auc,
        "interval": result.test.intervals["auc"],
        "later": roc_auc_score(later[label], probabilities),
        "verdict": result.comparison.verdict,
        "interactions": [found.fields for found in result.interactions],
    }


def generated(case: Case) -> dict[str, Any]:
    return judged(case.make(N_ROWS, 0), case.make(N_LATER_ROWS, 1), "click", **case.options)


def kuairand() -> dict[str, Any]:
    """The search gets the training and validation files as one log. The test file is the later rows."""
    train, valid, test = (pd.read_parquet(Path(place_of("kuairand"), f"{part}.parquet")) for part in _PARTS)
    return judged(pd.concat([train, valid]), test, "is_click")


def beauty() -> dict[str, Any]:
    """The search gets the training and validation files as one log. Each user's last event comes later."""
    train, valid, test = (pd.read_csv(Path(place_of("beauty"), f"{part}.csv.gz")) for part in _PARTS)
    return judged(pd.concat([train, valid]), test, "clicked")


def main() -> None:
    cases = {name: partial(generated, case) for name, case in CASES.items()}
    cases |= {"kuairand": partial(kuairand), "beauty": partial(beauty)}
    rows = []
    with ray_session():
        for name, measure in cases.items():
            found = measured(f"honesty-{re.sub(r'[^a-z]+', '-', name)}", measure)
            low, high = found["interval"]
            rows.append(
                [
                    name,
                    found["split"],
                    ", ".join(found["dropped"]),
                    f"{found['reported']:.4f} ({low:.4f} to {high:.4f})",
                    f"{found['later']:.4f}",
                    "yes" if low <= found["later"] <= high else "no",
                    found["verdict"],
                ]
            )
    headings = ["log", "split", "dropped as advised", "reported test AUC", "later AUC", "within", "verdict"]
    print_table("Reported and later scores", headings, rows)


if __name__ == "__main__":
    main()
