"""The shares of a column's values that are unseen or missing: those expected, and those that arrive."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from autoctr.config import Config
from autoctr.features.encoder import Encoder, FieldEncoder
from autoctr.rows import UNKNOWN_ID, FieldRows, Rows
from autoctr.values.keys import MISSING_KEY


class Shares(Config):
    unseen: float
    """The share of values that training did not see. A list counts each of its values."""
    missing: float
    """The share of rows in which the column is missing, or its list is empty."""


@dataclass(frozen=True)
class Counts:
    n_rows: int = 0
    n_missing: int = 0
    n_values: int = 0
    n_unseen: int = 0

    def __add__(self, other: Self) -> "Counts":
        return Counts(
            self.n_rows + other.n_rows,
            self.n_missing + other.n_missing,
            self.n_values + other.n_values,
            self.n_unseen + other.n_unseen,
        )

    @property
    def shares(self) -> Shares:
        return Shares(
            unseen=self.n_unseen / max(1, self.n_values), missing=self.n_missing / max(1, self.n_rows)
        )


class ColumnCounter:
    """Counts a column's unseen and missing values from the ids of its first field."""

    def __init__(self, index: int, encoder: FieldEncoder) -> None:
        self.index = index
        self.encoder = encoder
        self.missing_id = int(encoder.vocabulary.lookup(np.array([MISSING_KEY]))[0])

    def count(self, rows: FieldRows) -> Counts:
        """Count a batch. In a category that training never saw missing, a missing value counts as unseen."""
        n_rows = len(rows.ids)
        if rows.tokens is not None:
            n_empty = np.count_nonzero(rows.tokens.lengths == 0)
            n_unseen = np.count_nonzero(rows.tokens.values == UNKNOWN_ID)
            return Counts(n_rows, int(n_empty), len(rows.tokens.values), int(n_unseen))
        n_missing = int(np.count_nonzero(rows.ids == self.missing_id))
        if self.encoder.field.kind == "number":
            return Counts(n_rows, n_missing)
        if self.missing_id == UNKNOWN_ID:
            return Counts(n_rows, 0, n_rows, n_missing)
        return Counts(n_rows, n_missing, n_rows - n_missing, int(np.count_nonzero(rows.ids == UNKNOWN_ID)))

    def shares_in_training(self) -> Shares:
        """Estimate the shares from training counts. Unseen values are as common as those seen once (Good)."""
        rows_by_id = self.encoder.tallies[:, 0]
        missing = rows_by_id[self.missing_id] / max(1, rows_by_id.sum(dtype=np.float64))
        values = self.encoder.vocabulary if self.encoder.tokens is None else self.encoder.tokens
        present = values.counts[values.keys != MISSING_KEY]
        return Shares(unseen=np.count_nonzero(present == 1) / max(1, present.sum()), missing=float(missing))


def column_counters(encoder: Encoder) -> dict[str, ColumnCounter]:
    counters: dict[str, ColumnCounter] = {}
    for index, field_encoder in enumerate(encoder.fields):
        field = field_encoder.field
        if field.column and field.kind in ("category", "number", "list", "history"):
            counters.setdefault(field.column, ColumnCounter(index, field_encoder))
    return counters


def expected_shares(encoder: Encoder, valid: Rows | None = None) -> dict[str, Shares]:
    """Return each column's shares in the validation rows, or those in training where they are larger."""
    expected = {}
    for name, counter in column_counters(encoder).items():
        shares = counter.shares_in_training()
        if valid is not None:
            found = counter.count(valid.fields[counter.index]).shares
            shares = Shares(
                unseen=max(shares.unseen, found.unseen), missing=max(shares.missing, found.missing)
            )
        expected[name] = shares
    return expected
