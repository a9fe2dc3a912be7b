"""The peers, on the rows that a search gets and with all cores. Each ends by learning the validation rows."""

import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from autoctr.features.categories import features_of
from autoctr.io.sources.source import Source
from autoctr.rows import Ragged
from autoctr.schema import Schema
from autoctr.tasks.binary import BINARY
from autoctr.tasks.ranking_metrics import auc
from autoctr.tasks.task import Array
from autoctr.values.parsing import Values, parse_table
from benchmarks.cache import ROOT
from benchmarks.tables import source_and_schema
from benchmarks.time_to_quality import Curve

PEER_CODE = ("benchmarks/peers.py", "benchmarks/run_autogluon.py", "benchmarks/derived_tables.py")
_AUTOGLUON_PYTHON = ROOT / ".venv" / "autogluon" / "bin" / "python"
_LIGHTGBM_FIXED = {"objective": "binary", "verbose": -1, "feature_pre_filter": False}
_LIGHTGBM_FLOATS = {"learning_rate": (0.02, 0.2), "feature_fraction": (0.1, 1), "lambda_l2": (0.01, 300)}
_LIGHTGBM_INTS = {"num_leaves": (4, 256), "min_data_in_leaf": (5, 300)}
_MAX_INDICATORS = 64


@dataclass(frozen=True)
class Split:
    frame: pd.DataFrame
    labels: Array

    def __add__(self, other: "Split") -> "Split":
        return Split(pd.concat([self.frame, other.frame]), np.concatenate([self.labels, other.labels]))

    @property
    def categories(self) -> list[str]:
        return list(self.frame.select_dtypes("category"))

    def scores(self, logits: Array) -> dict[str, float]:
        return {
            "auc": auc(self.labels, logits),
            "logloss": float(BINARY.row_losses(self.labels, logits).mean()),
        }


def splits_of(table: str) -> list[Split]:
    return splits_from(*source_and_schema(table))


def splits_from(source: Source, schema: Schema) -> list[Split]:
    """Raw numbers and categories, a time's hour and weekday, and an indicator for each value of a list."""
    batches = {
        name: list(parse_table(source.splits[name], schema, [*schema.features, schema.label]))
        for name in ("train", "valid", "test")
    }
    everything = [batch for split in batches.values() for batch in split]
    sizes = np.cumsum([sum(len(batch[schema.label.name]) for batch in split) for split in batches.values()])
    columns: dict[str, Any] = {}
    for column in schema.features:
        values = _joined([batch[column.name] for batch in everything])
        for feature in features_of(column):
            if feature.is_number:
                columns[f"f{len(columns)}"] = values
            elif not feature.is_optional:
                columns[f"f{len(columns)}"] = pd.Categorical(pd.factorize(feature.keys(values))[0])
        if isinstance(values, Ragged):
            for token in pd.Series(values[: sizes[0]].values).value_counts().index[:_MAX_INDICATORS]:
                columns[f"f{len(columns)}"] = values.sums((values.values == token).astype(np.uint64))
    frame = pd.DataFrame(columns)
    labels = np.concatenate([batch[schema.label.name] for batch in everything])
    return [Split(frame[start:end], labels[start:end]) for start, end in pairwise([0, *sizes])]


def catboost(table: str, seconds: float) -> Curve:
    """Its default settings, however long they take. The curve has the best model at every 50 trees."""
    from catboost import CatBoostClassifier

    started = time.time()
    train, valid, test = splits_of(table)
    settings = {"cat_features": train.categories, "verbose": False, "allow_writing_files": False}
    model = CatBoostClassifier(**settings).fit(
        train.frame, train.labels, eval_set=(valid.frame, valid.labels)
    )
    first_seconds = time.time() - started
    known = train + valid
    # Asked for few trees, CatBoost would lower these defaults, and so stop crossing categories.
    settings |= {
        name: model.get_all_params()[name] for name in ("max_ctr_complexity", "leaf_estimation_iterations")
    }
    final = CatBoostClassifier(model.tree_count_, model.learning_rate_, **settings).fit(
        known.frame, known.labels
    )
    last = {"seconds": time.time() - started, "test": test.scores(final.predict(test.frame, "RawFormulaVal"))}
    losses = model.evals_result_["validation"]["Logloss"]
    curve = []
    for n_trees in range(50, len(losses) + 1, 50):
        logits = model.predict(test.frame, "RawFormulaVal", ntree_end=1 + int(np.argmin(losses[:n_trees])))
        curve.append({"seconds": first_seconds * n_trees / len(losses), "test": test.scores(logits)})
    return [*curve, last]


def lightgbm(table: str, seconds: float) -> Curve:
    """With target and count encoding, tuned by Optuna for `seconds`. The curve has each new best model."""
    import lightgbm

    started = time.time()
    train, valid, test = splits_of(table)
    train_rows, valid_rows, test_rows = _target_encoded(train, valid, test)
    rows = lightgbm.Dataset(train_rows, train.labels, params=_LIGHTGBM_FIXED)
    watched = rows.create_valid(valid_rows, valid.labels, params=_LIGHTGBM_FIXED)
    leaders: list[tuple[float, Any]] = []

    def objective(trial: optuna.Trial) -> float:
        settings = {
            name: trial.suggest_float(name, *ends, log=True) for name, ends in _LIGHTGBM_FLOATS.items()
        }
        settings |= {name: trial.suggest_int(name, *ends, log=True) for name, ends in _LIGHTGBM_INTS.items()}
        settings["extra_trees"] = trial.suggest_categorical("extra_trees", [False, True])
        stopping = lightgbm.early_stopping(50, verbose=False)
        model = lightgbm.train(settings | _LIGHTGBM_FIXED, rows, 2000, [watched], callbacks=[stopping])
        loss = model.best_score["valid_0"]["binary_logloss"]
        if not leaders or loss < trial.study.best_value:
            leaders.append((time.time() - started, model))
        return loss

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, timeout=seconds - (time.time() - started))
    known = train + valid
    known_rows, final_test_rows = _target_encoded(known, test)
    final = lightgbm.train(
        study.best_params | _LIGHTGBM_FIXED,
        lightgbm.Dataset(known_rows, known.labels),
        leaders[-1][1].best_iteration,
    )
    last = {
        "seconds": time.time() - started,
        "test": test.scores(final.predict(final_test_rows, raw_score=True)),
    }
    curve = [
        {"seconds": at, "test": test.scores(model.predict(test_rows, raw_score=True))}
        for at, model in leaders
    ]
    return [*curve, last]


def _target_encoded(train: Split, *others: Split) -> list[Array]:
    """Each category becomes its cross-fitted click rate and its count. Numbers stay."""
    names = train.categories
    encoder = TargetEncoder(target_type="binary", cv=KFold(10, shuffle=True, random_state=0))
    codes = [split.frame[names].astype(int) for split in (train, *others)]
    rates = [encoder.fit_transform(codes[0], train.labels), *map(encoder.transform, codes[1:])]
    matrices = []
    for split, own_codes, own_rates in zip((train, *others), codes, rates, strict=True):
        counts = own_codes.apply(lambda column: column.map(codes[0][column.name].value_counts())).fillna(0)
        own_row = 1 if split is train else 0
        matrices.append(
            np.hstack([split.frame.drop(columns=names), own_rates, counts - own_row], dtype=float)
        )
    return matrices


def autogluon(table: str, seconds: float) -> Curve:
    """`best_quality` for `seconds`. It bags over training and validation rows, in its own environment."""
    started = time.time()
    train, valid, test = splits_of(table)
    with tempfile.TemporaryDirectory() as scratch:
        known = train + valid
        known.frame.assign(label=known.labels).to_parquet(f"{scratch}/train.parquet", index=False)
        test.frame.to_parquet(f"{scratch}/test.parquet", index=False)
        script = Path(__file__).with_name("run_autogluon.py")
        subprocess.run([_AUTOGLUON_PYTHON, script, scratch, str(seconds), *train.categories], check=True)
        result = json.loads(Path(scratch, "result.json").read_text())
    probabilities = np.clip(result["probabilities"], 1e-7, 1 - 1e-7)
    logits = np.log(probabilities / (1 - probabilities))
    return [{"seconds": result["fitted_at"] - started, "test": test.scores(logits)}]


PEERS = {"CatBoost": catboost, "LightGBM": lightgbm, "AutoGluon": autogluon}


def _joined(parts: list[Values]) -> Values:
    if isinstance(parts[0], Ragged):
        lengths, values = zip(*((part.lengths, part.values) for part in parts), strict=True)
        return Ragged.from_lengths(np.concatenate(lengths), np.concatenate(values))
    return np.concatenate(parts)
