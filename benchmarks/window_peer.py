"""What a team would build by hand for a log whose items come and go: counts over windows of time."""

import numpy as np
import pandas as pd

from autoctr.tasks.task import Array

WINDOWS = (600, 3600, 6 * 3600, 86_400, 30 * 86_400)
_PRIOR_ROWS = 20
_N_TRIALS = 20


def windowed(keys: Array, times: Array, labels: Array, delay: float) -> dict[str, Array]:
    """Each row's counts, clicks and click rates in the windows that end `delay` before it, and its age."""
    seconds = times - times.min()
    stride = 2 * (seconds.max() + delay + max(WINDOWS))
    starts = pd.factorize(keys)[0] * stride
    order = np.argsort(starts + seconds, kind="stable")
    places = (starts + seconds)[order]
    clicks_before = np.append(0, np.cumsum(labels[order]))
    first = np.searchsorted(places, starts)
    end = np.searchsorted(places, starts + seconds - delay, side="right")
    is_known = end > first
    columns = {
        "age": np.where(is_known, seconds - seconds[order[first]], np.nan),
        "since": np.where(is_known, seconds - seconds[order[end - 1]], np.nan),
    }
    overall = labels[: len(labels) // 2].mean()
    for window in WINDOWS:
        start = np.searchsorted(places, starts + seconds - delay - window, side="right")
        clicks = clicks_before[end] - clicks_before[start]
        columns[f"count_{window}"] = end - start
        columns[f"clicks_{window}"] = clicks
        columns[f"rate_{window}"] = (clicks + _PRIOR_ROWS * overall) / (end - start + _PRIOR_ROWS)
    return columns


def tuned_lightgbm(features: pd.DataFrame, labels: Array, n_train: int, n_known: int) -> Array:
    """The test rows' probabilities. It is tuned on the validation rows, and then learns from them too."""
    import lightgbm
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    fixed = {"objective": "binary", "verbose": -1, "feature_pre_filter": False, "learning_rate": 0.05}
    train = lightgbm.Dataset(features[:n_train], labels[:n_train], params=fixed)
    valid = train.create_valid(features[n_train:n_known], labels[n_train:n_known])

    def valid_loss(trial: optuna.Trial) -> float:
        trial.suggest_int("num_leaves", 4, 128, log=True)
        trial.suggest_int("min_data_in_leaf", 10, 500, log=True)
        trial.suggest_float("feature_fraction", 0.1, 1, log=True)
        trial.suggest_float("lambda_l2", 0.1, 300, log=True)
        stop = lightgbm.early_stopping(50, verbose=False)
        booster = lightgbm.train(fixed | trial.params, train, 2000, [valid], callbacks=[stop])
        trial.set_user_attr("n_trees", booster.best_iteration)
        return booster.best_score["valid_0"]["binary_logloss"]

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(valid_loss, _N_TRIALS)
    known = lightgbm.Dataset(features[:n_known], labels[:n_known])
    booster = lightgbm.train(fixed | study.best_params, known, study.best_trial.user_attrs["n_trees"])
    return np.asarray(booster.predict(features[n_known:]))
