"""Settles every column's role: by the user's options, a given schema, a known layout, or a guess."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import pyarrow as pa

from autoctr.config import Config
from autoctr.dataset.roles.details import are_delimited, with_details
from autoctr.dataset.roles.guessing import as_history, find_separator, guess_column, linked
from autoctr.dataset.roles.labels import require_suited, with_class_type, with_classes, with_guessed_task
from autoctr.dataset.roles.names import exact_name
from autoctr.dataset.roles.samples import sample_of, sample_size
from autoctr.dataset.roles.shown_advice import refuse_requests
from autoctr.errors import InputError, close_match, suggest
from autoctr.io.inner_columns import find_fields, spread_nested
from autoctr.io.sources.catalog import known_schema
from autoctr.schema import FORMAT, SINGLE_ROLES, Column, Role, Schema, name_key, split_at_commas
from autoctr.tasks.task import Kind
from autoctr.values.cells import is_list, plain
from autoctr.values.labels import label_words, refuse_reversed_counts, to_labels
from autoctr.values.nested import sparse_pair
from autoctr.values.parsing import locating_errors, with_fields, with_notation
from autoctr.values.table import Table

_BY_REQUEST = "by request"

LABEL_NAMES = (("label", "click"), ("clicked", "clk", "is_click"))


class Roles(Config):
    """What the user says about the columns. Each is given by its name, or its number from 1."""

    label: str | None = None
    other_labels: tuple[str, ...] = ()
    task: tuple[Kind, ...] = ()
    """The kinds of the first labels. The others are guessed."""
    positive: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    weight: str | None = None
    group: str | None = None
    request: str | None = None
    position: str | None = None
    impressions: str | None = None
    others: dict[str, Role] = {}  # noqa: RUF012
    """The role of any column."""
    negative_rate: float | None = None
    given: Schema = Schema()

    @property
    def chosen(self) -> list[tuple[str, Role]]:
        """Each column that an option gives a role, but for dropped ones."""
        labels: list[tuple[str, Role]] = [
            (name, "label") for name in (self.label, *self.other_labels) if name
        ]
        single = [(getattr(self, role), role) for role in SINGLE_ROLES if getattr(self, role) is not None]
        return [*labels, *single, *self.others.items()]


def _settled_columns(table: Table, names: Sequence[str], known: Schema, roles: Roles) -> dict[str, Column]:
    """The columns that need no guess. Options overrule a given schema, and that a known layout."""
    settled: dict[str, Column] = {}
    for column in (*known.columns, *roles.given.columns):
        if not column.is_built:
            name = exact_name(column.name, names, "schema column")
            indices = column.indices or (settled[name].indices if name in settled else ())
            settled[name] = column.replace(name=name, indices=indices)
    for name in roles.drop:
        _assign(settled, exact_name(name, names, "column to drop"), "ignored")
    chosen = _chosen_roles(names, roles)
    if "label" not in chosen.values():
        given = [exact_name(label.name, names) for label in roles.given.labels]
        given = [name for name in given if settled[name].role == "label"]
        for label in given or [_find_label(names, settled, chosen, table)]:
            if label in chosen:
                raise InputError(f"{label!r} is the label, so it cannot be the {chosen[label]}")
            chosen[label] = "label"
    for name, role in chosen.items():
        _assign(settled, name, role)
    # The labels come first, in their order. One that no longer is a label is guessed like any other column.
    labels = {name: settled[name] for name, role in chosen.items() if role == "label"}
    return labels | {name: column for name, column in settled.items() if column.role != "label"}


def _chosen_roles(names: Sequence[str], roles: Roles) -> dict[str, Role]:
    chosen: dict[str, Role] = {}
    for wanted, role in roles.chosen:
        name = exact_name(wanted, names, f"{role} column")
        if chosen.get(name, role) != role:
            raise InputError(f"{name!r} is the {chosen[name]}, so it cannot be the {role}")
        rival = next((other for other, taken in chosen.items() if taken == role and other != name), None)
        if rival and role in SINGLE_ROLES:
            raise InputError(f"only one column can be the {role}, not both {rival!r} and {name!r}")
        chosen[name] = role
    return chosen


def _assign(settled: dict[str, Column], name: str, role: Role) -> None:
    """A column that had one of the single roles before gives it up, and is guessed like any other."""
    if role in SINGLE_ROLES:
        for other in [other for other, column in settled.items() if column.role == role and other != name]:
            del settled[other]
    column = settled.get(name) or Column(name=name, role="ignored")
    if name in settled and column.role == role:
        return
    if role != "ignored":
        column = column.replace(of=None, vectors=column.vectors if role in ("category", "group") else None)
    column = column.replace(role=role, reason="", basis=None)
    settled[name] = column if role == "label" else as_requested(column)


def as_requested(column: Column) -> Column:
    """The column, marked as having its role from an option."""
    return column.replace(reason=_BY_REQUEST, basis="option")


def _find_label(
    names: Sequence[str], settled: dict[str, Column], chosen: dict[str, Role], table: Table
) -> str:
    candidates = [name for name, column in settled.items() if column.role == "label"][-1:]
    counts_clicks = "impressions" in chosen.values()
    for usual in (*LABEL_NAMES, ("clicks",) if counts_clicks else ()):
        candidates = candidates or [name for name in names if name_key(name) in usual and name not in settled]
    if len(candidates) > 1:
        candidates = [name for name in candidates if name not in chosen]
    if len(candidates) == 1:
        return candidates[0]
    if not table.has_header:
        raise InputError(f"{table.title} has no header; give the label's column number with --label")
    raise InputError(
        f"name the label column of {table.title} with --label; {suggest('', candidates or names)}"
    )


def infer_schema(table: Table, roles: Roles) -> Schema:
    roles = roles.replace(drop=tuple(split_at_commas(roles.drop, table.names)))
    table = spread_nested(table, roles.given, [*roles.drop, *(name for name, _ in roles.chosen)])
    sample = sample_of(table)
    if len(table.names) == 1:
        raise InputError(
            f"{table.title} has only one column, {table.names[0][:40]!r}; in text, cells are parted by "
            "commas, semicolons, tabs, bars or `::`"
        )
    pair = sparse_pair(table.names)
    if pair and all(is_list(sample[name]) for name in pair):
        fields = [column for column in roles.given.columns if column.indices]
        known = Schema(columns=fields or find_fields(sample, table.title))
        table = with_fields(table, known)
        sample = sample_of(table)
    else:
        known = known_schema(table) or Schema()
    takes_known_names = known.columns and not table.has_header
    names = [column.name for column in known.columns] if takes_known_names else table.names
    cells = dict(zip(names, map(plain, sample.columns), strict=True))

    built = [column for column in roles.given.columns if column.is_built]
    _refuse_taken_names(built, names)
    says_of_label = roles.task or roles.positive or roles.impressions or roles.given.labels
    if not (table.requests or known.columns or says_of_label or "label" in table.declared_roles.values()):
        _refuse_requests(sample, roles)
    settled = _settled_columns(table, names, known, roles)
    labels = _labels(settled, cells, roles, table)
    settled |= {label.name: label for label in labels}
    columns = _with_histories(_all_columns(table, settled, cells), built, cells)
    columns = [_with_time_details(column, columns, cells, table) for column in columns]

    rate = roles.given.negative_rate if roles.negative_rate is None else roles.negative_rate
    settings = {"columns": columns, "encoding": table.parse_options.encoding, "negative_rate": rate}
    schema = Schema.from_user(settings, "bad option").replace(
        format=FORMAT,
        label_order=tuple(label.name for label in labels) if len(labels) > 1 else (),
        split=roles.given.split,
        feedback_delay=roles.given.feedback_delay,
        derived=roles.given.derived,
    )
    require_suited(schema)
    return schema


def _refuse_requests(sample: pa.RecordBatch, roles: Roles) -> None:
    names = sample.column_names
    wanted = [name for name, role in roles.chosen if role == "label"]
    wanted += [name for usual in LABEL_NAMES for name in names if name_key(name) in usual]
    refuse_requests(sample, exact_name(wanted[0], names, "label column") if wanted else None)


def _refuse_taken_names(built: Sequence[Column], names: Sequence[str]) -> None:
    keys = set(map(name_key, names))
    for history in built:
        if name_key(history.name) in keys:
            raise InputError(
                f"the data has a column {history.name!r}; give the history to build another name"
            )


def _all_columns(table: Table, settled: Mapping[str, Column], cells: Mapping[str, pa.Array]) -> list[Column]:
    taken = {column.role for column in settled.values()} & {"label", *SINGLE_ROLES}
    declared = {name: role for name, role in table.declared_roles.items() if role not in taken}
    columns = []
    for name, column_cells in cells.items():
        with locating_errors(table, name, columns=cells):
            if name in settled:
                columns.append(
                    with_details(_with_separator(settled[name], column_cells), column_cells, table)
                )
            else:
                columns.append(guess_column(name, column_cells, table, declared.get(name)))
    return columns


def _with_separator(column: Column, cells: pa.Array) -> Column:
    """A schema file's text lists are joined by `|` unless it says otherwise; an option cannot say."""
    if not column.holds_lists or "separator" in column.model_fields_set:
        return column
    if column.basis == "option" or are_delimited(cells):
        return column.replace(separator=find_separator(cells))
    return column


def _with_histories(
    columns: Sequence[Column], built: Sequence[Column], cells: Mapping[str, pa.Array]
) -> list[Column]:
    def may_be_history(column: Column) -> bool:
        return column.guessed if column.role == "list" else column.role == "history" and not column.of

    found = [as_history(column, columns, cells) if may_be_history(column) else column for column in columns]
    return [linked(column, found) if column.role == "history" else column for column in (*found, *built)]


def _with_time_details(
    column: Column, columns: Sequence[Column], cells: Mapping[str, pa.Array], table: Table
) -> Column:
    """A column that orders a history is read as a time, even if the model does not see it."""
    if column.role not in ("id", "ignored") or all(other.time != column.name for other in columns):
        return column
    with locating_errors(table, column.name):
        return with_details(column.replace(role="time"), cells[column.name], table).replace(role=column.role)


def _labels(
    settled: Mapping[str, Column], cells: Mapping[str, pa.Array], roles: Roles, table: Table
) -> list[Column]:
    """The labels in their order, each with its task. `--positive` is the first one's."""
    labels = [column for column in settled.values() if column.role == "label"]
    if len(roles.task) > len(labels):
        raise InputError(f"--task is given {len(roles.task)} times, for {len(labels)} label(s)")
    in_schema = {name_key(label.name) for label in roles.given.labels}
    counts_clicks = any(column.role == "impressions" for column in settled.values())
    checked: list[Column] = []
    for label, task in zip_longest(labels, roles.task):
        positive = () if checked else roles.positive
        is_given = name_key(label.name) in in_schema
        if task and task != "binary" and (positive or label.positive):
            raise InputError(f"--positive makes {label.name!r} binary, so leave out --task {task}")
        if task:
            reason = "" if task == "binary" else f"{task}, {_BY_REQUEST}"
            label = label.replace(task=task, reason=reason, basis=None)
        elif not (is_given or positive or counts_clicks):
            label = with_guessed_task(label, cells)
        if len(labels) > 1:  # Whether it is a step of a funnel is then still to be found.
            label = label.replace(may_be_missing=True, guessed=not is_given)
        if label.task == "class" and not label.classes:
            label = with_classes(label, table, list(cells).index(label.name))
        if label.task == "class":
            label = with_class_type(label, cells[label.name], table)
        with locating_errors(table, label.name, columns=cells):
            label = with_details(label, cells[label.name], table)
            checked.append(_checked_label(label, cells, positive, table, counts_clicks))
    return checked


def _checked_label(
    label: Column, cells: Mapping[str, pa.Array], positive: tuple[str, ...], table: Table, counts_clicks: bool
) -> Column:
    if counts_clicks:
        if positive or label.positive:
            raise InputError("with --impressions the label counts clicks, so leave out --positive")
        return label
    if positive:
        # Unlike a schema file's, these values are checked against all rows.
        label = label.replace(positive=positive, guessed=True)
        refuse_reversed_counts(label, cells)
    to_labels(cells[label.name], with_notation(table, label, cells[label.name]))
    seen = label_words(cells[label.name]).unique().to_pylist()
    has_all_rows = len(cells[label.name]) < sample_size(table)
    for word in label_words(pa.array(label.positive, pa.string())).to_pylist():
        # In a larger table, a rare value may come after the sample.
        if word not in seen and (has_all_rows or close_match(word, seen) is not None):
            raise InputError(f"the positive value {word!r} is not in {label.name!r}; {suggest(word, seen)}")
    return label
