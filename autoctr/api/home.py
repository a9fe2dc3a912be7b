"""The folder that holds all searches, and looking them up in it."""

import os
import re
from pathlib import Path

from autoctr.errors import InputError, suggest


def home() -> Path:
    return Path(os.environ.get("AUTOCTR_HOME") or "autoctr-runs").expanduser().absolute()


def search_folder(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(
            f"{name!r} cannot name a search: use up to 100 letters, digits, dots, dashes and underscores"
        )
    return home() / "searches" / name


def search_names() -> list[str]:
    return sorted(path.parent.name for path in home().glob("searches/*/search.json"))


def existing_search_folder(name: str) -> Path:
    if name not in search_names():
        raise InputError(f"no search named {name!r} in {home()}; {suggest(name, search_names())}")
    return search_folder(name)
