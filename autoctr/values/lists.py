"""Reads lists, whether they are stored, joined by a separator, or printed in brackets."""

import ast
import json
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.rows import Ragged
from autoctr.schema import Column
from autoctr.tasks.task import Array
from autoctr.values.categories import to_categories
from autoctr.values.keys import MISSING_KEY
from autoctr.values.text import is_list, matches, plain, spell_each, to_text

LIST_LENGTH = 256

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_INSIDE = rf"""(?:[^\[\]{{}}'"]|{_QUOTED})*"""
PRINTED_LIST = rf"""^\s*(?:\[{_INSIDE}\]|\[[^\[\]]*\]|\{{{_INSIDE}\}}|\((?:['"\d].*,.*)?\))\s*$"""
"""A list as JSON, Python, NumPy, Spark or PostgreSQL prints it."""

_SIMPLE_ITEM = r"""\s*(?:'[^'",\\]*'|"[^'",\\]*"|[^'",\s()]*)\s*"""
_SIMPLE_LIST = rf"^\s*[\[{{]{_SIMPLE_ITEM}(?:,{_SIMPLE_ITEM})*[\]}}]\s*$"
_ITEM = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)|({_QUOTED})(?=[\s,]|$)|([^,\s][^,]*)")
_NUMBERS_WITH_SPACES = re.compile(r"[\d\s.e+-]*")
_BETWEEN_ITEMS = "\x1f"
_AROUND_ITEM = "[]{}'\" \t\r\n"


def to_lists(cells: pa.Array, column: Column) -> Ragged:
    items, rows = list_items(cells, column.separator)
    return last_keys(to_categories(items, column), rows, len(cells), column)


def last_keys(keys: Array, rows: Array, n_rows: int, column: Column) -> Ragged:
    """Each row's keys, without missing ones, and only the last of a long list."""
    is_present = keys != MISSING_KEY
    lengths = np.bincount(rows[is_present], minlength=n_rows)
    lists = Ragged.from_lengths(lengths, keys[is_present])
    limit = column.max_length or LIST_LENGTH
    return lists if lengths.max(initial=0) <= limit else lists.latest(slice(None), limit)


def list_items(cells: pa.Array, separator: str | None) -> tuple[pa.StringArray, Array]:
    """Every value of every list, and the row of each.

    A stored list's values are read as text cells are, since text beside lists arrives as a list of one.
    """
    cells = plain(cells)
    rows = np.arange(len(cells))
    if is_list(cells):
        cells, rows = flattened(cells, rows)
    text = to_text(cells)
    if not pc.ascii_ltrim(text, "[{( \t").equals(text):
        is_printed = matches(text, PRINTED_LIST)
        text = pc.replace_with_mask(text, pa.array(is_printed), _unbracketed(text.filter(is_printed)))
        text, rows = flattened(pc.split_pattern(text, _BETWEEN_ITEMS), rows)
    if separator:
        text, rows = flattened(pc.split_pattern(text, separator), rows)
    return pc.utf8_trim(text, _AROUND_ITEM), rows


def flattened(lists: pa.Array, rows: Array) -> tuple[pa.Array, Array]:
    """The lists' values, each with the row of its list."""
    return lists.flatten(), np.repeat(rows, pc.list_value_length(lists).fill_null(0).to_numpy())


def _unbracketed(text: pa.StringArray) -> pa.StringArray:
    """Most lists need only be cut at their commas, which is far quicker than parsing them."""
    is_simple = matches(text, _SIMPLE_LIST)
    parsed = spell_each(pc.if_else(is_simple, None, text), _parse_printed)
    return pc.coalesce(parsed, pc.replace_substring(text, ",", _BETWEEN_ITEMS))


def _parse_printed(cell: str) -> str:
    inside = cell.strip()[1:-1]
    if _NUMBERS_WITH_SPACES.fullmatch(inside):
        return _BETWEEN_ITEMS.join(inside.split())
    return _BETWEEN_ITEMS.join(_unquoted("".join(groups)) for groups in _ITEM.findall(inside))


def _unquoted(item: str) -> str:
    if "\\" in item and re.fullmatch(_QUOTED, item):
        with suppress(ValueError, SyntaxError):
            value = json.loads(item) if item.startswith('"') else ast.literal_eval(item)
            return value.encode(errors="replace").decode()
    return item
