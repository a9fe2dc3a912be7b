"""The one way from cells to values, which files, frames and served requests all take."""

from collections.abc import Callable

import pyarrow as pa

from autoctr.data.arrays import Array, Ragged
from autoctr.data.schema import FORMAT, Column
from autoctr.data.values import format_1
from autoctr.data.values.categories import to_categories, to_keys
from autoctr.data.values.counts import to_counts
from autoctr.data.values.labels import label_words, to_labels
from autoctr.data.values.lists import LIST_LENGTH, to_lists
from autoctr.data.values.numbers import to_model_numbers, to_numbers, to_weights
from autoctr.data.values.rounded_ids import refuse_rounded_ids
from autoctr.data.values.text import CellError, is_list, plain, to_text, to_words
from autoctr.data.values.times import to_model_times

__all__ = [
    "LIST_LENGTH",
    "CellError",
    "Values",
    "is_list",
    "label_words",
    "parse_cells",
    "plain",
    "to_keys",
    "to_labels",
    "to_lists",
    "to_numbers",
    "to_text",
    "to_words",
]

Values = Array | Ragged
"""A typed column: keys, numbers, seconds, labels, weights, or lists of keys."""
Parser = Callable[[pa.Array, Column], Values]

_ROLES_OF_IDS = ("category", "group", "request", "list", "history")
_PARSERS: dict[str, Parser] = {
    "category": to_categories,
    "label": to_labels,
    "number": to_model_numbers,
    "time": to_model_times,
    "list": to_lists,
    "history": to_lists,
    "weight": to_weights,
    "impressions": to_counts,
}
_FORMAT_1_PARSERS: dict[str, Parser] = _PARSERS | {
    "category": format_1.read_categories,
    "number": format_1.read_numbers,
    "time": format_1.read_times,
    "list": format_1.read_lists,
    "history": format_1.read_lists,
}


def parse_cells(cells: pa.Array, column: Column, schema_format: int = FORMAT) -> Values:
    """Reads the cells as the column's role says. A role with no parser of its own holds categories."""
    if schema_format < 3:
        column = column.replace(exact=True)
    elif column.role in _ROLES_OF_IDS:
        refuse_rounded_ids(cells, column.name)
    parsers = _FORMAT_1_PARSERS if schema_format == 1 else _PARSERS
    return parsers.get(column.role, parsers["category"])(cells, column)
