"""All that the server asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

from autoctr.dataset.intake import Intake

Record: TypeAlias = dict[str, Any]
Columns: TypeAlias = dict[str, list[Any]]
Rows: TypeAlias = list[Record] | Columns
"""Cells as JSON gives them. There is at least one row."""
State: TypeAlias = Mapping[str, NDArray[Any]]


class Position(NamedTuple):
    """A place in the journal. The default is before all others."""

    segment: int = 0
    offset: int = 0


@dataclass(frozen=True)
class ColumnInfo:
    name: str
    kind: Literal["text", "number", "integer"]


@dataclass(frozen=True)
class Description:
    inputs: tuple[ColumnInfo, ...]
    outputs: tuple[ColumnInfo, ...]
    example: Record
    """A made-up row."""
    retrieves: bool
    """Whether it recommends. If not, it predicts and ranks."""
    observes: bool


class ServedModel(ABC):
    """One process observes and gives out its `state`. Those that are forked from it `follow`, and score.

    A fault in the rows, or in the folder, is an `InputError`.
    """

    description: Description
    version: str

    @abstractmethod
    def predict(self, rows: Rows) -> Columns: ...

    @abstractmethod
    def rank(self, context: Record, candidates: Rows) -> Columns: ...

    @abstractmethod
    def recommend(self, events: Rows, k: int, keep_seen: bool | None) -> Columns: ...

    @abstractmethod
    def observe(self, rows: Rows) -> Intake:
        """Add all of the rows to the state, or none. A row that it holds already is not counted again."""

    @abstractmethod
    def state(self) -> State:
        """The arrays that observing changes. They are valid until it next does."""

    @abstractmethod
    def follow(self, state: State) -> None:
        """Score by this state from here on, without copying it."""

    @abstractmethod
    def latest(self) -> dict[str, float]:
        """For each feed, the time of the latest row that the scores know."""

    @abstractmethod
    def restore(self) -> Position:
        """Start from the state that the folder holds. Returns how much of the journal that has."""

    @abstractmethod
    def is_superseded(self) -> bool:
        """Whether another process has saved a state for this model since it was restored or saved."""

    @abstractmethod
    def save(self, position: Position) -> bool:
        """Write the state to the folder, unless that is busy, superseded or another model's by now."""


Load: TypeAlias = Callable[[Path, str | None], ServedModel]
"""Loads and checks a choice of a folder's models. No later change to its files may change the scores."""
