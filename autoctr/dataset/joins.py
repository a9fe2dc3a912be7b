"""What preparing says of the side tables, and what a model keeps of them."""

import math
from collections import defaultdict
from collections.abc import Sequence

from autoctr.dataset.log import PARTS
from autoctr.errors import InputError
from autoctr.schema import Join, Schema
from autoctr.values.joins import SideTable, describe_unmatched, quoted, unmatched_shares
from autoctr.values.nested import source_name
from autoctr.values.table import Table


def notes_on_joins(tables: dict[str, Table], sizes: Sequence[int]) -> list[str]:
    shares: dict[Join, float] = defaultdict(float)
    for part, table in tables.items():
        for side, share in unmatched_shares(table).items():
            shares[side.join] += share * sizes[PARTS.index(part)] / sum(sizes)
    for join, share in shares.items():
        if math.isclose(share, 1):
            raise InputError(
                f"no {quoted(join.columns)} of the data is in {join.title}; write them the same way in both, "
                "or give a table that has them with --join"
            )
    return [describe_unmatched(join, share) for join, share in shares.items()]


def carried(sides: Sequence[SideTable], schema: Schema) -> tuple[SideTable, ...]:
    """The side tables without the columns that nothing reads."""
    read = [column.name for column in schema.columns if column.role not in ("ignored", "id", "label")]
    read += [name for join in schema.joins for name in join.columns]
    return tuple(side.only([source_name(name, side.names) or "" for name in read]) for side in sides)
