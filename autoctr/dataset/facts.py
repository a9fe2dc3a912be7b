"""What preparing found and decided."""

from dataclasses import dataclass, field
from typing import Literal

from autoctr.config import Config
from autoctr.errors import InputError
from autoctr.tasks.task import Kind

FORMAT = 3
PART_TITLES = ("training", "validation", "test")
STOPS = "A search will stop until this is settled:"

SplitKind = Literal["given", "time", "history", "column", "random"]


class PartFacts(Config):
    """The training, validation or test rows."""

    name: Literal["training", "validation", "test"]
    n_rows: int
    click_rate: float
    first_time: str | None = None
    last_time: str | None = None
    unseen_share: float | None = None
    """The share of the rows that hold an id which no training row has."""
    most_unseen: str | None = None
    """The column with the most of those ids."""


class ColumnDrift(Config):
    """A column of some rows, beside the same column of the training rows."""

    column: str
    unseen: float | None
    unseen_in_training: float | None
    """The share of unseen values that more rows like the training rows would have. Numbers have neither."""
    missing: float
    missing_in_training: float
    psi: float | None
    """The population stability index: under 0.1 is usually called stable, and over 0.25 a large shift."""
    importance: float | None
    """The column's share of what the model needs from all columns."""

    @property
    def weighted(self) -> float | None:
        return None if self.psi is None or self.importance is None else self.psi * self.importance


class FoundFeature(Config):
    """A feature that the search has built."""

    name: str
    """What it is, in plain words."""
    loss_saved: float
    """How much the log loss on later training rows rises when it alone is shuffled."""
    standard_error: float


class DataFacts(Config):
    format: int = FORMAT
    n_train: int
    n_valid: int
    n_test: int
    click_rate: float
    """Of the first label. For an amount it is the mean, and for a class the share of the commonest."""
    task: Kind | Literal["retrieval"] = "binary"
    split: str
    """How the rows were split, as words that follow "split": as given, by time, by a column or at random."""
    split_kind: SplitKind | None = None
    """The same in one word. Formats 1 and 2 did not record it."""
    seed: int
    parts: tuple[PartFacts, ...] = ()
    ranked_within: str | None = None
    """The request or group column, within whose values ranking is scored."""
    column_aucs: dict[str, float] = {}  # noqa: RUF012
    """The AUC that each input column reaches alone, on training rows."""
    features: tuple[FoundFeature, ...] = ()
    """The features that were built and kept, strongest first."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    objections: tuple[str, ...] = ()
    """What only the user can settle, each with its flags. No search or refit begins while there is one."""
    leaks: tuple[str, ...] = ()
    """The columns that are objected to as leaks."""

    def require_settled(self) -> None:
        if self.objections:
            raise InputError("\n".join(self.objections))

    @property
    def sentence(self) -> str:
        return (
            f"{self.n_train:,} training, {self.n_valid:,} validation and {self.n_test:,} test rows, "
            f"split {self.split}; {self.mean_text}"
        )

    @property
    def mean_text(self) -> str:
        if self.task == "retrieval":
            return "each is an event"
        if self.task == "amount":
            return f"the mean is {self.click_rate:,.6g}"
        return f"{self.click_rate:.1%} {'clicked' if self.task == 'binary' else 'have the commonest class'}"

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.n_train, self.n_valid, self.n_test


@dataclass(kw_only=True)
class Remarks:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    """These stop a search."""
