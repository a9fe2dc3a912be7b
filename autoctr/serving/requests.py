"""Scores the requests that a server receives."""

from contextlib import suppress
from typing import Any

import numpy as np

from autoctr.data.readers.frames import Frame, as_table
from autoctr.data.readers.parsing import column_positions
from autoctr.data.readers.table import ArrowTable
from autoctr.data.schema import name_key
from autoctr.errors import InputError
from autoctr.serving.concurrency import lock_for
from autoctr.serving.drift import MIN_ROWS
from autoctr.serving.model import Model
from autoctr.serving.recommender import Recommender

_POOLED_ROWS = 200


class RequestScorer:
    """Treats a key that is left out as a missing value, and watches for drift across small requests."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._pooled: list[dict[str, Any]] = []

    def predict(self, request: Frame) -> Any:
        if isinstance(self._model, Recommender):
            return self._model.recommend(_without_scalar_arrays(request))
        with lock_for(request):
            table = self._table(request)
            probabilities = self._model.predict_table(table, warns=True)
            if len(probabilities) < MIN_ROWS:
                self._pool(table)
            return self._model.presented(probabilities)

    def _table(self, request: Frame) -> ArrowTable:
        table = as_table(_without_scalar_arrays(request))
        table.title = "the request"
        table.omits_empty_columns = True
        schema = self._model.encoder.schema
        names = [column.name for column in schema.features]
        if column_positions(self._model.encoder.joined(table), schema).keys().isdisjoint(names):
            raise InputError(f"rows need the columns {names}")
        return table

    def _pool(self, table: ArrowTable) -> None:
        """Check the rows of small requests together, since each alone is too little to judge by."""
        self._pooled.extend(table.content.rename_columns(list(map(name_key, table.names))).to_pylist())
        if len(self._pooled) >= _POOLED_ROWS:
            records = list(self._pooled)
            self._pooled.clear()
            # Requests that are each valid may clash as one table, which must not fail the last of them.
            with suppress(InputError):
                list(self._model.encode_checked(self._table(records)))


def _without_scalar_arrays(value: Any) -> Any:
    """MLflow wraps each value whose key the signature does not spell exactly in an array with no axes."""
    if isinstance(value, np.ndarray) and not value.ndim:
        return value.item()
    if isinstance(value, dict):
        return {name: _without_scalar_arrays(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_scalar_arrays, value))
    return value
