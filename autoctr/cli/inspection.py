"""What `inspect` prints."""

import sys
from typing import TYPE_CHECKING

from autoctr.cli.tables import (
    console_on,
    describe_role,
    describe_rows,
    print_features,
    print_line,
    print_remarks,
    print_section,
    print_split,
    table,
)

if TYPE_CHECKING:
    from autoctr.api.inspect import ColumnProfile, Inspection

_MAX_SCREENED_SHOWN = 10


def print_inspection(inspection: "Inspection") -> None:
    from autoctr.dataset.facts import STOPS

    console = console_on(sys.stdout)
    facts = inspection.facts
    console.print(describe_rows(facts), soft_wrap=True)
    screened = [profile.column.name for profile in inspection.columns if profile.column.basis == "screening"]
    hidden = set(screened[_MAX_SCREENED_SHOWN:])
    rows = [
        _cells(profile, facts.column_aucs.get(profile.column.name))
        for profile in inspection.columns
        if profile.column.name not in hidden
    ]
    print_section(console, table(["column", "role", ">distinct", ">missing", "why", ">AUC", "values"], rows))
    if hidden:
        console.print(f"{len(hidden):,} more columns are screened out; -o schema.yaml lists them.")
    if inspection.n_sampled < inspection.n_rows:
        console.print(
            f"Counts and values are those of {inspection.n_sampled:,} rows, drawn from {inspection.n_rows:,}."
        )
    print_split(console, facts)
    print_remarks(console, facts)
    print_features(console, facts.features)
    if facts.objections:
        for line in "\n".join([STOPS, *facts.objections]).splitlines():
            print_line(console, line, "red")


def _cells(profile: "ColumnProfile", auc: float | None) -> list[str]:
    return [
        profile.column.name,
        describe_role(profile.column.role),
        "" if profile.n_distinct is None else f"{profile.n_distinct:,}",
        "" if profile.missing_share is None else f"{profile.missing_share:.1%}",
        profile.column.reason,
        "" if auc is None else f"{auc:.3f}",
        profile.values,
    ]
