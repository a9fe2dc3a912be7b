"""What became of the rows that a model was given to observe. A server reads it without loading any model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autoctr.features.many_table import ManyTable


@dataclass(frozen=True)
class Intake:
    n_new: int = 0
    n_repeated: int = 0
    n_too_old: int = 0
    """They are older than the rows that the ledger lists, and so pass for repeats."""
    n_ahead: int = 0
    """These of the new rows are dated far ahead of all others, and count as of the latest outcome."""
    events: "ManyTable | None" = None
    """What the rows were, if not outcomes."""

    @property
    def counts(self) -> dict[str, int]:
        """As a server answers them."""
        return {
            "new": self.n_new,
            "repeated": self.n_repeated,
            "too_old": self.n_too_old,
            "ahead": self.n_ahead,
        }
