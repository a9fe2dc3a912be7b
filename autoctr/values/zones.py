"""Times that end in their zone's name, such as `Europe/Madrid` or `PDT`."""

from datetime import timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.tasks.task import Array

_ZONED = r"^(?P<local>.*\d:\d\d.*?)[\s\[(]+(?P<zone>[a-z_]+(?:/[\w+-]+)+|[a-z]{3,4})[\])]?$"
_HOURS_AHEAD = {
    "hst": -10,
    "akst": -9,
    "akdt": -8,
    "pst": -8,
    "pdt": -7,
    "mst": -7,
    "mdt": -6,
    "cdt": -5,
    "est": -5,
    "edt": -4,
    "brt": -3,
    "wet": 0,
    "west": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "sast": 2,
    "msk": 3,
    "wib": 7,
    "hkt": 8,
    "sgt": 8,
    "awst": 8,
    "jst": 9,
    "kst": 9,
    "acst": 9.5,
    "acdt": 10.5,
    "aest": 10,
    "aedt": 11,
    "nzst": 12,
    "nzdt": 13,
}
"""`CST`, `IST` and `BST` are left out, since each is in wide use for several zones."""


def split_zones(words: pa.StringArray) -> tuple[pa.StringArray, pa.StringArray]:
    """Each lower-case cell's local time and its zone's name. Both are null where it names no known zone."""
    local, names = pc.extract_regex(words, _ZONED).flatten()
    is_known = pc.is_in(names, pa.array([*_HOURS_AHEAD, *_full_names()]))
    return pc.if_else(is_known, local, None), pc.if_else(is_known, names, None)


def to_utc(local_seconds: Array, names: pa.StringArray) -> Array:
    """Of an hour that comes twice as the clocks go back, the first is taken."""
    seconds = local_seconds.copy()
    for name in names.drop_null().unique().to_pylist():
        rows = pc.equal(names, name).fill_null(False).to_numpy(zero_copy_only=False) & ~np.isnan(seconds)
        local = pd.DatetimeIndex(np.floor(seconds[rows]).astype("M8[s]"))
        zoned = local.tz_localize(_zone(name), np.ones(len(local), bool), "shift_forward")
        seconds[rows] += (zoned.tz_convert(None) - local).total_seconds().to_numpy()
    return seconds


def _zone(name: str) -> tzinfo:
    if name in _HOURS_AHEAD:
        return timezone(timedelta(hours=_HOURS_AHEAD[name]))
    return ZoneInfo(_full_names()[name])


@cache
def _full_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() if "/" in name}
