"""Settles every column's role: by the user's options, a given schema, a known layout, or a guess."""

from collections.abc import Sequence

import pyarrow as pa

from autoctr.config import Config
from autoctr.data.inference.guessing import guess_column
from autoctr.data.inference.histories import as_history
from autoctr.data.readers.parsing import locating_errors, with_fields
from autoctr.data.readers.sparse import find_fields, sparse_pair
from autoctr.data.readers.table import Table
from autoctr.data.schema import FORMAT, Column, Role, Schema, find_column, name_key
from autoctr.data.sources.catalog import known_schema
from autoctr.data.values.cells import is_list, label_words, to_labels
from autoctr.errors import InputError, suggest

SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 5_000_000
_LABEL_NAMES = (("label", "click"), ("clicked", "clk", "is_click"))


class Roles(Config):
    """What the user says about the columns."""

    label: str | None = None
    positive: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    weight: str | None = None
    group: str | None = None
    request: str | None = None
    position: str | None = None
    impressions: str | None = None
    others: dict[str, Role] = {}  # noqa: RUF012
    """The role of any column, by its name or number."""
    negative_rate: float | None = None
    given: Schema = Schema()


def sample_of(table: Table) -> pa.RecordBatch:
    return table.head(_sample_size(table))


def _sample_size(table: Table) -> int:
    return min(SAMPLE_ROWS, max(2000, _SAMPLE_CELLS // len(table.names)))


def infer_schema(table: Table, roles: Roles) -> Schema:
    declared, sample = table.declared_roles, sample_of(table)
    pair = sparse_pair(table.names)
    if pair and all(is_list(sample[name]) for name in pair):
        known = Schema(
            columns=[c for c in roles.given.columns if c.indices] or find_fields(sample, table.title)
        )
        table = with_fields(table, known)
        sample = sample_of(table)
    else:
        known = known_schema(table) or Schema()
    names = (
        [column.name for column in known.columns] if known.columns and not table.has_header else table.names
    )

    settled: dict[str, Column] = {}
    keys = set(map(name_key, names))
    built = [column for column in roles.given.columns if column.is_built]
    if taken := [column.name for column in built if name_key(column.name) in keys]:
        raise InputError(f"the data has a column {taken[0]!r}; give the history to build another name")
    for column in (*known.columns, *(column for column in roles.given.columns if not column.is_built)):
        name = names[find_column(column.name, names, "schema column")]
        indices = column.indices or (settled[name].indices if name in settled else ())
        settled[name] = table.with_parse_options(column.replace(name=name, indices=indices))
    for name in roles.drop:
        _assign(settled, names[find_column(name, names, "column to drop")], "ignored")
    label = _label_name(roles.label, names, settled, table)
    chosen: dict[Role, str | None] = {
        "weight": roles.weight,
        "group": roles.group,
        "request": roles.request,
        "position": roles.position,
        "impressions": roles.impressions,
    }
    for role, wanted in chosen.items():
        if wanted is not None:
            if (name := names[find_column(wanted, names, f"{role} column")]) == label:
                raise InputError(f"{name!r} is the label, so it cannot be the {role}")
            _assign(settled, name, role)
    _assign(settled, label, "label")

    counts_clicks = any(column.role == "impressions" for column in settled.values())
    columns = []
    for name, cells in zip(names, sample.columns, strict=True):
        with locating_errors(table, name):
            if name not in settled:
                columns.append(guess_column(name, cells, table, declared.get(name)).replace(guessed=True))
            elif name == label and not counts_clicks:
                columns.append(_checked_label(settled[name], cells, roles.positive, table))
            else:
                columns.append(settled[name])
    cells_by_name = dict(zip(names, sample.columns, strict=True))
    columns = [
        as_history(column, columns, cells_by_name)
        if column.role == "list" and column.name not in settled
        else column
        for column in columns
    ]
    columns = [
        _linked(column, columns) if column.role == "history" else column for column in (*columns, *built)
    ]
    rate = roles.given.negative_rate if roles.negative_rate is None else roles.negative_rate
    settings = {"columns": columns, "encoding": table.parse_options.encoding, "negative_rate": rate}
    return Schema.from_user(settings, "bad option").replace(format=FORMAT, split=roles.given.split)


def _linked(history: Column, columns: Sequence[Column]) -> Column:
    """The history with its columns' exact names, and its values folded as theirs are."""
    names = [column.name for column in columns]
    linked = {
        key: columns[find_column(name, names, f"the history {history.name!r} has `{key}`, and its column")]
        for key in ("of", "user", "time")
        if (name := getattr(history, key))
    }
    suitable = {"of": ("category", "group"), "user": ("category", "group", "id", "ignored")}
    for key, column in linked.items():
        if column.role not in suitable.get(key, ("time", "number", "id", "ignored")):
            wanted = "a time" if key == "time" else "a category"
            raise InputError(
                f"the history {history.name!r} needs {wanted} as its `{key}`, but {column.name!r} has the "
                f"role {column.role}; set its role in the schema"
            )
    return history.replace(
        hash_buckets=linked["of"].hash_buckets, **{key: column.name for key, column in linked.items()}
    )


def _assign(settled: dict[str, Column], name: str, role: Role) -> None:
    """A column that had one of the single roles before gives it up, and is guessed like any other."""
    if role != "ignored":
        for other in [other for other, column in settled.items() if column.role == role and other != name]:
            del settled[other]
    if name not in settled or settled[name].role != role:
        reason = "" if role == "label" else "by request"
        settled[name] = settled.get(name, Column(name=name, role=role)).replace(role=role, reason=reason)


def _label_name(label: str | None, names: Sequence[str], settled: dict[str, Column], table: Table) -> str:
    if label is not None:
        return names[find_column(label, names, "label column")]
    candidates = [name for name, column in settled.items() if column.role == "label"][-1:]
    for usual in _LABEL_NAMES:
        candidates = candidates or [name for name in names if name_key(name) in usual and name not in settled]
    if len(candidates) == 1:
        return candidates[0]
    if not table.has_header:
        raise InputError(f"{table.title} has no header; give the label's column number with --label")
    raise InputError(
        f"name the label column of {table.title} with --label; {suggest('', candidates or names)}"
    )


def _checked_label(column: Column, cells: pa.Array, positive: tuple[str, ...], table: Table) -> Column:
    column = column.replace(positive=positive or column.positive)
    to_labels(cells, column)
    if column.positive:
        seen = label_words(cells).unique().to_pylist()
        for word in label_words(pa.array(column.positive)).to_pylist():
            # In a larger table, a rare value may come after the sample.
            if word not in seen and (len(cells) < _sample_size(table) or suggest(word, seen).endswith("?")):
                raise InputError(
                    f"the positive value {word!r} is not in {column.name!r}; {suggest(word, seen)}"
                )
    return column
