"""What `inspect` prints."""

import sys
from typing import TYPE_CHECKING

from autoctr.cli.tables import (
    console_on,
    describe_role,
    describe_rows,
    print_remarks,
    print_section,
    print_split,
    table,
)

if TYPE_CHECKING:
    from autoctr.api.inspect import Inspection


def print_inspection(inspection: "Inspection") -> None:
    console = console_on(sys.stdout)
    facts = inspection.facts
    console.print(describe_rows(facts), soft_wrap=True)
    rows = []
    for profile in inspection.columns:
        column = profile.column
        auc = facts.column_aucs.get(column.name)
        rows.append(
            [
                column.name,
                describe_role(column.role),
                "" if profile.n_distinct is None else f"{profile.n_distinct:,}",
                "" if profile.missing_share is None else f"{profile.missing_share:.1%}",
                column.reason,
                "" if auc is None else f"{auc:.3f}",
                profile.values,
            ]
        )
    print_section(console, table(["column", "role", ">distinct", ">missing", "why", ">AUC", "values"], rows))
    if inspection.n_sampled < inspection.n_rows:
        console.print(
            f"Counts and values are those of {inspection.n_sampled:,} rows, drawn from {inspection.n_rows:,}."
        )
    print_split(console, facts)
    print_remarks(console, facts)
