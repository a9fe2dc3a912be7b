"""Finds long ids that have lost digits on their way through a float or a spreadsheet."""

import shlex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.tasks.task import Array
from autoctr.values.spellings import utf8_bytes
from autoctr.values.text import CellError, is_list, matches, plain

_WHOLE_LIMITS = {32: 2.0**24, 64: 2.0**53}
"""From here on, a float of this many bits stands for several whole numbers."""
_SIX_DIGITS = r"\d([.,]\d{2,5})[eE]\+(1[1-9]|[2-9]\d)"
"""How spreadsheets and `%g` write a number of twelve digits or more."""
_PAST_FLOAT64 = r"\d[.,]\d+[eE]\+?(1[6-9]|[2-9]\d)|\d{17,}[.,]0+"


def are_rounded(cells: pa.Array) -> Array:
    cells = plain(cells)
    if isinstance(cells, pa.FloatArray | pa.DoubleArray):
        sizes = np.abs(cells.to_numpy(zero_copy_only=False))
        return np.isfinite(sizes) & (sizes >= _WHOLE_LIMITS[cells.type.bit_width])
    if isinstance(cells, pa.StringArray):
        content = utf8_bytes(cells)
        if b"." in content or b"," in content:  # Far quicker than the pattern, and rules out most columns.
            return matches(cells, rf"^\s*-?({_SIX_DIGITS}|{_PAST_FLOAT64})\s*$")
    elif is_list(cells):
        rows = pc.list_parent_indices(cells).to_numpy()[are_rounded(cells.flatten())]
        return np.bincount(rows, minlength=len(cells)) > 0
    return np.zeros(len(cells), bool)


def refuse_rounded_ids(cells: pa.Array, name: str, *, is_key: bool = False) -> None:
    """A column that `is_key` can be neither dropped nor taken as numbers."""
    is_rounded = are_rounded(cells)
    if not np.count_nonzero(is_rounded):
        return
    problem = (
        "this id has lost digits, as long ids do in a spreadsheet, or in pandas beside a gap; keep the "
        f"column as text, as in pd.read_csv(file, dtype={{{name!r}: str}})"
    )
    if not is_key:
        as_number = shlex.quote(f"{name}=number")
        problem += f". Or search with --drop {shlex.quote(name)} or, if it holds no ids, --role {as_number}"
    raise CellError(int(is_rounded.argmax()), problem)
