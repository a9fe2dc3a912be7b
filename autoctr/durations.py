"""Reads durations such as `90s`, `1h30m` or `2 days`."""

import re
from datetime import timedelta

from autoctr.errors import InputError

_UNITS = {
    1: ("s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours", "hs"),
    86_400: ("d", "day", "days", "ds"),
    604_800: ("w", "week", "weeks"),
}
_SECONDS_BY_UNIT = {unit: seconds for seconds, units in _UNITS.items() for unit in units}
_NUMBER = r"\d+(?:\.\d+)?"
_PART = rf"({_NUMBER})([a-z]+)"


def parse_duration(text: str | float | timedelta, what: str) -> float:
    """The seconds in a duration. A bare number counts seconds, and `what` names the option in an error.

    pandas' `Timedelta` would read `90` as nanoseconds and `5ms` as a duration that nobody means here.
    """
    compact = (
        (f"{text.total_seconds():f}" if isinstance(text, timedelta) else str(text)).lower().replace(" ", "")
    )
    if re.fullmatch(_NUMBER, compact):
        compact += "s"
    parts = re.findall(_PART, compact)
    if re.fullmatch(f"(?:{_PART})+", compact) and all(unit in _SECONDS_BY_UNIT for _, unit in parts):
        seconds = sum(float(amount) * _SECONDS_BY_UNIT[unit] for amount, unit in parts)
        if seconds > 0:
            return seconds
    raise InputError(f"{what} {text!r} is not a duration such as 90s, 45m, 1h30m or 2d")


def describe_duration(seconds: float) -> str:
    """The one spelling of a duration, in the largest unit that gives a whole number."""
    unit = max((unit for unit in _UNITS if seconds % unit == 0), default=1)
    return f"{seconds / unit:f}".rstrip("0").rstrip(".") + _UNITS[unit][0]


def describe_age(seconds: float) -> str:
    """A rough duration, such as `8 days`, in the largest unit that it holds twice."""
    units = {"days": 86_400, "hours": 3600, "minutes": 60}
    name, unit = next(((name, unit) for name, unit in units.items() if seconds >= 2 * unit), ("seconds", 1))
    return f"{seconds / unit:,.0f} {name}"


def as_clock(seconds: float) -> str:
    minutes, seconds = divmod(round(max(0, seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
