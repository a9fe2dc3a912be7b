"""The split of format 1, by which its searches' lost caches are made again for their trials to go on."""

import numpy as np

from autoctr.data.arrays import Array, Rows
from autoctr.data.prepared.splitting import HELD_OUT_SHARE, cut_at_random, is_usable


def cut_rows(rows: Rows, times: dict[str, Array], n_cuts: int, seed: int) -> tuple[Array, str]:
    """Each row's part, and how it was chosen: by the latest complete time column, or else at random."""
    complete = {name: values for name, values in times.items() if not np.isnan(values).any()}
    if complete:
        name = max(complete, key=lambda name: np.median(complete[name]))
        distinct, counts = np.unique(complete[name], return_counts=True)
        shares_before = (np.cumsum(counts) - counts) / len(rows)
        wanted = 1 - HELD_OUT_SHARE * np.arange(n_cuts, 0, -1)
        starts = [distinct[np.abs(shares_before - share).argmin()] for share in wanted]
        parts = np.searchsorted(starts, complete[name], side="right")
        if is_usable(parts, rows.labels, n_cuts):
            return parts, f"by time ({name})"
    return cut_at_random(rows, n_cuts, seed), "at random"
