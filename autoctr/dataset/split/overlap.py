"""Leaves out the rows that would give held-out rows away, where a cut alone cannot keep them apart."""

import numpy as np
import pandas as pd

from autoctr.dataset.facts import PART_TITLES
from autoctr.dataset.log import Log
from autoctr.dataset.remarks import Remarks
from autoctr.dataset.split.clock import ONE_MOMENT
from autoctr.dataset.split.repeats import Repeats
from autoctr.dataset.split.splitting import LEFT_OUT
from autoctr.tasks.task import Array

_MAX_LEFT_OUT = 0.75
_FEW_COPIES = 0.01
"""So small a share of the held-out rows is not worth a change to the user's files."""
_FEW_UNTIMED = 0.01


class Overlap:
    """Collects such rows. The last file stays as it is, and its rows' kin in earlier files go."""

    def __init__(self, log: Log, remarks: Remarks) -> None:
        self._log = log
        self._remarks = remarks
        self._is_kin = np.zeros(len(log.parts), bool)
        self._is_late_copy = np.zeros(len(log.parts), bool)

    def add_torn_units(self, marker: str, what: str, *, is_sure: bool) -> None:
        units = self._log.rows.units
        if units is None or not (is_torn := self._in_later_file(units)).any():
            return
        fact = f"The files cut through {len(np.unique(units[is_torn])):,} {what} ({marker})."
        if is_sure:
            self._is_kin |= is_torn
            self._remarks.notes.append(f"{fact} Their {is_torn.sum():,} rows in earlier files are not used.")
        else:  # Published benchmarks are cut so, and their scores compare only on the rows as given.
            self._remarks.warnings.append(
                f"{fact} Held-out rows then have kin among the training rows, as new traffic will not. "
                "Give one file, and autoctr splits it."
            )

    def add_copies(self, repeats: Repeats) -> None:
        """A copy cannot stay with its event if it is in another file, or bears a later time."""
        log = self._log
        is_kin = self._in_later_file(repeats.originals)
        is_kin &= repeats.are_copies and is_kin.sum() > _FEW_COPIES * np.count_nonzero(log.parts)
        self._is_kin |= is_kin
        if log.clock and log.clock.column in repeats.aside:
            times = np.where(is_kin | (log.parts > 0), np.nan, log.clock.times)
            firsts = pd.Series(times).groupby(repeats.originals).transform("min").to_numpy()
            self._is_late_copy = times > firsts + ONE_MOMENT
        aside = " and ".join(sorted(repr(column.name) for column in repeats.aside))
        fact = f"{repeats.count:,} rows repeat another{f', but for {aside}' if aside else ''}."
        if n_unused := np.count_nonzero(is_kin | self._is_late_copy):
            self._remarks.notes.append(f"{fact} {n_unused:,} are not used, so that none is in two parts.")
        elif not log.parts.any():
            self._remarks.notes.append(f"{fact} Equal rows stay in one part.")

    def leave_out(self) -> None:
        log = self._log
        for part in range(log.parts.max()):
            if np.count_nonzero(self._is_kin[log.parts == part]) > _MAX_LEFT_OUT * log.sizes[part]:
                self._remarks.objections.append(
                    f"Most {PART_TITLES[part]} rows are in a later file too, or share a request with its "
                    "rows, so the scores would be too good.\n"
                    "  Give all rows as one file, and autoctr splits it."
                )
                return
        log.leave_out(self._is_kin | self._is_late_copy)

    def _in_later_file(self, keys: Array) -> Array:
        """Marks the rows whose key, a whole number from 0, a later part has too."""
        parts = self._log.parts
        last_parts = np.zeros(keys.max() + 1, parts.dtype)
        for part in range(1, parts.max() + 1):
            last_parts[keys[parts == part]] = part
        return parts < last_parts[keys]


def place_untimed(log: Log, remarks: Remarks) -> None:
    """Rows with no time train, unless they hold an id which, of the timed rows, only held-out ones have."""
    assert log.clock is not None
    is_untimed = np.isnan(log.clock.times) & (log.parts == 0)
    if not is_untimed.any():
        return
    is_later = np.zeros(len(is_untimed), bool)
    for column in log.schema.with_role("category") if is_untimed.mean() > _FEW_UNTIMED else []:
        keys = log.spool.array(column)
        known = pd.unique(keys[(log.parts == 0) & ~is_untimed])
        new = np.setdiff1d(pd.unique(keys[log.parts > 0]), known, assume_unique=True)
        is_later[is_untimed] |= np.isin(keys[is_untimed], new)
    log.parts[is_later] = LEFT_OUT
    but = f", but for {is_later.sum():,} with an id that first occurs in held-out rows" * bool(is_later.any())
    remarks.notes.append(
        f"{is_untimed.sum():,} rows have no {log.clock.column.name!r}, and are used for training{but}."
    )
