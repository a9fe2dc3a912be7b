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
    """The share of rows with an id that no training row has."""
    most_unseen: str | None = None
    """The column with the most of those ids."""


class ColumnDrift(Config):
    """A column of some rows, beside the same column of the training rows."""

    column: str
    unseen: float | None
    unseen_in_training: float | None
    """The share of unseen values to expect of rows like the training rows."""
    missing: float
    missing_in_training: float
    psi: float | None
    """The population stability index. Over 0.25 is a large shift."""
    importance: float | None
    """As a share of all columns'."""

    @property
    def weighted(self) -> float | None:
        return None if self.psi is None or self.importance is None else self.psi * self.importance


class FoundFeature(Config):
    """A feature that the search has built."""

    name: str
    loss_saved: float
    """The rise in log loss when it alone is shuffled."""
    standard_error: float


class DataFacts(Config):
    format: int = FORMAT
    n_train: int
    n_valid: int
    n_test: int
    click_rate: float
    """Of the first label: an amount's mean, or the commonest class's share."""
    task: Kind | Literal["retrieval"] = "binary"
    split: str
    """In words that follow "split"."""
    split_kind: SplitKind | None = None
    """Formats 1 and 2 did not record it."""
    seed: int
    parts: tuple[PartFacts, ...] = ()
    ranked_within: str | None = None
    """The column within whose values ranking is scored."""
    column_aucs: dict[str, float] = {}  # noqa: RUF012
    """Each column's AUC alone, on training rows."""
    features: tuple[FoundFeature, ...] = ()
    """Strongest first."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    objections: tuple[str, ...] = ()
    """What stops a search or a refit until the user settles it."""
    leaks: tuple[str, ...] = ()
    """The columns that look like leaks."""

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
