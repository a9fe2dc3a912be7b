"""CatBoost and LightGBM on the rows that a search gets, with all cores and early stopping."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
import pandas as pd

from autoctr.data.arrays import Array, Ragged
from autoctr.data.encoding.fields import fields_of
from autoctr.data.readers.parsing import Values, parse_table
from autoctr.tasks.binary import BINARY
from autoctr.tasks.ranking import auc
from benchmarks.tables import source_and_schema

N_LIGHTGBM_TRIALS = 50
LIGHTGBM_SECONDS = 120
_MAX_INDICATORS = 64


@dataclass(frozen=True)
class Split:
    frame: pd.DataFrame
    labels: Array

    def scores(self, logits: Array) -> dict[str, float]:
        return {
            "auc": auc(self.labels, logits),
            "logloss": float(BINARY.row_losses(self.labels, logits).mean()),
        }


def splits_of(table: str) -> dict[str, Split]:
    """Raw numbers and categories, a time's hour and weekday, and an indicator for each value of a list."""
    source, schema = source_and_schema(table)
    batches = {
        name: list(parse_table(rows, schema, [*schema.features, schema.label]))
        for name, rows in source.splits.items()
    }
    everything = [batch for split in batches.values() for batch in split]
    sizes = np.cumsum([sum(len(batch[schema.label.name]) for batch in split) for split in batches.values()])
    columns: dict[str, Any] = {}
    for column in schema.features:
        values = _joined([batch[column.name] for batch in everything])
        for field in fields_of(column):
            if field.kind == "number":
                columns[f"f{len(columns)}"] = values
            else:
                columns[f"f{len(columns)}"] = pd.Categorical(pd.factorize(field.keys(values))[0])
        if isinstance(values, Ragged):
            for token in pd.Series(values[: sizes[0]].values).value_counts().index[:_MAX_INDICATORS]:
                columns[f"f{len(columns)}"] = values.sums((values.values == token).astype(np.uint64))
    frame = pd.DataFrame(columns)
    labels = np.concatenate([batch[schema.label.name] for batch in everything])
    return {
        name: Split(frame[start:end], labels[start:end])
        for name, start, end in zip(batches, [0, *sizes], sizes, strict=False)
    }


def catboost(table: str) -> list[dict[str, Any]]:
    """Its default settings. The curve has the best model so far, at every 50 trees."""
    from catboost import CatBoostClassifier

    started = time.time()
    splits = splits_of(table)
    train = splits["train"]
    valid = splits["valid"]
    categories = list(train.frame.select_dtypes("category"))
    model = CatBoostClassifier(cat_features=categories, verbose=False, allow_writing_files=False)
    model.fit(train.frame, train.labels, eval_set=(valid.frame, valid.labels))
    seconds = time.time() - started
    losses = model.evals_result_["validation"]["Logloss"]
    curve = []
    for n_trees in range(50, len(losses) + 1, 50):
        best = 1 + int(np.argmin(losses[:n_trees]))
        scores = {
            name: splits[name].scores(model.predict(splits[name].frame, "RawFormulaVal", ntree_end=best))
            for name in ("valid", "test")
        }
        curve.append({"seconds": seconds * n_trees / len(losses), **scores})
    return curve


def lightgbm(table: str) -> list[dict[str, Any]]:
    """Tuned by Optuna. The curve has the best model so far, after each trial."""
    import lightgbm

    started = time.time()
    splits = splits_of(table)
    train = lightgbm.Dataset(
        splits["train"].frame, splits["train"].labels, params={"feature_pre_filter": False}
    )
    valid = train.create_valid(splits["valid"].frame, splits["valid"].labels)
    curve: list[dict[str, Any]] = []

    def objective(trial: optuna.Trial) -> float:
        settings = {
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.2, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 4, 256, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 5, 200, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.3, 1),
            "lambda_l2": trial.suggest_float("lambda_l2", 1e-3, 100, log=True),
            "cat_smooth": trial.suggest_float("cat_smooth", 1, 100, log=True),
            "cat_l2": trial.suggest_float("cat_l2", 1, 100, log=True),
            "min_data_per_group": trial.suggest_int("min_data_per_group", 5, 200, log=True),
        }
        settings |= {"objective": "binary", "verbose": -1, "feature_pre_filter": False}
        stopping = lightgbm.early_stopping(30, verbose=False)
        model = lightgbm.train(settings, train, 1000, [valid], callbacks=[stopping])
        loss = model.best_score["valid_0"]["binary_logloss"]
        best = curve[-1] if curve else None
        if best is None or loss < best["valid"]["logloss"]:
            best = {
                name: splits[name].scores(model.predict(splits[name].frame, raw_score=True))
                for name in ("valid", "test")
            }
        curve.append(best | {"seconds": time.time() - started})
        return loss

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0)).optimize(
        objective, N_LIGHTGBM_TRIALS, LIGHTGBM_SECONDS
    )
    return curve


PEERS = {"CatBoost": catboost, "LightGBM": lightgbm}


def _joined(parts: list[Values]) -> Values:
    if isinstance(parts[0], Ragged):
        lengths, values = zip(*((part.lengths, part.values) for part in parts), strict=True)
        return Ragged.from_lengths(np.concatenate(lengths), np.concatenate(values))
    return np.concatenate(parts)
