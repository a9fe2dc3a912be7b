"""Describes each part of a split: its size, dates, click rate and unseen ids."""

from itertools import pairwise

import numpy as np

from autoctr.dataset.facts import PART_TITLES, PartFacts
from autoctr.dataset.log import Log
from autoctr.features.encoder import Encoder
from autoctr.rows import FieldRows


def describe_parts(log: Log, encoder: Encoder, fields: tuple[FieldRows, ...]) -> list[PartFacts]:
    parts = []
    for title, (start, end) in zip(PART_TITLES, pairwise(np.cumsum([0, *log.sizes])), strict=True):
        if start == end:
            continue
        rows = log.rows[start:end]
        shown = rows.impressions if rows.all_labels is None else ~np.isnan(rows.all_labels[:, 0])
        labels = rows.labels == 0 if rows.task.kind == "class" else rows.labels
        part = PartFacts(name=title, n_rows=len(rows), click_rate=np.average(labels, weights=shown))
        if log.clock and not np.isnan(times := log.clock.times[start:end]).all():
            part = part.replace(
                first_time=log.clock.describe(np.nanmin(times)),
                last_time=log.clock.describe(np.nanmax(times)),
            )
        if start > 0:
            part = _with_unseen_ids(part, encoder, [field[start:end] for field in fields])
        parts.append(part)
    return parts


def _with_unseen_ids(part: PartFacts, encoder: Encoder, fields: list[FieldRows]) -> PartFacts:
    has_unseen = np.zeros(part.n_rows, bool)
    n_unseen = {}
    for own, rows in zip(encoder.fields, fields, strict=True):
        if own.field.kind == "category":
            is_unseen = own.tallies[rows.ids, 0] == 0
            has_unseen |= is_unseen
            n_unseen[own.field.name] = np.count_nonzero(is_unseen)
    most_unseen = max(n_unseen, key=n_unseen.__getitem__) if has_unseen.any() else None
    return part.replace(unseen_share=float(has_unseen.mean()), most_unseen=most_unseen)
