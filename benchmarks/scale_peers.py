"""LightGBM and a DCNv2 in plain torch, for a generated log of tens of millions of rows and a time limit.

Each is tuned on the latest rows for a part of its time, and then learns from the validation rows too.
"""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pyarrow as pa
import pyarrow.csv
import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.tasks.binary import BINARY
from autoctr.tasks.task import Array
from benchmarks.avazu_like import HEXADECIMAL, NUMBERED

_TUNING_SHARE = 0.3
_TUNING_ROWS = 2_000_000
_JUDGING_ROWS = 200_000
_PRIOR_ROWS = 10
_BATCH = 4096
_MIN_COUNT = 5
_SCORING_SHARE = 0.05
"""Of the time, kept for the test rows."""


@dataclass(frozen=True)
class Log:
    """The rows are in the order of time: training, validation, test."""

    codes: Array
    """[columns, rows]"""
    hours: Array
    labels: Array
    n_train: int
    n_known: int
    """The training and validation rows."""

    @classmethod
    def read(cls, path: Path, n_train: int, n_valid: int) -> "Log":
        names = [*NUMBERED, *HEXADECIMAL]
        types = dict.fromkeys([*NUMBERED, "hour"], pa.int32()) | dict.fromkeys(HEXADECIMAL, pa.string())
        options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=["click", "hour", *names])
        table = pyarrow.csv.read_csv(path, convert_options=options)
        hours = table["hour"].to_numpy()
        codes = np.empty((len(names) + 1, len(table)), np.int32)
        for place, name in enumerate(names):
            codes[place] = table[name].combine_chunks().dictionary_encode().indices
        codes[-1] = hours % 100
        labels = table["click"].to_numpy().astype(np.float32)
        del table
        pa.default_memory_pool().release_unused()  # It would keep gigabytes that LightGBM needs.
        return cls(codes, hours, labels, n_train, n_train + n_valid)

    @property
    def tuning(self) -> slice:
        return slice(max(0, self.n_train - _TUNING_ROWS), self.n_train)

    @property
    def judging(self) -> slice:
        return slice(self.n_train, self.n_known, math.ceil((self.n_known - self.n_train) / _JUDGING_ROWS))

    def loss(self, rows: slice, logits: Array) -> float:
        return float(BINARY.row_losses(self.labels[rows], logits).mean())


def _tuned(objective: Any, first: dict[str, float], seconds: float) -> optuna.trial.FrozenTrial:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=4))
    study.enqueue_trial(first)
    study.optimize(objective, timeout=seconds)
    return study.best_trial


def lightgbm(log: Log, deadline: float) -> Array:
    """On each value's count and click rate in earlier hours, and the small columns as categories.

    Its last run takes as many of the latest rows as there is time for, with leaves to match.
    """
    import lightgbm

    seconds = deadline - time.time()
    features = _earlier_rates(log)
    small = [3 * place for place, codes in enumerate(log.codes) if codes.max() < 255]
    fixed = {"objective": "binary", "verbose": -1, "feature_pre_filter": False, "force_col_wise": True}

    def dataset(rows: slice) -> Any:
        blocks = range(rows.start, rows.stop, _TUNING_ROWS)
        parts = [features[at : min(at + _TUNING_ROWS, rows.stop)].astype(np.float32) for at in blocks]
        return lightgbm.Dataset(parts, log.labels[rows], categorical_feature=small, params=fixed)

    tuning = dataset(log.tuning).construct()
    judging = tuning.create_valid(features[log.judging].astype(np.float32), log.labels[log.judging])

    def objective(trial: optuna.Trial) -> float:
        trial.suggest_int("num_leaves", 15, 511, log=True)
        trial.suggest_int("min_data_in_leaf", 20, 2000, log=True)
        trial.suggest_float("learning_rate", 0.08, 0.3, log=True)
        trial.suggest_float("feature_fraction", 0.3, 1)
        stopping = lightgbm.early_stopping(20, verbose=False)
        model = lightgbm.train(trial.params | fixed, tuning, 500, [judging], callbacks=[stopping])
        trial.set_user_attr("n_trees", model.best_iteration)
        return model.best_score["valid_0"]["binary_logloss"]

    first = {"num_leaves": 63, "min_data_in_leaf": 200, "learning_rate": 0.15, "feature_fraction": 0.6}
    best = _tuned(objective, first, _TUNING_SHARE * seconds)
    assert best.duration is not None
    ends_at = deadline - _SCORING_SHARE * seconds
    n_tuned = log.tuning.stop - log.tuning.start
    # More rows bear more trees and leaves, so the work grows faster than they do.
    growth = max(1, (ends_at - time.time()) / best.duration.total_seconds()) ** (1 / 1.25)
    n_rows = min(log.n_known, int(growth * n_tuned))
    settings = best.params | {"num_leaves": round(best.params["num_leaves"] * (n_rows / n_tuned) ** 0.25)}
    model = lightgbm.Booster(settings | fixed, dataset(slice(log.n_known - n_rows, log.n_known)))
    for _ in range(round(best.user_attrs["n_trees"] * (n_rows / n_tuned) ** 0.25)):
        model.update()
        if time.time() > ends_at:
            break
    return model.predict(features[log.n_known :].astype(np.float32), raw_score=True)


def _earlier_rates(log: Log) -> Array:
    """For each column: its code, count and rate. No row knows a test row's outcome."""
    features = np.empty((len(log.labels), 3 * len(log.codes)), np.float16)
    tallies = [np.zeros((2, codes.max() + 1), np.float32) for codes in log.codes]
    bounds = [0, *(1 + np.flatnonzero(np.diff(log.hours))), len(log.labels)]
    level = log.labels[: log.n_train].mean()
    for rows in map(slice, bounds, bounds[1:]):
        columns = []
        for codes, (counts, clicks) in zip(log.codes[:, rows], tallies, strict=True):
            rates = (clicks[codes] + _PRIOR_ROWS * level) / (counts[codes] + _PRIOR_ROWS)
            columns += [np.minimum(codes, 2048), np.log1p(counts[codes] / max(1, rows.start) * 1e7), rates]
            if rows.stop <= log.n_known:
                np.add.at(counts, codes, np.float32(1))
                np.add.at(clicks, codes, log.labels[rows])
        features[rows] = np.array(columns, np.float32).T
    return features


class Dcnv2(nn.Module):
    def __init__(self, n_ids: int, n_fields: int, size: int, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(n_ids, size, sparse=True)
        nn.init.normal_(self.table.weight, std=0.01)
        n_inputs = n_fields * size
        self.crosses = nn.ModuleList(nn.Linear(n_inputs, n_inputs) for _ in range(2))
        self.deep = nn.Sequential(nn.Linear(n_inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.head = nn.Linear(n_inputs + width, 1)

    def forward(self, ids: Tensor) -> Tensor:
        crossed = inputs = self.table(ids).flatten(1)
        with torch.autocast("cpu", torch.bfloat16):
            for layer in self.crosses:
                crossed = inputs * layer(crossed) + crossed
            return self.head(torch.cat([crossed, self.deep(inputs)], 1))[:, 0].float()


def dcnv2(log: Log, deadline: float) -> Array:
    """Its last run is one pass over all known rows in their order, so that it ends on the newest."""
    seconds = deadline - time.time()
    ids, n_ids = _table_rows(log)
    labels = torch.from_numpy(log.labels)

    def trained(settings: dict[str, Any], order: Array, ends_at: float) -> Dcnv2:
        torch.manual_seed(0)
        model = Dcnv2(n_ids, ids.shape[1], settings["size"], settings["width"])
        dense = [weights for weights in model.parameters() if weights is not model.table.weight]
        optimisers = [torch.optim.SparseAdam([model.table.weight]), torch.optim.Adam(dense, fused=True)]
        started, position = time.time(), 0
        while position < len(order):
            rows = torch.from_numpy(order[position : position + _BATCH])
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = settings["rate"] * (1 - position / len(order))
                optimiser.zero_grad()
            functional.binary_cross_entropy_with_logits(model(ids[rows]), labels[rows]).backward()
            for optimiser in optimisers:
                optimiser.step()
            # A run that is late passes over rows, and so still anneals and reaches the newest.
            position = max(position + _BATCH, int(len(order) * (time.time() - started) / (ends_at - started)))
        return model

    @torch.no_grad()
    def logits(model: Dcnv2, rows: slice) -> Array:
        return torch.cat([model(batch) for batch in ids[rows].split(_BATCH)]).numpy()

    def objective(trial: optuna.Trial) -> float:
        trial.suggest_categorical("size", [8, 16, 24])
        trial.suggest_categorical("width", [128, 256, 512])
        trial.suggest_float("rate", 1e-3, 2e-2, log=True)
        model = trained(trial.params, np.arange(log.tuning.start, log.tuning.stop), math.inf)
        return log.loss(log.judging, logits(model, log.judging))

    best = _tuned(objective, {"size": 16, "width": 256, "rate": 4e-3}, _TUNING_SHARE * seconds)
    ends_at = deadline - _SCORING_SHARE * seconds
    return logits(trained(best.params, np.arange(log.n_known), ends_at), slice(log.n_known, None))


def _table_rows(log: Log) -> tuple[Tensor, int]:
    """Each column's rare values share a row."""
    ids, n_ids = np.empty(log.codes.shape[::-1], np.int32), 0
    for place, codes in enumerate(log.codes):
        is_kept = np.bincount(codes[: log.n_known], minlength=codes.max() + 1) >= _MIN_COUNT
        ids[:, place] = (n_ids + np.cumsum(is_kept) * is_kept)[codes]
        n_ids += 1 + int(is_kept.sum())
    return torch.from_numpy(ids), n_ids


PEERS = {"LightGBM": lightgbm, "DCNv2": dcnv2}
