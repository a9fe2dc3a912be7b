"""What each column of a click log means: the one contract between files and models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import yaml
from pydantic import model_validator

from autoctr.config import Config, read_yaml
from autoctr.errors import InputError, suggest

Role = Literal["label", "category", "number", "time", "list", "ignored"]


class Column(Config):
    name: str
    role: Role
    reason: str = ""
    """Why the role was chosen. It is shown to the user and changes nothing."""
    separator: str = "|"
    """What stands between the values of a list."""
    time_format: str | None = None
    """A `strptime` format, for times that cannot be recognised, such as `%y%m%d%H`."""
    day_first: bool | None = None
    """Settles dates such as 01/02/2024."""
    decimal: Literal[".", ","] | None = None
    """Settles numbers such as 1,234."""


class Schema(Config):
    columns: tuple[Column, ...]

    @model_validator(mode="after")
    def _has_one_label(self) -> Self:
        if sum(column.role == "label" for column in self.columns) > 1:
            raise ValueError("only one column can have the role `label`")
        return self

    @property
    def label(self) -> Column:
        return next(column for column in self.columns if column.role == "label")

    @property
    def features(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.role not in ("label", "ignored"))

    def to_yaml(self) -> str:
        return yaml.safe_dump(
            self.model_dump(mode="json", exclude_defaults=True), sort_keys=False, allow_unicode=True
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.from_user(read_yaml(path, "schema"), f"schema {path}")


def name_key(name: str) -> str:
    """Column names match whatever their letter case and the spaces around them."""
    return name.strip().casefold()


def find_column(wanted: str, names: Sequence[str], what: str = "column") -> int:
    """The position of a column that a user gave by its name, or by its number from 1."""
    keys = [name_key(name) for name in names]
    if name_key(wanted) in keys:
        return keys.index(name_key(wanted))
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise InputError(f"{what} {wanted!r} not found; {suggest(wanted, names)}")
