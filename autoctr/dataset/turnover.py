"""Finds the categories whose values soon give way to new ones, as a news site's articles do."""

from collections.abc import Sequence

import numpy as np

from autoctr.features.encoder import Encoder
from autoctr.rows import FieldRows

_MIN_TURNOVER = 0.2
_MIN_VALID_ROWS = 100


def short_lived_fields(encoder: Encoder, fields: Sequence[FieldRows], valid: slice) -> dict[int, float]:
    """Each one's share of the later rows that have a new value, from the largest field down."""
    found = {}
    for index in categories_by_size(encoder):
        counts = encoder.fields[index].tallies[:, 0]
        is_unseen = counts[fields[index].ids[valid]] == 0
        # Rows that were drawn at random would have about as many unseen values as training saw once (Good).
        by_chance = np.count_nonzero(counts == 1) / counts.sum(dtype=float)
        if len(is_unseen) >= _MIN_VALID_ROWS and is_unseen.mean() - by_chance >= _MIN_TURNOVER:
            found[index] = float(is_unseen.mean())
    return found


def categories_by_size(encoder: Encoder) -> list[int]:
    categories = [index for index, own in enumerate(encoder.fields) if own.field.kind == "category"]
    return sorted(categories, key=lambda index: -len(encoder.fields[index].vocabulary))


def suggest_feedback(encoder: Encoder, short_lived: dict[int, float]) -> str:
    index = max(short_lived, key=short_lived.__getitem__)
    return (
        f"The values of {encoder.fields[index].field.name!r} turn over quickly: "
        f"{short_lived[index]:.0%} of the validation rows have a new one. If outcomes can reach the model "
        "while it serves, say how soon, as in --feedback-delay 1h."
    )
