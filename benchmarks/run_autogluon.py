"""Fits AutoGluon to a folder's `train.parquet`, and scores its `test.parquet`. It needs no autoctr."""

import json
import os
import sys
import time
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor


def main(folder: Path, seconds: float, categories: list[str]) -> None:
    # AutoGluon starts Ray, whose head probes cloud metadata addresses unless its HOME holds this file.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    # In the usual folder, Ray would find the address of the last cluster that ran here, and try to join it.
    os.environ.update(HOME=str(folder), RAY_TMPDIR=str(folder), RAY_USAGE_STATS_ENABLED="0")
    train, test = (
        pd.read_parquet(folder / f"{part}.parquet").astype(dict.fromkeys(categories, "category"))
        for part in ("train", "test")
    )
    predictor = TabularPredictor("label", eval_metric="log_loss", path=str(folder / "models"), verbosity=1)
    predictor.fit(train, presets="best_quality", time_limit=seconds)
    result = {"fitted_at": time.time(), "probabilities": predictor.predict_proba(test)[1].tolist()}
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
