"""A finished model: an encoder, weighted predictors and a calibration."""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.config import Value
from autoctr.dataset.feedback import observe
from autoctr.errors import InputError
from autoctr.features.encoder import NOTHING_KNOWN, Encoder, Known
from autoctr.features.feature import LOCK
from autoctr.io.readers.formats import open_rows
from autoctr.models.predictor import Predictor
from autoctr.monitoring.drift import DriftCheck, DriftWarning
from autoctr.monitoring.explaining import Explainer
from autoctr.monitoring.lineage import Lineage
from autoctr.monitoring.shares import Shares, column_counters, expected_shares
from autoctr.monitoring.staleness import StaleWarning, describe_staleness
from autoctr.monitoring.typical import TypicalRows
from autoctr.rows import Rows
from autoctr.runtime.concurrency import lock_for
from autoctr.runtime.onnx_layout import onnx_inputs
from autoctr.runtime.ranking import encode_request
from autoctr.tasks.outputs import Outputs
from autoctr.tasks.task import Array, Calibration
from autoctr.values.table import BATCH_ROWS, ArrowTable, Frame, Table, as_table

RawRows: TypeAlias = Frame | str | PathLike[str]

Weight: TypeAlias = float | Array
"""With several labels, a member has a weight for each logit."""
_CALLER_OF_PREDICT = 4


def first_weight(weight: Weight) -> float:
    return float(np.ravel(weight)[0])


@dataclass(frozen=True)
class Part:
    weight: Weight
    predictor: Predictor
    parameters: dict[str, Value]
    """These are the trial's parameters, with which a refit trains it again."""
    validation: int | None = None
    """The validation whose state was kept, if known. A run that has no rows to judge it stops there."""

    def weighted(self, weight: Weight) -> "Part":
        return replace(self, weight=weight)


class Model:
    """Scores raw rows. Get one from `autoctr.load`.

    `predict`, `explain`, `rank`, `observe`, `latest_outcome` and `onnx_inputs` are public.
    """

    def __init__(
        self,
        encoder: Encoder,
        parts: Sequence[Part],
        calibration: Calibration | None = None,
        expected: Mapping[str, Shares] | None = None,
        importances: Mapping[str, float] | None = None,
    ) -> None:
        """Without `expected`, from `expected_shares`, the shares are estimated from training counts."""
        encoder = encoder.first(max(part.predictor.n_fields for part in parts))
        is_past_unread = encoder.pasts and not (encoder.is_live or any(part.predictor.past for part in parts))
        self.encoder = encoder.with_pasts({}) if is_past_unread else encoder
        self.parts = list(parts)
        self.calibration = calibration or Calibration()
        self.expected = dict(expected or expected_shares(self.encoder))
        self.importances = dict(importances or {})
        """How much the log loss on validation rows rose when each column was shuffled."""
        self.examples: ArrowTable | None = None
        """A stored model's made-up raw rows."""
        self.lineage = Lineage()
        self._counters = column_counters(self.encoder)

    @property
    def outputs(self) -> Outputs:
        return self.encoder.outputs

    def require_scorer(self) -> Self:
        if self.encoder.catalogue:
            raise InputError("this model retrieves items and scores no rows; use `recommend`")
        return self

    def copy(self) -> Self:
        """The same model, with a past of its own."""
        with LOCK:
            pasts = {index: past.copy() for index, past in self.encoder.pasts.items()}
            return self.with_encoder(self.encoder.with_pasts(pasts) if pasts else self.encoder)

    def with_encoder(self, encoder: Encoder) -> Self:
        twin = copy.copy(self)
        twin.encoder = encoder
        return twin

    @property
    def latest_outcome(self) -> pd.Timestamp | None:
        """The time, in UTC, of the latest outcome that the model knows. None if it reads none."""
        return pd.Timestamp(round(self.encoder.latest_outcome), unit="s") if self.encoder.pasts else None

    @property
    def has_observed(self) -> bool:
        return self.lineage.span is not None and self.encoder.latest_outcome > self.lineage.span.last

    @property
    def n_bytes(self) -> int:
        return self.encoder.n_bytes + sum(part.predictor.n_bytes for part in self.parts)

    def predict(self, rows: RawRows) -> Any:
        """Return the click probability of each row of a frame, an Arrow table, records or a file, in order.

        An amount gives an array too. A class, or several labels, give a pandas frame with a column for each.

        Column order and extra columns do not matter. Unseen and missing values always score, and a
        `DriftWarning` names a column that has far more of them than expected. Threads may share a model.
        A live model raises a `StaleWarning` for rows that are long after its latest outcome.
        """
        self.require_scorer()
        with lock_for(rows):
            return self.presented(self.predict_table(open_rows(rows, self.encoder.schema), warns=True), rows)

    def explain(self, rows: RawRows) -> pd.DataFrame:
        """Return what each column adds to each row's logit, beside a typical row's logit in `(base)`.

        A row's parts sum to its logit. Each row is scored some 32 times for each column.
        """
        explainer = self.explainer()
        batches = explainer.batches(open_rows(rows, self.encoder.schema))
        parts = np.concatenate([np.zeros((0, len(explainer.names))), *batches])
        return pd.DataFrame(parts, rows.index if isinstance(rows, pd.DataFrame) else None, explainer.names)

    def explainer(self) -> Explainer:
        self.require_scorer()
        if self.outputs.widths[0] > 1:
            raise InputError(
                "only a binary label or an amount can be explained, and the first label is a class"
            )
        clock = self.lineage.span.column.name if self.lineage.span else None
        typical = TypicalRows(self.encoder, self.expected, clock)
        return Explainer(
            self.encoder, lambda rows: self.outputs.served(self.corrected_logits(rows))[0], typical
        )

    def rank(self, context: Frame, candidates: Frame) -> Any:
        """Return each candidate's click probability, in their order, for the one row of `context`.

        It gives what `predict` would for the two together, but reads the context once and checks no drift.
        """
        self.require_scorer()
        with lock_for(candidates):
            rows = encode_request(self.encoder, context, candidates)
            logits = self.corrected_logits(rows) if len(rows) else self.outputs.blank(0)
            return self.presented(self.outputs.predictions(logits), candidates)

    def observe(self, rows: RawRows) -> None:
        """Take in the outcomes of labelled rows, without training. Other threads may go on predicting.

        Later predictions know them. They stay in memory, unless the model is given to `autoctr.export`.
        A row that it has taken in before is not counted again.
        """
        observe(self.encoder, open_rows(rows, self.encoder.schema, labelled=True))

    def onnx_inputs(self, frame: Frame) -> dict[str, Array]:
        """Turn raw rows into the inputs of the graph that `export` writes with the format `onnx`."""
        return self.require_scorer().onnx_inputs_of(as_table(frame))

    def presented(self, predictions: Array, rows: object = None) -> Any:
        if predictions.ndim == 1:
            return predictions
        return pd.DataFrame(
            self.outputs.columns(predictions), rows.index if isinstance(rows, pd.DataFrame) else None
        )

    def predict_table(self, table: Table, *, warns: bool = False) -> Array:
        batches = self.encode_checked(table) if warns else self.encoder.encode_batches(table, labelled=False)
        logits = [self.outputs.blank(0)]
        for _, rows in batches:
            logits.append(self.corrected_logits(rows))
        return self.outputs.predictions(np.concatenate(logits))

    def encode_checked(
        self, table: Table, *, labelled: bool = False, known: Known = NOTHING_KNOWN
    ) -> Iterator[tuple[pa.RecordBatch, Rows]]:
        """Yield each raw batch with its encoded rows, and at the end warn of the columns that drifted."""
        table = self.encoder.joined(table)
        check = DriftCheck(table, self.encoder.schema, self._counters, self.expected)
        raw = None
        for raw, rows in self.encoder.encode_batches(table, labelled=labelled, known=known):
            check.add(raw, rows)
            yield raw, rows
        for message in check.messages():
            warnings.warn(message, DriftWarning, stacklevel=_CALLER_OF_PREDICT)
        if raw is not None and not known.past and (age := describe_staleness(self.encoder, table, raw)):
            warnings.warn(age, StaleWarning, stacklevel=_CALLER_OF_PREDICT)

    def onnx_inputs_of(self, table: ArrowTable) -> dict[str, Array]:
        if not 0 < len(table.content) <= BATCH_ROWS:
            raise InputError(f"ONNX inputs are made for 1 to {BATCH_ROWS:,} rows, not {len(table.content):,}")
        [rows] = self.encoder.encode(ArrowTable(table.content.combine_chunks()), labelled=False)
        return onnx_inputs(rows, [part.predictor for part in self.parts])

    def predictions(self, rows: Rows) -> Array:
        return self.outputs.predictions(self.corrected_logits(rows))

    def corrected_logits(self, rows: Rows) -> Array:
        """Return the logits for real traffic, in which no non-clicks were thinned out."""
        return self.logits(rows) + math.log(self.encoder.schema.negative_rate)

    def logits(self, rows: Rows) -> Array:
        total = self.outputs.blank(len(rows))
        for part in self.parts:
            total += part.weight * part.predictor.logits(rows)
        return self.calibration(total)
