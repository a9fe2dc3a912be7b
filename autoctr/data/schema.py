"""What each column of a click log means: the one contract between files and models."""

from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from autoctr.config import Config, read_yaml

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

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.from_user(read_yaml(path, "schema"), f"schema {path}")


def name_key(name: str) -> str:
    """Column names match whatever their letter case and the spaces around them."""
    return name.strip().casefold()
