"""The keys by which rows are joined, and the columns that they are made of."""

import re
import shlex
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr.errors import InputError
from autoctr.io.readers.table import Table
from autoctr.schema import Join, find_column, name_key, split_at_commas
from autoctr.tasks.task import Array
from autoctr.values.categories import to_keys
from autoctr.values.keys import MISSING_KEY, cross_keys
from autoctr.values.spellings import utf8_bytes
from autoctr.values.text import to_text

_SAMPLE_ROWS = 20_000
_MAX_KEY_COLUMNS = 4
_MAX_SHARED_COLUMNS = 8
_MOST_ROWS = 0.5
_HARDLY_ANY_ROW = 0.1
_INDEX = re.compile(r"column1|unnamed:_0(\.\d+)?")


def join_keys(columns: Sequence[pa.Array], *, exact: bool = False) -> Array:
    """One key for each row, which is missing if any of its parts is."""
    parts = [to_keys(cells if exact else _with_plain_times(cells), exact=exact) for cells in columns]
    if len(parts) == 1:
        return parts[0]
    return np.where(np.any(np.equal(parts, MISSING_KEY), axis=0), MISSING_KEY, cross_keys(parts))


def with_key(join: Join, side: pa.RecordBatch, events: Table) -> Join:
    """The join with its columns, as the two tables spell them. Those that it does not name are found."""
    return _as_spelled(join if join.column else _guessed(join, side, events), side, events)


def require_matches(asked: Join, join: Join, side: pa.RecordBatch, events: Table) -> None:
    """A key that we guessed, or a row number, is more likely wrong than a table that knows so few rows."""
    is_on_index = any(map(is_index, join.columns))
    if asked.key or (asked.column and not is_on_index):
        return
    if _matched_share(join, side, [events.head(_SAMPLE_ROWS)]) >= _HARDLY_ANY_ROW:
        return
    share = _matched_share(join, side, events.batches())
    if not 0 < share < _HARDLY_ANY_ROW:  # With no match at all, preparing refuses any key.
        return
    problem = f"only {share:.1%} of the rows have a match in {join.title}, by {quoted(join.columns)}"
    if is_on_index:
        raise InputError(f"{problem}, which only numbers them; try {_other_key(join, side, events)}")
    raise InputError(
        f"{problem}; if that is the key, say so with {as_option(join)}, or else name the right one"
    )


def advice_on_repeats(join: Join, side: pa.RecordBatch, events: Table) -> str:
    """For a key that repeats: the columns that both tables have and that do tell the rows apart, if any."""
    fitting = _fitting(_shared_keys(join, side, events), side, events)
    return f", as with {as_option(fitting[0])}" if fitting else ""


def as_option(join: Join) -> str:
    """What a user passes to ask for this join."""
    pairs = zip(join.columns, join.side_columns, strict=True)
    form = ",".join(on if name_key(on) == name_key(key) else f"{on}={key}" for on, key in pairs)
    return f'join={{"{form}": frame}}' if join.is_frame else f"--join {shlex.quote(f'{join.file}:{form}')}"


def is_index(name: str) -> bool:
    """Whether it names the index that pandas writes, as we read that or as pandas does."""
    return bool(_INDEX.fullmatch(name_key(name)))


def quoted(names: Sequence[str]) -> str:
    return " and ".join(map(repr, names))


def _with_plain_times(cells: pa.Array) -> pa.StringArray:
    """A stored time is written as a text file has it, and a midnight as its date."""
    text = to_text(cells)
    if b":" not in utf8_bytes(text):
        return text
    text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(\.0+)?Z?$", r"\1 \2")
    return pc.replace_substring_regex(text, r" 00:00:00$", "")


def _as_spelled(join: Join, side: pa.RecordBatch, events: Table) -> Join:
    wanted = split_at_commas(join.columns, events.names)
    columns = [events.names[find_column(name, events.names, "column to join on")] for name in wanted]
    names = side.column_names
    wanted = split_at_commas(join.side_columns, names) if join.key else columns
    if len(wanted) != len(columns):
        raise InputError(f"{join.title} is joined on {quoted(columns)}, so its key needs as many columns")
    return join.on(columns, [names[find_column(name, names, f"in {join.title}, the key")] for name in wanted])


def _guessed(join: Join, side: pa.RecordBatch, events: Table) -> Join:
    """The columns that both tables have, if it takes all of them to tell the side table's rows apart."""
    shared = _shared(side, events)
    if len(shared) > 1:
        on_all = join.on(list(shared), list(shared.values()))
        smaller = [key for key in _shared_keys(join, side, events) if key != on_all]
        if not smaller:
            return on_all
        raise InputError(
            f"{join.title} shares the columns {', '.join(map(repr, shared.values()))} with the data; "
            f"name the key, as in {as_option((_fitting(smaller, side, events) or smaller)[0])}"
        )
    if not shared:
        option = _other_key(join, side, events)
        raise InputError(f"{join.title} shares no column with the data; name the key, as in {option}")
    [(column, key)] = shared.items()
    # Each table may call its rows' numbers `id`, while the log's `item_id` points to items.csv.
    pointer = name_key(f"{join.title.partition('.')[0].removesuffix('s')}_id")
    rival = next((name for name in events.names if name_key(name) == pointer), None)
    if rival and name_key(key) == "id":
        raise InputError(
            f"the {key!r} of {join.title} may be the data's {rival!r} or its {column!r}; "
            f"name the key, as in {as_option(join.on([rival], [key]))}"
        )
    return join.on([column], [key])


def _shared(side: pa.RecordBatch, events: Table) -> dict[str, str]:
    """The named columns that both have: the data's spelling of each, with the side table's."""
    spellings = {name_key(name): name for name in events.names if not is_index(name)}
    return {spellings[name_key(name)]: name for name in side.column_names if name_key(name) in spellings}


def _shared_keys(join: Join, side: pa.RecordBatch, events: Table) -> list[Join]:
    """Each smallest set of shared columns that tells the side table's rows apart, the leftmost first."""
    shared = _shared(side, events)
    usable = [name for name, key in shared.items() if not pa.types.is_nested(side[key].type)]
    found: list[tuple[str, ...]] = []
    for size in range(1, _MAX_KEY_COLUMNS + 1):
        for names in combinations(usable[:_MAX_SHARED_COLUMNS], size):
            is_smallest = not any(set(smaller) < set(names) for smaller in found)
            if is_smallest and _is_unique([side[shared[name]] for name in names]):
                found.append(names)
    found.sort(key=lambda names: usable.index(names[0]))
    return [join.on(names, [shared[name] for name in names]) for names in found]


def _fitting(joins: Sequence[Join], side: pa.RecordBatch, events: Table) -> list[Join]:
    """Those that match most of the first rows. One on the log's own row id comes last."""
    head = events.head(_SAMPLE_ROWS)
    fitting = [join for join in joins if _matched_share(join, side, [head]) >= _MOST_ROWS]
    return sorted(fitting, key=lambda join: _is_unique([head[name] for name in join.columns]))


def _other_key(join: Join, side: pa.RecordBatch, events: Table) -> str:
    """The option for the two columns whose values are most nearly the same, whatever their names."""
    head = events.head(_SAMPLE_ROWS)
    values = {name: np.unique(join_keys([head[name]])) for name in _plain_names(head)}
    overlaps = {}
    for key in _plain_names(side):
        if _is_unique([side[key]]):
            keys = join_keys([side[key]])
            for name, distinct in values.items():
                n_shared = np.isin(distinct, keys).sum()
                if n_shared >= _MOST_ROWS * len(distinct):
                    overlaps[name, key] = n_shared / (len(distinct) + len(keys) - n_shared)
    column, key = max(overlaps, key=overlaps.__getitem__, default=("COLUMN", "ITS_COLUMN"))
    return as_option(join.on([column], [key]))


def _matched_share(join: Join, side: pa.RecordBatch, batches: Iterable[pa.RecordBatch]) -> float:
    """Of the rows that have a key."""
    known = np.sort(join_keys([side[name] for name in join.side_columns]))
    n_rows = n_matched = 0
    for batch in batches:
        keys = join_keys([batch[name] for name in join.columns])
        present = keys[keys != MISSING_KEY]
        n_rows += len(present)
        n_matched += int(
            np.count_nonzero(known.take(np.searchsorted(known, present), mode="clip") == present)
        )
    return n_matched / max(1, n_rows)


def _is_unique(columns: Sequence[pa.Array]) -> bool:
    keys = join_keys(columns, exact=True)
    present = keys[keys != MISSING_KEY]
    return len(keys) / 2 < len(present) == len(np.unique(present))


def _plain_names(cells: pa.RecordBatch) -> list[str]:
    columns = (column for column in cells.schema if not pa.types.is_nested(column.type))
    return [column.name for column in columns if not is_index(column.name)]
