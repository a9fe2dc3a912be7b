"""A search behind scikit-learn's interface."""

import hashlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from autoctr.api.data_options import Settings
from autoctr.api.home import data_folder
from autoctr.api.load import load
from autoctr.api.search import search
from autoctr.errors import InputError
from autoctr.io.sources.source import store_frames
from autoctr.tasks.task import Array
from autoctr.values.table import ArrowStream, as_table

_LABEL = "(label)"
_WEIGHT = "(weight)"


class AutoCTRClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn binary classifier whose `fit` is a search. It takes text, dates and missing values.

    `options` are further arguments of `search`. After `fit`, `result_` is its summary and `model_` its
    winner. No test rows are held out. The same fit again finds its search, which is named by a checksum.
    """

    def __init__(
        self,
        budget: int | None = None,
        *,
        time: str | float | None = None,
        space: Settings = "default",
        metric: str = "logloss",
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.budget = budget
        self.time = time
        self.space = space
        self.metric = metric
        self.seed = seed
        self.options = options

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        rows = self._table(X, is_fitting=True)
        classes, labels = _classes_and_codes(y)
        added = {_LABEL: labels} | ({} if sample_weight is None else {_WEIGHT: column_or_1d(sample_weight)})
        for name, values in added.items():
            if len(values) != len(rows):
                raise InputError(f"X has {len(rows):,} rows, and the {name[1:-1]}s are {len(values):,}")
            rows = rows.append_column(name, pa.array(values))
        folder = store_frames({"train": rows}, data_folder())
        arguments = self.get_params(deep=False)
        arguments |= arguments.pop("options") or {}
        if sample_weight is not None:
            arguments["weight"] = _WEIGHT
        # Each fold and each setting is a search of its own, and the same fit again finds its result.
        fit_id = hashlib.sha256(repr([folder.name, arguments]).encode()).hexdigest()[:10]
        self.result_ = search(folder, label=_LABEL, **{"name": f"fit-{fit_id}"} | arguments)
        self.model_ = load(self.result_.name)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        probabilities = self.model_.predict(self._table(X, is_fitting=False))
        return np.column_stack([1 - probabilities, probabilities])

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _table(self, X: Any, *, is_fitting: bool) -> pa.Table:
        """Columns go by their place, as in scikit-learn, which checks their names where there are any."""
        if hasattr(X, "toarray"):
            raise InputError("X is a sparse matrix; pass the raw columns, which need no one-hot encoding")
        if not isinstance(X, pd.DataFrame | ArrowStream):
            X = np.asarray(X, None if isinstance(X, np.ndarray) else object)
            if X.ndim != 2:
                raise InputError(f"X needs rows and columns, and has the shape {X.shape}")
        validate_data(self, X, reset=is_fitting, skip_check_array=True)
        table = as_table(pd.DataFrame(X).infer_objects() if isinstance(X, np.ndarray) else X).content
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(self.n_features_in_)])
        index_names = table.column_names[len(names) :]
        return table.rename_columns([*names, *index_names])


def _classes_and_codes(y: Any) -> tuple[Array, Array]:
    """As objects, pandas' own integers and flags do not become floats, nor a gap among words text."""
    cells = pd.Series(column_or_1d(np.asarray(y, object), warn=True)).infer_objects()
    codes, classes = pd.factorize(cells, sort=True)
    if len(classes) != 2 or (codes < 0).any():
        raise InputError(
            f"y needs two classes and no missing value, and has {len(classes):,} classes "
            f"and {np.count_nonzero(codes < 0):,} missing"
        )
    return classes.to_numpy(), codes
