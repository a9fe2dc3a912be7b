"""Recognises a log of requests that is read without `--shown`, and names the options for it."""

import shlex
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.dataset.roles.names import has_word
from autoctr.errors import InputError
from autoctr.values.cells import CellError, is_list, matches, to_text
from autoctr.values.lists import as_ids, lengths_of, parallel_lists, separator_of, share_parallel
from autoctr.values.shown import are_among, are_binary, end_in_outcomes

_N_ROWS = 300
_NEARLY_ALL = 0.9
_MIN_ITEMS = 20
"""A label with fewer values may be a grade, which a list of earlier grades holds by chance."""
_SHOWN_WORDS = "shown inview impressions candidates slate displayed items results"


def refuse_requests(sample: pa.RecordBatch, label: str | None) -> None:
    """Refuse a table whose label, or any column if it has none, tells which of a list's items were chosen."""
    sample = sample.slice(0, _N_ROWS)
    if label and not pa.types.is_nested(sample[label].type) and len(sample[label].unique()) <= 2:
        return
    lists = dict(_lists_in(sample))
    for shown in sorted(lists, key=lambda name: not has_word(name, _SHOWN_WORDS)):
        options = f"--shown {shlex.quote(shown)}"
        if not (label in (None, shown) and end_in_outcomes(lists[shown].flatten())):
            names = [label] if label else [name for name in sample.column_names if name != shown]
            found = _label_for(lists[shown], sample.select([name for name in names if name != shown]))
            if found is None:
                continue
            options += f" --label {shlex.quote(found)}"
        raise InputError(
            f"a row seems to be a request, and {shown!r} to list the items that it showed. "
            f"If not, settle the label with --task. To learn from each item, pass: {options}"
        )


def advice_on_label(sample: pa.RecordBatch, shown: str) -> str:
    sample = sample.slice(0, _N_ROWS)
    found = _label_for(as_ids(sample[shown], separator_of(sample[shown])), sample.drop_columns([shown]))
    return f"; try --label {shlex.quote(found)}" if found else ""


def _lists_in(sample: pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
    for name, cells in zip(sample.column_names, sample.columns, strict=True):
        if is_list(cells) or (pa.types.is_string(cells.type) and matches(cells, r"\S[\s|;,^]+\S").any()):
            with suppress(CellError):
                lists = as_ids(cells, separator_of(cells))
                is_flat = not pa.types.is_nested(lists.type.value_type)
                # The words of a category, such as `Not in universe`, come again and again.
                is_varied = is_flat and 4 * len(to_text(cells).unique()) > len(cells)
                if is_varied and lengths_of(lists).mean() > 1.5 and not are_binary(lists):
                    yield name, lists


def _label_for(shown: pa.Array, others: pa.RecordBatch) -> str | None:
    lengths = lengths_of(shown)
    for name in sorted(others.column_names, key=lambda name: not has_word(name, "click clicked clicks")):
        cells = others[name]
        if pa.types.is_nested((cells.flatten() if is_list(cells) else cells).type):
            continue
        with suppress(CellError):
            outcomes = parallel_lists(cells, lengths)
            if share_parallel(outcomes, lengths) > _NEARLY_ALL and are_binary(outcomes):
                return str(name)
            chosen = as_ids(cells, separator_of(cells))
            items = chosen.flatten()
            is_telling = len(items) and (is_list(cells) or pc.count_distinct(items).as_py() >= _MIN_ITEMS)
            if is_telling and len(items) < lengths.sum() and np.mean(are_among(chosen, shown)) > _NEARLY_ALL:
                return str(name)
    return None
