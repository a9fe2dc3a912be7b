"""Settles the schema of a log of events, for retrieval."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from autoctr.dataset.roles.details import with_details
from autoctr.dataset.roles.guessing import find_separator, guess_column
from autoctr.dataset.roles.inference import LABEL_NAMES, Roles, as_requested
from autoctr.dataset.roles.names import exact_name
from autoctr.dataset.roles.samples import sample_of
from autoctr.errors import InputError
from autoctr.schema import FORMAT, Column, Retrieval, Schema, name_key, split_at_commas
from autoctr.values.cells import CellError, plain
from autoctr.values.joins import SideTable, quoted
from autoctr.values.keys import needs_exact_keys
from autoctr.values.parsing import locating_errors
from autoctr.values.table import Table

_GUESSING_ROWS = 100_000
_TRAIT_ROLES = ("category", "number", "time", "list", "text", "ignored")


def infer_event_schema(table: Table, sides: Sequence[SideTable], asked: Retrieval, roles: Roles) -> Schema:
    """`table` has the side tables' columns too. Only those are features."""
    _refuse_other_options(roles)
    names = table.names
    cells = dict(zip(names, map(plain, sample_of(table).columns), strict=True))
    given = {exact_name(column.name, names, "schema column"): column for column in roles.given.columns}
    dropped = [exact_name(name, names, "column to drop") for name in split_at_commas(roles.drop, names)]
    given |= _chosen_traits(roles, names, sides)
    given |= {name: as_requested(Column(name=name, role="ignored")) for name in dropped}
    user, item = (exact_name(name, names, f"{what} column") for what, name in list(asked)[:2])
    columns = {name: Column(name=name, role="ignored", reason="not in a side table") for name in names}
    columns |= {name: given[name] for name in dropped}
    for side in sides:
        if side.join.column not in (user, item):
            raise InputError(
                f"retrieval joins on {user!r} or {item!r}, and not on {quoted(side.join.columns)}"
            )
        columns |= {name: _trait(name, side, table, given.get(name)) for name in side.names}

    unused = [
        name for name in names if name not in (user, item, *dropped, *(n for s in sides for n in s.names))
    ]
    label = _label(roles, names, unused)
    with locating_errors(table, asked.order or "", columns=cells):
        order = _order(asked, table, cells, unused)
    special = [
        Column(name=name, role="id", reason=reason, exact=_is_exact(name, cells[name], sides, given))
        for name, reason in ((user, "the user"), (item, "the item"))
    ]
    special += filter(None, [label, order])
    if len({column.name for column in special}) < len(special):
        raise InputError("the user, the item, the order and the label must be different columns")
    columns |= {column.name: column for column in special}
    return Schema(
        format=FORMAT,
        columns=tuple(column.replace(name=name) for name, column in columns.items()),
        retrieval=asked.replace(user=user, item=item, order=order.name if order else None),
        split=roles.given.split,
        derived=roles.given.derived,
        encoding=table.parse_options.encoding,
    )


def _chosen_traits(roles: Roles, names: Sequence[str], sides: Sequence[SideTable]) -> dict[str, Column]:
    chosen = {}
    for wanted, role in roles.others.items():
        name = exact_name(wanted, names, f"{role} column")
        if role not in _TRAIT_ROLES or not any(name in side.names for side in sides):
            raise InputError(
                f"for retrieval, --role makes a side table's column one of {', '.join(_TRAIT_ROLES)}; "
                f"leave out that of {name!r}"
            )
        chosen[name] = as_requested(Column(name=name, role=role))
    return chosen


def _trait(name: str, side: SideTable, table: Table, given: Column | None) -> Column:
    assert side.source is not None
    cells = plain(side.cells[name][:_GUESSING_ROWS])
    with side.locating_errors(name):
        if given is None:
            return guess_column(name, cells, side.source, table.declared_roles.get(name))
        if given.role == "list" and given.basis == "option":
            given = given.replace(separator=find_separator(cells))
        return with_details(given, cells, side.source)


def _is_exact(name: str, cells: pa.Array, sides: Sequence[SideTable], given: Mapping[str, Column]) -> bool:
    is_exact_elsewhere = any(side.exact for side in sides if side.join.column == name)
    return (name in given and given[name].exact) or is_exact_elsewhere or needs_exact_keys(cells)


def _refuse_other_options(roles: Roles) -> None:
    for option in ("weight", "group", "request", "position", "impressions", "negative_rate"):
        if getattr(roles, option):
            raise InputError(f"--{option.replace('_', '-')} does not apply to retrieval")
    if roles.other_labels or roles.given.feedback_delay:
        raise InputError("retrieval takes at most one --label, and no --feedback-delay")


def _label(roles: Roles, names: Sequence[str], unused: Sequence[str]) -> Column | None:
    if roles.label is None and roles.given.labels:
        return roles.given.label.replace(name=exact_name(roles.given.label.name, names))
    usual = (name for name in unused if any(name_key(name) in group for group in LABEL_NAMES))
    name = next(usual, None) if roles.label is None else exact_name(roles.label, names, "label column")
    if name is not None:
        return Column(name=name, role="label", positive=roles.positive, reason="its positive rows are events")
    if roles.positive:
        raise InputError("--positive needs a --label")
    return None


def _order(
    asked: Retrieval, table: Table, cells: dict[str, pa.Array], unused: Sequence[str]
) -> Column | None:
    """The column that was asked for, or else the log's only time."""
    if asked.order is not None:
        name = exact_name(asked.order, table.names, "order column")
        guess = guess_column(name, cells[name], table, None)
        column = (
            guess
            if guess.role == "time"
            else with_details(Column(name=name, role="number"), cells[name], table)
        )
        return column.replace(reason="the order of events", guessed=False)
    times = []
    for name in unused:
        with suppress(CellError):  # A column that nothing reads need not be readable.
            if (guess := guess_column(name, cells[name], table, None)).role == "time":
                times.append(guess.replace(reason="the order of events", guessed=False))
    if len(times) > 1:
        raise InputError(
            f"{times[0].name!r} and {times[1].name!r} are both times; name the events' with --order"
        )
    return next(iter(times), None)
