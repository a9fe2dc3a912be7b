"""Proposes the differences between a row's times."""

from itertools import combinations

import numpy as np

from autoctr.dataset.feature_search.proposals import Proposals
from autoctr.features.differences import TimeDifference

_MAX_TIMES = 6


def propose_differences(proposals: Proposals) -> None:
    rows = proposals.rows
    clock = rows.log.clock and rows.log.clock.column
    columns = sorted(proposals.schema.with_role("time"), key=lambda column: column != clock)[:_MAX_TIMES]
    for first, second in combinations(columns, 2):
        starts, ends = (np.asarray(rows.read(column))[: rows.n_train] for column in (first, second))
        is_backward = np.count_nonzero(ends < starts) > np.count_nonzero(ends > starts)
        start, end = (second.name, first.name) if is_backward else (first.name, second.name)
        proposals.propose(TimeDifference(name=f"time from {start} to {end}", of=(start, end)))
