"""A search's result as a program or a notebook holds it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from autoctr.errors import InputError, suggest
from autoctr.reporting import notebook
from autoctr.tuning.record import summary as stored

if TYPE_CHECKING:
    import pandas as pd

    from autoctr.runtime.model import Model, RawRows


class Summary(stored.Summary):
    """A search or a refit, with the fields that `show --json` prints."""

    @classmethod
    def of(cls, summary: stored.Summary) -> "Summary":
        return cls.model_construct(**dict(summary))

    def predict(self, rows: "RawRows") -> Any:
        """The winner's predictions. `autoctr.load(result.name)` gives the model itself."""
        return self._winner.predict(rows)

    def frame(self, table: str = "leaderboard") -> "pd.DataFrame":
        """The `leaderboard`, `importances`, `interactions`, `calibration` or `drift`, as a pandas frame."""
        if table not in notebook.TABLES:
            raise InputError(f"unknown table {table!r}; {suggest(table, notebook.TABLES)}")
        return notebook.TABLES[table](self)

    def __repr__(self) -> str:
        return notebook.as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return notebook.as_html(self)

    @cached_property
    def _winner(self) -> "Model":
        from autoctr.api.load import load  # `show` needs no torch.

        return load(self.model or self.name)
