"""Scores the requests that a server receives.

An exported MLflow model holds a script that imports from here, so these names must last.
"""

import sys
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from autoctr.errors import InputError
from autoctr.models.retrievers import TOP
from autoctr.monitoring.drift import MIN_ROWS, DriftMonitor, checked_users
from autoctr.runtime.plan import Batches, Plan, load_plan, lock_for
from autoctr.runtime.retrieval import RetrievalPlan
from autoctr.schema import name_key
from autoctr.tasks.task import Array
from autoctr.values.shown import with_shown
from autoctr.values.table import ArrowTable, Frame, as_table

_POOLED_ROWS = 200

load_model = load_plan
# The scripts in earlier releases' exports know this module by two other names.
sys.modules[f"{__name__}.folder"] = sys.modules[f"{__name__}.requests"] = sys.modules[__name__]


class RequestScorer:
    """Refuses a request that lacks a column, and watches for drift across small requests."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        schema = plan.encoder.schema
        self._keys = {name_key(column.name) for column in schema.columns}
        read = [
            *(column.name for column in plan.encoder.inputs or schema.features),
            *(c for join in schema.joins_of_rows for c in join.columns),
        ]
        self._by_letters = {_letters(name): name for name in read}
        self._pooled: list[dict[str, Any]] = []

    def predict(self, request: Frame) -> Any:
        plan, request = self._plan, _without_scalar_arrays(request)
        if isinstance(plan, RetrievalPlan):
            events = as_table(request, plan.encoder.schema)
            return plan.recommend(checked_users(plan, events), TOP)
        scorer = plan.require_scorer()
        with lock_for(request):
            return scorer.presented(self.predictions(self.checked_table(request)))

    def predictions(self, table: ArrowTable) -> Array:
        predictions = self._plan.require_scorer().predict_batches(self._encode(table))
        if len(predictions) < MIN_ROWS:
            self._pool(table)
        return predictions

    def checked_table(self, request: Frame) -> ArrowTable:
        table = as_table(request)
        table.title = "the request"
        self._require_one_spelling(table)
        return table

    @cached_property
    def _monitor(self) -> DriftMonitor:
        return DriftMonitor(self._plan.require_scorer())

    def _encode(self, table: ArrowTable) -> Batches:
        return self._monitor.encode(with_shown(table, self._plan.encoder.schema))

    def _require_one_spelling(self, table: ArrowTable) -> None:
        """Records that misspell a key would pass for rows with a missing value, beside those that do not."""
        for name in table.names:
            meant = self._by_letters.get(_letters(name))
            if meant and name_key(name) not in self._keys:
                raise InputError(f"the request has the unknown column {name!r}; did you mean {meant!r}?")

    def _pool(self, table: ArrowTable) -> None:
        """Check the rows of small requests together, since each alone is too little to judge by."""
        self._pooled.extend(table.content.rename_columns(list(map(name_key, table.names))).to_pylist())
        if len(self._pooled) >= _POOLED_ROWS:
            records = list(self._pooled)
            self._pooled.clear()
            # Requests that are each valid may clash as one table, which must not fail the last of them.
            with suppress(InputError):
                list(self._encode(self.checked_table(records)))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _without_scalar_arrays(value: Any) -> Any:
    """MLflow wraps each value whose key the signature does not spell exactly in an array with no axes."""
    if isinstance(value, np.ndarray) and not value.ndim:
        return value.item()
    if isinstance(value, dict):
        return {name: _without_scalar_arrays(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_scalar_arrays, value))
    return value
