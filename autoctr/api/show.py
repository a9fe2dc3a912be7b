"""Reads searches without disturbing them. It imports neither torch nor Ray, so it is instant."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from autoctr.api.home import existing_search_folder, known_names, refit_folder, refit_names
from autoctr.errors import AutoCTRError, DamagedFileError, InputError, suggest
from autoctr.reporting import notebook
from autoctr.tuning.record import summary as stored
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Refit

if TYPE_CHECKING:
    import pandas as pd

    from autoctr.api.model import Model, RawRows


class Summary(stored.Summary):
    """A search or a refit, with the fields that `show --json` prints."""

    @classmethod
    def of(cls, summary: stored.Summary) -> "Summary":
        return cls.model_construct(**dict(summary))

    def predict(self, rows: "RawRows") -> Any:
        """The winner's predictions."""
        return self._winner.predict(rows)

    def frame(self, table: str = "leaderboard") -> "pd.DataFrame":
        """The `leaderboard`, `features`, `importances`, `interactions`, `calibration` or `drift`."""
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
        from autoctr.api.load import load  # `show` needs no model.
        from autoctr.api.model import Model

        model = load(self.model or self.name)
        return model if isinstance(model, Model) else Model(model.plan.require_scorer())


def show(name: str) -> Summary:
    """The search or the refit of this name, also while it runs."""
    if name in refit_names():
        return Summary.of_refit(Refit.read(refit_folder(name)))
    try:
        return Summary.of(Record(existing_search_folder(name)).summary())
    except DamagedFileError as error:
        error.add_note(f"Repair it with: autoctr resume {name}")
        raise


def list_searches() -> list[Summary]:
    """A summary of every search and refit. One that cannot be read has only its name and why."""
    summaries = []
    for name in known_names():
        try:
            summaries.append(show(name))
        except (AutoCTRError, OSError) as error:
            summaries.append(Summary.unreadable(name, str(error)))
    return summaries
