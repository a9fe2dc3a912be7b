"""Rows to observe or to recommend for, read by the engine. It gives what `values` does, or is `Unsure`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np

from autoctr.engine.cells import Keys, Reader, Rule
from autoctr.engine.columns import MAX_ROWS, columns_of
from autoctr.engine.requests import letters_of, located
from autoctr.errors import InputError, Unsure, likely_hint
from autoctr.features.delivery import Delivery
from autoctr.features.many_table import ManyTable, TableRows
from autoctr.rows import FLOAT32_WHOLE_LIMIT, LIST_LENGTH, MISSING_KEY, Ragged, in_buckets, joint_keys
from autoctr.runtime.carried import CarriedTable
from autoctr.schema import FORMAT, Column, Schema, name_key
from autoctr.tasks.binary import NEGATIVE_WORDS, POSITIVE_WORDS
from autoctr.tasks.task import Array

Cells = dict[str, Sequence[Any]]

SOME_TIME = datetime(2026, 1, 1, tzinfo=UTC)
"""It stands in examples, and tries out a format."""
_HOLDS = {"number": "number", "impressions": "number", "time": "seconds", "list": "keys", "history": "keys"}
_MAX_COUNT = 2**24
_LABEL = re.compile(r"(0|-?[1-9]\d{0,9})(\.\d*[1-9])?|(?!nat$|inf$|infinity$)[^\W\d_][\w -]*")
_ITEM = re.compile(r"[\w.-]+")
_LIST_AS_TEXT = re.compile(r"^\s*[\[{(]|\w\|\w")
_FLAGS = {"true": "1", "false": "0"}
_WORDS = Keys(Rule("key"))


def rule_for(column: Column, schema_format: int) -> Rule:
    """It leaves out what does not bear on the column, so that more columns share a reader."""
    holds = _HOLDS.get(column.role, "key")
    if holds == "seconds":
        return Rule(holds, time_format=column.time_format)
    if holds == "number":
        return Rule(holds, groups_thousands=bool(column.thousands))
    rule = Rule(holds, column.exact or schema_format < 3, column.value_type)
    if holds == "key":
        return rule
    return replace(rule, separator=column.separator, max_length=column.max_length or LIST_LENGTH)


def can_read(column: Column, cells: Sequence[Any] = ()) -> bool:
    """Whether it reads the column's usual cells, and these."""
    if column.role == "label":
        return column.task == "binary" and all(_positive_words(column))
    if column.role == "time" and column.time_format and column.time_format != "%s":
        cells = [SOME_TIME.strftime(column.time_format), *cells]
    try:
        _parsed(cells, column, FORMAT)
    except Unsure:
        return False
    return not (column.indices or column.duration_unit or column.value_type in ("time", "duration"))


class PlainRows(Delivery):
    title = "the request"

    def __init__(self, rows: object, schema: Schema, sides: Sequence[CarriedTable] = ()) -> None:
        self._schema = schema
        self._sides = sides
        cells = cells_of(rows, schema)
        items = shown_items(cells, schema, labelled=True)
        self._cells = {name_key(name): column for name, column in (items or cells).items()}
        self.names = list(items or cells)
        self.made_request = _request_to_make(cells, schema) if items else None
        self.carried = {name for side in sides for name in side.names}

    @cached_property
    def present(self) -> Collection[str]:
        brought = _Joined(self._cells, self._sides).side_of
        names = (column.name for column in self._schema.columns)
        return {name for name in names if name_key(name) in self._cells or name_key(name) in brought}

    def cells(self, name: str) -> Sequence[Any]:
        return self._cells[name_key(name)]

    @classmethod
    def place_of(cls, name: str, row: int) -> str:
        return f"{cls.title}, data row {row}, column {name!r}"

    def read(self, columns: Sequence[Column], *, labelled: bool) -> Iterator[Mapping[str, Array | Ragged]]:
        joined, label = _Joined(self._cells, self._sides), self._schema.label if labelled else None
        parsed = {column.name: joined.values(column, self._schema.format) for column in columns}
        counts = next((column for column in columns if column.role == "impressions"), None)
        if label:
            parsed[label.name] = joined.values(counts.replace(name=label.name) if counts else label)
            if counts and (np.asarray(parsed[label.name]) > np.asarray(parsed[counts.name])).any():
                raise InputError(f"{self.title} has a row with more clicks than impressions")
        yield parsed

    def events(self, table: ManyTable) -> TableRows:
        aliased = {name_key(ours): self.cells(theirs) for ours, theirs in table.aliases.items()}
        for column in table.columns:
            if any(type(cell) is str and _LIST_AS_TEXT.search(cell) for cell in self.cells(column.name)):
                raise Unsure(f"text that may be a list in the column {column.name!r}")
        joined = _Joined(self._cells | aliased, self._sides)
        values = {one.name: np.asarray(joined.values(one)) for one in (*table.columns, *table.joined)}
        return TableRows.checked(table, values, self.title)


class _Joined:
    """Cells, with the side tables whose keys they have or an earlier table brings."""

    def __init__(self, cells: Cells, sides: Sequence[CarriedTable]) -> None:
        self._cells = cells
        self.side_of: dict[str, CarriedTable] = {}
        for side in sides:
            if all(key in cells or key in self.side_of for key in map(name_key, side.join.columns)):
                self.side_of = dict.fromkeys(map(name_key, side.names), side) | self.side_of

    def values(self, column: Column, schema_format: int = FORMAT) -> Array | Ragged:
        if side := self._side_with(column.name):
            return side.values(column)[self._lines(side)]
        if name_key(column.name) not in self._cells:
            hint = likely_hint(column.name, self._cells)
            raise InputError(f"{PlainRows.title} has no column {column.name!r}{hint}")
        return _parsed(self._cells[name_key(column.name)], column, schema_format)

    def _side_with(self, name: str) -> CarriedTable | None:
        side = self.side_of.get(name_key(name))
        if side and name_key(name) in self._cells:
            raise Unsure(f"the column {name!r}, which the model takes from its side table")
        return side

    def _lines(self, side: CarriedTable) -> Array:
        parts = []
        for name in side.join.columns:
            if earlier := self._side_with(name):
                parts.append(earlier.join_keys(name, exact=side.exact)[self._lines(earlier)])
            else:
                reader = Rule("key", side.exact, is_join_key=True).reader()
                parts.append(_array(reader, name, self._cells[name_key(name)]).view(np.uint64))
        return side.lines_of(joint_keys(parts))


def cells_of(rows: object, schema: Schema) -> Cells:
    """A misspelt or nested column would pass for one of missing values."""
    columns = columns_of(rows)
    if not all(type(name) is str for name in columns.names) or columns.narrow:
        raise Unsure("a column of float32, or one without a name")
    if len(set(map(name_key, columns.names))) < len(columns.names):
        raise Unsure("two columns of one name")
    known = {name_key(column.name) for column in schema.columns}
    read = (column.name for column in schema.columns if column.role != "ignored")
    meant = {letters_of(name): name for name in read}
    for name in columns.names:
        if any(key.startswith(f"{name_key(name)}.") for key in known):
            raise Unsure(f"values within the column {name!r}")
        if name_key(name) not in known and letters_of(name) in meant:
            hint = f"did you mean {meant[letters_of(name)]!r}?"
            raise InputError(f"{PlainRows.title} has the unknown column {name!r}; {hint}")
    return dict(zip(columns.names, columns.cells, strict=True))


def shown_items(cells: Cells, schema: Schema, *, labelled: bool = False) -> Cells | None:
    """A row for each item, or None unless the rows have lists of shown ones."""
    spelled = {name_key(name): name for name in cells}
    if not schema.shown or (shown := spelled.get(name_key(schema.shown))) is None:
        return None
    are_lists = {type(cell) is list for cell in cells[shown]}
    lists = cells[shown] if True in are_lists else [[cell] for cell in cells[shown]]
    flat: list[Any] = [item for one in lists for item in one] if len(are_lists) == 1 else [None]
    separator = schema.named(schema.shown).separator
    has_outcomes = f"{schema.shown}.clicked" in schema.outputs.names
    for item in flat:
        is_one = type(item) is str and _ITEM.fullmatch(item) and separator not in item and _WORDS[item]
        if not (type(item) is int or (is_one and not (has_outcomes and item.endswith(("-0", "-1"))))):
            raise Unsure(f"a cell of {shown!r} that is neither one id nor a list of ids")
    if False in are_lists:
        return None
    if len(flat) > MAX_ROWS:
        raise Unsure(f"over {MAX_ROWS:,} shown items")
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists))).tolist()
    items: Cells = {name: [column[row] for row in rows] for name, column in cells.items()}
    items[shown] = flat
    labels = schema.outputs.names if labelled else ()
    for name in filter(None, (spelled.get(name_key(name)) for name in (*schema.shown_with, *labels))):
        items[name] = _for_items(name, cells[name], lists, is_label=name_key(name) in map(name_key, labels))
    if request := _request_to_make(cells, schema):
        items[request] = [row + 1 for row in rows]
    return items


def _request_to_make(cells: Cells, schema: Schema) -> str | None:
    request = schema.single("request")
    return request.name if request and name_key(request.name) not in map(name_key, cells) else None


def _for_items(name: str, cells: Sequence[Any], shown: Sequence[list[Any]], *, is_label: bool) -> list[Any]:
    """A label has an outcome for each item, or else lists the chosen ones."""
    cells = [[] if cell is None and is_label else cell for cell in cells]
    if all(type(cell) is list for cell in cells):
        pairs, flat = list(zip(cells, shown, strict=True)), [item for cell in cells for item in cell]
        are_parallel = [len(cell) == len(items) for cell, items in pairs if cell or items]
        are_binary = is_label and all(str(item).lower() in POSITIVE_WORDS + NEGATIVE_WORDS for item in flat)
        if all(are_parallel) and (are_binary or not is_label):
            return flat
        if is_label and not (are_binary and any(are_parallel)):
            chosen = [[item in cell for item in items] for cell, items in pairs]
            if all(item in items for cell, items in pairs for item in cell):
                return [int(is_chosen) for some in chosen for is_chosen in some]
    wanted = "the chosen items, nor of " if is_label else ""
    raise Unsure(f"a cell of {name!r} that is no list of {wanted}one value for each shown item")


def _parsed(cells: Sequence[Any], column: Column, schema_format: int) -> Array | Ragged:
    if column.role == "label":
        return _labels(cells, column)
    rule = rule_for(column, schema_format)
    values = _array(rule.reader(), column.name, cells)
    if column.role == "impressions" and (values != np.floor(values).clip(0, _MAX_COUNT)).any():
        raise Unsure(f"a cell of {column.name!r} that is no count")
    if rule.holds == "number":
        values[np.isinf(values)] = np.nan
        is_small = np.abs(values) < FLOAT32_WHOLE_LIMIT
        values[is_small] = values[is_small].astype(np.float32)
    if values.dtype.kind == "f":
        return values
    keys = values.view(np.uint64)
    keys = in_buckets(keys, column.hash_buckets) if column.hash_buckets else keys
    is_held = keys != MISSING_KEY
    return keys if keys.ndim == 1 else Ragged.from_lengths(is_held.sum(axis=1), keys[is_held])


def _array(reader: Reader, name: str, cells: Sequence[Any]) -> Array:
    try:
        return reader.array(cells) if len(cells) else np.zeros(0, reader.dtype)
    except Unsure as doubt:
        raise located(reader, name, cells) or doubt from None


def _labels(cells: Sequence[Any], column: Column) -> Array:
    positive = _positive_words(column)
    labels = np.zeros(len(cells), np.float32)
    for row, cell in enumerate(cells):
        word = _label_word(cell)
        if cell is None and column.may_be_missing:
            labels[row] = np.nan
        elif word and (positive or word in POSITIVE_WORDS + NEGATIVE_WORDS):
            labels[row] = word in (positive or POSITIVE_WORDS)
        else:
            problem = "the label is missing" if cell is None else f"{cell!r} is not a plain label"
            raise InputError(f"{PlainRows.place_of(column.name, row + 1)}: {problem}")
    return labels


def _positive_words(column: Column) -> list[str | None]:
    return [_label_word(word.removesuffix(".0")) for word in column.positive]


def _label_word(cell: Any) -> str | None:
    """None if it is missing, or may have another spelling."""
    word = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip().lower()
    is_plain = _LABEL.fullmatch(word) and (_WORDS[word] or (word == "none" and cell is not None))
    return _FLAGS.get(word, word) if is_plain else None
