"""The errors that users see without a traceback."""

import errno
import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Self


class AutoCTRError(Exception):
    """A failure with a known cause, stated in the message. The command exits with status 1."""


class InputError(AutoCTRError, ValueError):
    """The data, an option or a YAML file is at fault. The command exits with status 2."""


class DamagedFileError(InputError):
    """A file that autoctr wrote can no longer be read."""

    @classmethod
    def missing(cls, place: object) -> Self:
        return cls(f"{place} is missing")

    @classmethod
    def unreadable(cls, place: object) -> Self:
        return cls(f"{place} is damaged: it is cut short, or has changed")


class TrainingError(AutoCTRError):
    """One model could not be trained. It fails its own trial, not the search."""


class StorageError(AutoCTRError):
    """A search could not read or write its files. It stops, and can be resumed."""


class WorkerError(AutoCTRError):
    """A search's workers died. It stops, and can be resumed."""


class Unsure(Exception):
    """The engine cannot tell what the full parser or the encoder would make of some rows."""


class DriftWarning(UserWarning):
    """A column no longer looks as it did in training, so the probabilities may be poor."""


class StaleWarning(UserWarning):
    """A model scores rows that are long after its latest outcome or event."""


def warn(message: str, category: type[Warning]) -> None:
    """The warning points at the line that called autoctr."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("autoctr."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def close_match(wrong: str, known: Iterable[str]) -> str | None:
    """The known name that was likely meant, if any is close."""
    by_lower_case = {name.lower(): name for name in known}
    close = get_close_matches(wrong.lower(), by_lower_case, n=1)
    return by_lower_case[close[0]] if close else None


def likely_hint(wrong: str, known: Iterable[str]) -> str:
    """A clause that adds the likely name to a message, or nothing if none is close."""
    match = close_match(wrong, known)
    return "" if match is None else f"; did you mean {match!r}?"


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likely one, or else the choices."""
    names = list({name.lower(): name for name in known}.values())
    if hint := likely_hint(wrong, names):
        return hint.removeprefix("; ")
    if not names:
        return "there are none"
    return "choose from " + ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
