"""What the user says about the columns, and the roles that follow from it."""

from collections.abc import Sequence

from autoctr.config import Config
from autoctr.errors import InputError, suggest
from autoctr.schema import SINGLE_ROLES, Column, Role, Schema, find_column, name_key
from autoctr.tasks.task import Kind
from autoctr.values.table import Table

BY_REQUEST = "by request"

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


def settled_columns(table: Table, names: Sequence[str], known: Schema, roles: Roles) -> dict[str, Column]:
    """The columns that need no guess. Options overrule a given schema, and that a known layout."""
    settled: dict[str, Column] = {}
    for column in (*known.columns, *roles.given.columns):
        if not column.is_built:
            name = names[find_column(column.name, names, "schema column")]
            indices = column.indices or (settled[name].indices if name in settled else ())
            settled[name] = column.replace(name=name, indices=indices)
    for name in roles.drop:
        _assign(settled, names[find_column(name, names, "column to drop")], "ignored")
    chosen = _chosen_roles(names, roles)
    if "label" not in chosen.values():
        given = [names[find_column(label.name, names)] for label in roles.given.labels]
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
        name = names[find_column(wanted, names, f"{role} column")]
        if chosen.get(name, role) != role:
            raise InputError(f"{name!r} is the {chosen[name]}, so it cannot be the {role}")
        rival = next((other for other, own in chosen.items() if own == role and other != name), None)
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
    settled[name] = column.replace(role=role, reason="" if role == "label" else BY_REQUEST)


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
