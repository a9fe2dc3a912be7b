"""Decides which rows belong together. Such a unit is never cut by a split, a fold or a sample."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from autoctr.dataset.log import Log
from autoctr.dataset.split.implied_requests import find_implied_requests
from autoctr.dataset.split.repeats import Repeats
from autoctr.dataset.split.requests import find_requests, is_id, keys_of, units_of
from autoctr.errors import InputError
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.keys import cross_keys
from autoctr.values.parsing import Values

_FIRST_ROWS = 10_000
_MAX_COARSE_TIMES = 50


@dataclass
class Units:
    """Gives a log's rows their units and their groups."""

    log: Log
    notes: list[str]
    """What the user should be told is added here."""
    whole: Column | None
    """The column whose values are held out whole."""
    is_by_time: bool
    repeats: Repeats | None
    _implied_by: str | None = None

    @property
    def marker(self) -> str | None:
        """The words for what marks the units, if the user would call them requests or values."""
        column = self.whole or self.log.schema.single("request")
        return repr(column.name) if column else self._implied_by

    @property
    def is_named(self) -> bool:
        """Whether one column marks the units."""
        return self._implied_by is None or self.whole is not None

    def join_requests(self, may_change_roles: bool) -> None:
        log = self.log
        keys = log.read("request")
        if keys is None and log.rows.impressions is None:
            keys = self._found_requests(may_change_roles)
            keys = self._implied_requests() if keys is None else keys
        units = None if keys is None else units_of(keys)
        groups = log.read("group")
        if groups is None and log.read("request") is not None:
            groups = units
        log.with_arrays(units=units, groups=groups)
        if units is not None and log.rows.impressions is None:
            clicks = np.bincount(units, log.rows.clicks)[np.unique(units)]
            if not np.ptp(clicks) and log.rows.task.kind == "binary":
                self.notes.append(
                    f"Every request has exactly {clicks[0]:.0f} click(s), as when negatives are sampled. "
                    "Probabilities then hold for such requests, and not for all traffic."
                )

    def _found_requests(self, may_change_roles: bool) -> Array | None:
        log = self.log
        inputs = log.schema.features
        sources = {name for history in log.schema.with_role("history") for name in (history.of, history.user)}
        sources |= {column.name for column in self.repeats.ids} if self.repeats else set()

        def is_open(column: Column) -> bool:
            if column.name in sources or column.vectors or column.hash_buckets or column == self.whole:
                return False
            if column not in inputs:
                return column.role in ("id", "ignored")
            if not may_change_roles:  # Format 1 looked for no requests, so its refits must.
                return not is_id(column) or log.schema.format == 1
            return not is_id(column) or column.guessed or column.role == "group"

        found = find_requests(filter(is_open, log.spooled), log.spool, log.rows, log.clock)
        if found is None or (log.clock and found.column == log.clock.column and not log.schema.split.by):
            return None
        keys = keys_of(log.spool.load(found.column))
        if is_id(found.column) and (may_change_roles or found.column not in inputs):
            log.change(Column(name=found.column.name, role="request", reason=found.reason))
        else:
            self.notes.append(f"Rows with the same {found.column.name!r} stay together: {found.reason}.")
        return keys

    def _implied_requests(self) -> Array | None:
        log = self.log
        # A split by fine times keeps requests whole by itself.
        has_fine_times = log.clock and len(np.unique(log.clock.times[:_FIRST_ROWS])) > _MAX_COARSE_TIMES
        if self.whole or (self.is_by_time and has_fine_times):
            return None
        inputs = [column for column in log.schema.features if not column.is_built]
        found = find_implied_requests(inputs, log.spool, log.rows.clicks)
        if found is None:
            return None
        names = ", ".join(map(repr, found.names))
        self.notes.append(f"Rows with the same {names} are taken for one request, since {found.reason}.")
        self._implied_by = f"rows with the same {names}"
        keys = found.keys
        return cross_keys([keys, keys_of(log.clock.times)]) if log.clock and self.is_by_time else keys

    def join_repeats(self, originals: Array) -> None:
        """Put a repeated row in its original's unit. A request goes there only if all its rows repeat."""
        units = self.log.rows.units
        if units is None:
            self.log.with_arrays(units=originals.astype(np.int32))
            return
        homes = np.arange(units.max() + 1, dtype=np.int32)
        homes[units] = units[originals]
        has_new_rows = np.unique(units[units[originals] == units])
        homes[has_new_rows] = has_new_rows
        self.log.with_arrays(units=homes[units])

    def join_values(self, column: Column, values: Values) -> None:
        """Make each value of the column a unit, in place of the requests that it holds."""
        log = self.log
        units = units_of(keys_of(values))
        requests = log.rows.units
        if requests is not None and log.read("request") is not None:
            of_first_row = pd.Series(units).groupby(requests).transform("first").to_numpy()
            is_torn = of_first_row != units
            if is_torn.mean() > 0.05:
                n_torn = len(np.unique(requests[is_torn]))
                raise InputError(
                    f"the rows cannot be split by {column.name!r}: {n_torn:,} requests hold several of its "
                    "values, and a request's rows must stay together"
                )
            units = of_first_row
        log.with_arrays(units=units)
