"""What `inspect` prints."""

import sys
from typing import TYPE_CHECKING

from autoctr.cli.results import print_remarks, print_section
from autoctr.cli.tables import (
    console_on,
    describe_role,
    describe_rows,
    table,
)

if TYPE_CHECKING:
    from autoctr.api.inspect import Inspection


def print_inspection(inspection: "Inspection") -> None:
    console, facts = console_on(sys.stdout), inspection.facts
    console.print(describe_rows(facts), soft_wrap=True)
    rows = [
        [
            profile.column.name,
            describe_role(profile.column.role),
            "" if profile.n_distinct is None else f"{profile.n_distinct:,}",
            "" if profile.missing_share is None else f"{profile.missing_share:.1%}",
            profile.column.reason,
        ]
        for profile in inspection.columns
    ]
    print_section(console, table(["column", "role", ">distinct", ">missing", "why"], rows))
    if inspection.n_sampled < facts.n_train:
        console.print(f"Distinct and missing values are those of the first {inspection.n_sampled:,} rows.")
    print_remarks(console, facts)
