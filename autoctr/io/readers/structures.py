"""Opens cells that hold objects into a column for each key, whether they are stored so or written as JSON."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from autoctr.io.readers.arrow_types import plain_cells
from autoctr.schema import name_key
from autoctr.values.objects import cells_of
from autoctr.values.text import is_list, matches, to_words

_N_TRIED = 20
_MAY_BE_OBJECT = re.compile(r"""\s*((\[\s*)?\{\s*["'\d][^:]*:|\[\(["'])""")


def holds_objects(cells: pa.Array) -> bool:
    """Whether the cells are structs or maps, lists of them, or text that mostly spells those."""
    if is_list(cells):
        cells = cells.flatten()
    if not pa.types.is_string(cells.type):
        return pa.types.is_struct(cells.type) or pa.types.is_map(cells.type)
    texts = cells.drop_null().unique()[:_N_TRIED].to_pylist()
    return 2 * sum(_is_object(_decoded(text)) for text in texts) >= max(1, len(texts))


def has_fixed_keys(kind: pa.DataType) -> bool:
    """Whether the type alone tells which columns its cells open into."""
    if pa.types.is_struct(kind):
        return all(has_fixed_keys(field.type) or not pa.types.is_nested(field.type) for field in kind)
    return False


def opened(cells: pa.Array) -> dict[str, pa.Array]:
    """Each key's cells. Keys inside keys are joined by dots, and a list of objects gives lists."""
    if not pa.types.is_struct(cells.type):
        return _opened_one_by_one(cells)
    columns = {}
    for key, field in zip(cells.type.names, map(plain_cells, cells.flatten()), strict=True):
        columns[key] = field
        if holds_objects(field):
            columns |= {f"{key}.{inner}": own for inner, own in opened(field).items()}
    return columns


def leaves_of(cells: pa.Array) -> dict[str, pa.Array]:
    """As `opened`, without the keys that hold further objects."""
    return {key: own for key, own in opened(cells).items() if not holds_objects(own)}


def may_lack_key(cells: pa.Array, key: str) -> bool:
    """Whether an absent key is only missing: not so for a struct's field, or where no cell is an object."""
    if pa.types.is_struct(cells.type):
        fields = [f"{name_key(name)}." for name in cells.type.names]
        return cells.null_count == len(cells) or name_key(key).startswith(tuple(fields))
    if pa.types.is_nested(cells.type):
        return True
    words = to_words(cells).drop_null()
    return not len(words) or bool(matches(words, r"^[\[{]").any())


def _opened_one_by_one(cells: pa.Array) -> dict[str, pa.Array]:
    spellings: dict[str, str] = {}
    found: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, cell in enumerate(cells.to_pylist()):
        content = list(map(_decoded, cell)) if isinstance(cell, list) else _decoded(cell)
        for path, leaf in _leaves(content, ()):
            if key := ".".join(path):
                found[spellings.setdefault(name_key(key), key)][row] = leaf
    return {key: cells_of([leaves.get(row) for row in range(len(cells))]) for key, leaves in found.items()}


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, (*path, str(key)))
    elif _is_object(value):
        pairs = list(map(_key_and_value, value))
        if all(pairs):
            yield from _leaves(dict(filter(None, pairs)), path)
            return
        lists: dict[tuple[str, ...], list[Any]] = defaultdict(list)
        for item in value:
            for inner_path, leaf in _leaves(item, path):
                lists[inner_path] += leaf if isinstance(leaf, list) else [leaf]
        yield from lists.items()
    elif value is not None:
        yield path, value


def _key_and_value(item: Any) -> tuple[str, Any] | None:
    """A map's entry, or an object that stands for one. GA4 keeps the value in a field for its type."""
    if isinstance(item, tuple) and len(item) == 2:
        return str(item[0]), item[1]
    fields = {str(key).lower(): value for key, value in item.items()} if isinstance(item, dict) else {}
    key = fields.pop("key", None) or fields.pop("name", None)
    if key is None or fields.keys() - {"value"}:
        return None
    value = fields.get("value")
    if isinstance(value, dict) and (typed := [name for name in value if str(name).lower().endswith("value")]):
        value = next((value[name] for name in typed if value[name] is not None), None)
    return str(key), value


def _is_object(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict | tuple) for item in items)


def _decoded(cell: Any) -> Any:
    """Text in braces or brackets as what it spells, in JSON or as Python prints it."""
    if isinstance(cell, str) and _MAY_BE_OBJECT.match(cell):
        for decode in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return decode(cell.strip())
    return cell
