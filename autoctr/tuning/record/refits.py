"""What a refit did and measured. It is kept beside the new model."""

from pathlib import Path
from typing import Self

from pydantic import Field

from autoctr.config import Config
from autoctr.dataset.facts import ColumnDrift, DataFacts
from autoctr.errors import DamagedFileError
from autoctr.storage import Store
from autoctr.training.metrics import FinalScores, Metric
from autoctr.tuning.record.comparison import HeadToHead

REFIT_FILE = "refit.json"


class Refit(Config):
    """A refitted model, with its scores and its comparison against the old one."""

    name: str
    """The name by which `load`, `predict` and `export` know the new model."""
    model: str
    """The new model's folder."""
    valid: FinalScores | None
    test: FinalScores | None
    """A model that has learned from all rows has no scores."""
    parent: str | None = None
    """The model that was refitted. A refit of format 1 has only its name and its folder."""
    data: str | None = None
    warm: bool = False
    metric: Metric = "logloss"
    rows: DataFacts | None = Field(None, repr=False)
    comparison: HeadToHead | None = None
    """The new model against its parent, on the held-out rows that are new to both. None if too few are."""
    drift: tuple[ColumnDrift, ...] = Field((), repr=False)
    """The new rows beside those that the parent learned from."""
    created_at: float = 0
    id: str = ""
    """Tells refits of the same name apart in MLflow."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The folder gives the name, since it can be moved."""
        content = Store(folder).read(REFIT_FILE)
        if content is None:
            return cls(name=folder.name, model=str(folder), valid=None, test=None)
        try:
            return cls.model_validate_json(content).replace(name=folder.name, model=str(folder))
        except ValueError:
            raise DamagedFileError.unreadable(folder / REFIT_FILE) from None
