"""Reads the JSON of a request, and names what is wrong with it."""

import codecs
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from pydantic_core import from_json

from autoctr.errors import InputError, suggest
from autoctr.server.contract import Record, Rows
from autoctr.server.limits import MAX_CELLS, MAX_ROWS, require_at_most

DEFAULT_K = 10

_KINDS = {dict: "an object", list: "a list", str: "text", int: "a whole number", bool: "true or false"}


def read_object(content: bytes, required: Sequence[str], optional: Sequence[str] = ()) -> Record:
    try:
        body = from_json(content.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise InputError(f"the body is not JSON in UTF-8: {error}") from None
    if not isinstance(body, dict):
        raise InputError(f"the body must be an object with {' and '.join(map(repr, required))}")
    for key in body:
        if key not in (known := [*required, *optional]):
            raise InputError(f"the body has the unknown key {key[:100]!r}; {suggest(key[:100], known)}")
    for key in required:
        if key not in body:
            raise InputError(f"the body has no {key!r}")
    return body


def typed(value: Any, kind: type, what: str) -> Any:
    if type(value) is not kind:
        found = "null" if value is None else _KINDS.get(type(value), "a number with a point")
        raise InputError(f"{what} must be {_KINDS[kind]}, and it is {found}")
    return value


def checked_rows(rows: Any, key: str) -> Rows:
    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        require_at_most(len(rows), MAX_ROWS, "rows")
        require_at_most(len(rows) * len(_names_in(rows)), MAX_CELLS, "cells")
        return rows
    if not (isinstance(rows, dict) and all(isinstance(cells, list) for cells in rows.values())):
        raise InputError(
            f"{key!r} must be a list of objects, one for each row, or an object of lists, one for each column"
        )
    for name, cells in rows.items():
        if len(cells) != count_of(rows):
            raise InputError(
                f"in {key!r}, the column {next(iter(rows))!r} has {count_of(rows):,} values, "
                f"and {name!r} has {len(cells):,}"
            )
    require_at_most(count_of(rows), MAX_ROWS, "rows")
    require_at_most(count_of(rows) * len(rows), MAX_CELLS, "cells")
    return rows


def count_of(rows: Rows) -> int:
    return len(rows if isinstance(rows, list) else next(iter(rows.values()), ()))


def as_records(rows: Rows) -> list[Record]:
    if isinstance(rows, list):
        return rows
    return [dict(zip(rows, cells, strict=True)) for cells in zip(*rows.values(), strict=True)]


def recommending_options(given: Record) -> tuple[int, bool | None]:
    keep_seen = given.get("keep_seen")
    k = typed(given.get("k", DEFAULT_K), int, "'k'")
    return k, None if keep_seen is None else typed(keep_seen, bool, "'keep_seen'")


def _names_in(rows: list[Record]) -> set[str]:
    if dict in map(type, chain.from_iterable(map(dict.values, rows))):
        return {name for row in rows for name in _inner_names(row)}
    return set[str]().union(*rows)


def _inner_names(record: Record, prefix: str = "") -> Iterator[str]:
    for key, value in record.items():
        yield from _inner_names(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]
