"""The one way from cells to values, which files, frames and served requests all take."""

from collections.abc import Callable

import pyarrow as pa

from autoctr.rows import Ragged
from autoctr.schema import FORMAT, Column
from autoctr.tasks.task import Array
from autoctr.values import format_1
from autoctr.values.categories import to_categories, to_keys
from autoctr.values.counts import to_counts
from autoctr.values.labels import label_words, to_labels
from autoctr.values.lists import LIST_LENGTH, to_lists
from autoctr.values.numbers import to_model_numbers, to_numbers, to_weights
from autoctr.values.rounded_ids import refuse_rounded_ids
from autoctr.values.text import CellError, is_list, plain, to_text, to_words
from autoctr.values.times import to_model_times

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
