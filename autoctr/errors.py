"""The errors that users see without a traceback."""

import errno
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


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likely one, or else the choices."""
    by_lower_case = {name.lower(): name for name in known}
    if close := get_close_matches(wrong.lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[close[0]]!r}?"
    names = list(by_lower_case.values())
    if not names:
        return "there are none"
    return "choose from " + ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
