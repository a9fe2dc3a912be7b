"""What each column of a click log means: the one contract between files and models."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import yaml
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from autoctr.config import Config, describe_duration, parse_duration, read_yaml
from autoctr.errors import InputError, suggest
from autoctr.rows import MAX_LIST_LENGTH
from autoctr.tasks.binary import BINARY
from autoctr.tasks.outputs import Outputs
from autoctr.tasks.task import MAX_CLASSES, Kind, Task

FORMAT = 4
BUILT_LENGTH = 64
"""How many events a history that is built from the log keeps, unless its column says otherwise."""
NO_DELAY = "0s"

Role = Literal[
    "label",
    "category",
    "number",
    "time",
    "list",
    "history",
    "text",
    "weight",
    "impressions",
    "position",
    "request",
    "group",
    "id",
    "ignored",
]
"""A `group` is a category within which ranking is also scored, and a `text` one whose words are read too.

An `id` only tells rows apart.
"""
SINGLE_ROLES: tuple[Role, ...] = ("weight", "impressions", "position", "request", "group")
"""A table has at most one column with each of these roles."""
INPUT_ROLES: tuple[Role, ...] = ("category", "number", "time", "list", "history", "text", "group")
NUMBER_ROLES: tuple[Role, ...] = ("number", "weight", "impressions")
_ALSO_READ_AS: dict[Role, Role] = {"group": "category", "text": "category", "time": "number"}

Basis = Literal["option", "long_tail", "scattered", "label_values", "screening"]
_BASIS_OF_REASON: dict[str, Basis] = {
    "by request": "option",
    "whole numbers with a long tail": "long_tail",
    "whole numbers that seldom repeat": "scattered",
    "an amount": "label_values",
    "a class": "label_values",
    "screened out": "screening",
}
"""Schema files and earlier formats hold only the reason. These are its words up to any colon."""


class ParseOptions(Config):
    """The user's options for reading text: its encoding, the order of its dates and its decimal mark."""

    encoding: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding, such as cp1252 or utf-16") from None
        return encoding


PLAIN = ParseOptions()


class Column(Config):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    role: Role
    reason: str = ""
    """Why the role was chosen. It changes nothing."""
    basis: Basis | None = None
    """What the role or the task rests on, where a later step depends on that."""
    guessed: bool = False
    """Whether later rows are still to be checked against the role, or against a label's `positive`."""
    positive: tuple[str, ...] = ()
    """The label's positive values, where they are not 1, true or yes. All others are then negative."""
    task: Kind = "binary"
    classes: tuple[str, ...] = Field((), max_length=MAX_CLASSES)
    """A class's values, the commonest first; by default the data's."""
    after: str | None = None
    """For a step of a funnel: the label without which this one never occurs."""
    unit: PositiveFloat | None = None
    """An amount's mean on the rows that its first model trained on."""
    may_be_missing: bool = False
    """Set on each of several labels."""
    hash_buckets: PositiveInt | None = None
    """Folds a category's or a list's values into this many, which bounds its vocabulary."""
    value_type: Literal["number", "flag", "time", "duration"] | None = None
    """What a category or a list holds, if not text. All spellings of a value then match."""
    exact: bool = False
    """Whether letter case and leading zeros tell values apart."""
    duration_unit: Literal["s", "ms", "us", "ns"] | None = None
    """Marks a duration, and gives the unit of plain numbers."""
    has_text: bool = False
    """Whether text among numbers or times counts as missing."""
    separator: str = Field("|", min_length=1)
    """What stands between the values of a list."""
    max_length: int | None = Field(None, ge=1, le=MAX_LIST_LENGTH)
    """A longer list or history keeps its last values."""
    of: str | None = None
    """The category whose values a history holds."""
    user: str | None = None
    """Builds a history from the earlier rows of each value of this column."""
    time: str | None = None
    """The column that orders the rows of a built history."""
    events: Literal["clicks", "all"] = "clicks"
    """Which earlier rows a built history holds."""
    vectors: str | None = None
    """A file with a pretrained vector for each value of a category."""
    time_format: str | None = None
    """A `strptime` format, such as `%y%m%d%H`. `%s` is Unix time."""
    day_first: bool | None = None
    """Settles dates such as 01/02/2024."""
    decimal: Literal[".", ","] | None = None
    """Settles numbers such as 1,234."""
    thousands: Literal["."] | None = None
    """Settles numbers such as 1.234."""
    indices: tuple[tuple[int, int], ...] = ()
    """For sparse rows: the first and last index of each of the field's ranges."""

    @field_validator("positive", "classes", mode="before")
    @classmethod
    def _as_text(cls, values: Any) -> Any:
        """YAML reads `yes` and `5` as a boolean and a number."""
        return [str(value) for value in (values if isinstance(values, list | tuple) else [values])]

    @field_validator("role", mode="before")
    @classmethod
    def _is_known(cls, role: Any) -> str:
        word = str(role).strip().lower()
        if word not in get_args(Role):
            raise ValueError(f"unknown role {role!r}; {suggest(word, get_args(Role))}")
        return word

    @model_validator(mode="after")
    def _keys_suit_the_role(self) -> Self:
        if self.role == "history" and (self.of is None or (self.user is None) != (self.time is None)):
            raise ValueError("a history needs `of`, and to be built from earlier rows both `user` and `time`")
        if self.role not in ("history", "ignored") and (self.of or self.user or self.time):
            raise ValueError("`of`, `user` and `time` are for the role `history`")
        if self.vectors and (self.role not in ("category", "group", "text", "ignored") or self.hash_buckets):
            raise ValueError("`vectors` are for a category with no `hash_buckets`")
        if self.task != "binary" and (self.positive or self.after):
            raise ValueError("`positive` and `after` are for a binary label")
        return self

    @property
    def predicted_as(self) -> Task:
        """What is predicted when this column is a label."""
        # Most models are loaded without these two.
        if self.task == "class":
            from autoctr.tasks.classes import Classes

            return Classes(self.classes, self.value_type)
        if self.task == "amount":
            from autoctr.tasks.amount import Amount

            return Amount(self.unit or 1)
        return BINARY

    @property
    def holds_numbers(self) -> bool:
        return self.role in NUMBER_ROLES or (self.role == "label" and self.task == "amount")

    def can_be_read_as(self, role: Role) -> bool:
        return role in (self.role, _ALSO_READ_AS.get(self.role))

    @property
    def is_built(self) -> bool:
        return self.user is not None

    @property
    def holds_lists(self) -> bool:
        return self.role in ("list", "history")


class Split(Config):
    """How validation and test rows are cut from the rest. By default, the data decides."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    by: str | None = None
    """A time, whose newest rows are held out; another column, whose values stay whole; or `random`."""
    at: tuple[str, ...] = Field((), max_length=2)
    """The times at which the validation rows and the test rows begin."""
    gap: str | None = None
    """A duration. Rows this long before each cut are left out, since their labels would be late."""

    @field_validator("at", mode="before")
    @classmethod
    def _as_text(cls, times: Any) -> Any:
        """YAML reads `2024-03-01` as a date."""
        return [str(time).strip() for time in (times if isinstance(times, list | tuple) else [times])]


class Join(Config):
    """A side table, with one row for each value of a column, or of several together."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    file: str
    """A path from the schema file."""
    column: str | tuple[str, ...] | None = None
    """The data's column, or a list; by default those that both tables have."""
    key: str | tuple[str, ...] | None = None
    """The side table's, if their names differ."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,) if isinstance(self.column, str) else self.column or ()

    @property
    def side_columns(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else self.key or self.columns

    def on(self, columns: Sequence[str], keys: Sequence[str]) -> Self:
        if len(columns) == 1:
            return self.replace(column=columns[0], key=keys[0])
        return self.replace(column=tuple(columns), key=tuple(keys))

    @property
    def title(self) -> str:
        return "the side frame" if self.is_frame else Path(self.file).name

    @property
    def is_frame(self) -> bool:
        return Path(self.file).match("frame-*.parquet")


class ManyJoin(Join):
    """A table with many rows a key. With a time they are events, and without one each key's set."""

    delay: str | None = None
    """An event is known this long after its time."""

    @field_validator("delay", mode="before")
    @classmethod
    def _is_duration(cls, delay: Any) -> str | None:
        if delay is None:
            return None
        is_none = not str(delay).rstrip("smhd").strip("0. ")
        return NO_DELAY if is_none else describe_duration(parse_duration(delay, "a table's delay"))

    @property
    def seconds_late(self) -> float:
        return parse_duration(self.delay, "a table's delay") if self.delay and self.delay != NO_DELAY else 0


class Retrieval(Config):
    """The columns of a log of events, from which each user's next items are found."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    user: str
    """The column that says whose event a row is."""
    item: str
    """The column that says what the user chose."""
    order: str | None = None
    """A time or a number. Without it, the events are in the order of the rows."""
    keep_seen: bool = False
    """Whether an item that a user has had may be recommended again."""


class Derived(Config):
    """A feature that is computed from input columns, in training and in prediction alike."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    """No column may have it."""
    kind: str
    """The kind of a subclass of `Feature`."""
    of: tuple[str, ...] = Field(min_length=1)
    """The columns that it reads, in order."""
    plugin: str | None = None
    """The module that defines it."""


class Schema(Config):
    format: int = FORMAT
    """The format whose rules read the cells. A model keeps those that it was trained with."""
    columns: tuple[Column, ...] = ()
    """A column that is not listed has its role guessed."""
    derived: tuple[Derived, ...] = ()
    """Features that are computed from the columns."""
    label_order: tuple[str, ...] = ()
    """The first chooses the winner. By default, the columns' order."""
    retrieval: Retrieval | None = None
    split: Split = Split()
    joins: tuple[Join, ...] = ()
    """The side tables."""
    joins_many: tuple[ManyJoin, ...] = ()
    """The tables of events or sets."""
    shown: str | None = None
    """The column that lists a request's items, where a row of the files is a request."""
    shown_with: tuple[str, ...] = ()
    """The columns that list a value for each shown item. By default they are found."""
    whole_requests: bool = False
    """Whether the model will score whole requests, so that a row may be set beside the others of its own."""
    text_encoder: str | None = None
    """The name or the folder of a pretrained sentence encoder for the columns of text."""
    encoding: str | None = None
    """The encoding of text files, if it is not UTF-8."""
    negative_rate: float = Field(1.0, gt=0, le=1)
    """The share of non-clicks that the log kept. Probabilities are corrected for it."""
    trust_rate: bool = False
    """Whether a step in the label's rate is real, and not the work of late labels or of sampling."""
    feedback_delay: str | None = None
    """A duration. Outcomes reach the model this long after their event."""

    @field_validator("columns", mode="before")
    @classmethod
    def _with_bases(cls, columns: Any) -> Any:
        def with_basis(column: Any) -> Any:
            if not isinstance(column, dict):
                return column
            return {"basis": _BASIS_OF_REASON.get(str(column.get("reason")).partition(":")[0])} | column

        return list(map(with_basis, columns)) if isinstance(columns, list | tuple) else columns

    @field_validator("feedback_delay", mode="before")
    @classmethod
    def _is_duration(cls, delay: Any) -> str | None:
        if delay is None:
            return None
        return describe_duration(parse_duration(delay, "the feedback delay"))

    @model_validator(mode="after")
    def _has_single_roles_once(self) -> Self:
        for role in SINGLE_ROLES:
            if sum(column.role == role for column in self.columns) > 1:
                raise ValueError(f"only one column can have the role `{role}`")
        return self

    def with_role(self, role: Role) -> list[Column]:
        return [column for column in self.columns if column.role == role]

    def single(self, role: Role) -> Column | None:
        """The column that has one of `SINGLE_ROLES`, if any has."""
        return next(iter(self.with_role(role)), None)

    def named(self, name: str | None) -> Column:
        return next(column for column in self.columns if column.name == name)

    @property
    def label(self) -> Column:
        return self.labels[0]

    @property
    def labels(self) -> list[Column]:
        labels = self.with_role("label")
        if len(labels) < 2:
            return labels
        places = {name_key(name): place for place, name in enumerate(self.label_order)}
        labels.sort(key=lambda label: places.get(name_key(label.name), len(places)))
        return [label.replace(may_be_missing=True) for label in labels]

    @property
    def kind(self) -> str:
        """The task that chooses the winner."""
        return "retrieval" if self.retrieval else self.label.task

    @property
    def outputs(self) -> Outputs:
        labels = self.labels
        names = tuple(label.name for label in labels)
        steps_before = tuple(None if label.after is None else names.index(label.after) for label in labels)
        return Outputs(names, tuple(label.predicted_as for label in labels), steps_before)

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.role in INPUT_ROLES]

    def sources(self, derived: Derived) -> list[Column]:
        """The columns that a derived feature reads."""
        names = [column.name for column in self.columns]
        what = f"the feature {derived.name!r} has `of`, and its column"
        return [self.columns[find_column(name, names, what)] for name in derived.of]

    @property
    def joins_of_rows(self) -> list[Join]:
        """The side tables but for those that join only a table of many rows a key."""
        names = {column.name for column in self.columns}
        return [join for join in self.joins if names.issuperset(join.columns)]

    def is_source(self, column: Column) -> bool:
        return any(source.name == column.name for derived in self.derived for source in self.sources(derived))

    @property
    def plugins(self) -> set[str]:
        """The user's modules that a model of this schema needs."""
        return {derived.plugin for derived in self.derived if derived.plugin}

    def to_yaml(self) -> str:
        """The schema as a file that a user may edit and pass back, which then settles every role."""
        internal: Any = {
            "format": True,
            "columns": {"__all__": {"basis", "guessed", "unit", "may_be_missing"}},
        }
        content = self.model_dump(mode="json", exclude=internal, exclude_defaults=True)
        return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)

    @classmethod
    def read(cls, source: str | PathLike[str] | Mapping[str, Any]) -> Self:
        """Reads a schema file, or the same as a dict. The paths that a file holds are relative to it."""
        if isinstance(source, Mapping):
            schema = cls.from_user(dict(source), "the schema")
        else:
            schema = cls.from_user(read_yaml(Path(source), "schema"), f"schema {source}")
        folder = Path() if isinstance(source, Mapping) else Path(source).parent

        def placed(file: str) -> str:
            return file if "://" in file else str((folder / Path(file).expanduser()).resolve())

        columns = [
            column.replace(vectors=placed(column.vectors)) if column.vectors else column
            for column in schema.columns
        ]
        joins = [join.replace(file=placed(join.file)) for join in schema.joins]
        many = [join.replace(file=placed(join.file)) for join in schema.joins_many]
        if schema.text_encoder and Path(placed(schema.text_encoder)).is_dir():
            schema = schema.replace(text_encoder=placed(schema.text_encoder))
        return schema.replace(columns=tuple(columns), joins=tuple(joins), joins_many=tuple(many))


def with_stored_format(stored: Any) -> Any:
    """Format 1 did not record itself."""
    return {"format": 1} | stored if isinstance(stored, dict) else stored


StoredSchema = Annotated[Schema, BeforeValidator(with_stored_format)]
"""A schema as a part of a stored document."""


@lru_cache(maxsize=20_000)
def name_key(name: str) -> str:
    """Column names match whatever their letter case and spacing: ` Item ID` is `item_id`."""
    return "_".join(name.casefold().split())


def split_at_commas(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """`a,b` stands for two columns, unless one has that very name."""
    keys = set(map(name_key, names))
    parts = (part for text in wanted for part in ([text] if name_key(text) in keys else text.split(",")))
    return [part.strip() for part in parts if part.strip()]


def find_column(wanted: str, names: Sequence[str], what: str = "column") -> int:
    """The position of a column that a user gave by its name, or by its number from 1."""
    keys = [name_key(name) for name in names]
    if name_key(wanted) in keys:
        return keys.index(name_key(wanted))
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise InputError(f"{what} {wanted!r} not found; {suggest(wanted, names)}")
