"""A log of events that the tests of retrieval share."""

import numpy as np
import pandas as pd

from autoctr.api.data_options import DataOptions
from autoctr.api.reading import read_data
from autoctr.dataset.preparing import prepare
from autoctr.tuning.observer import Observer

N_ITEMS = 300
OPTIONS = {"task": "retrieval", "user": "user", "item": "item"}
ITEMS = pd.DataFrame(
    {"item": [f"i{n}" for n in range(N_ITEMS + 5)], "shelf": [f"s{n // 15}" for n in range(N_ITEMS + 5)]}
)


def event_log(n_users=800, seed=0):
    """Each user takes five to eight items from one of twenty shelves. Popularity alone finds 1 in 30."""
    random = np.random.default_rng(seed)
    rows = [
        (f"u{seed}-{user}", f"i{15 * (user % 20) + item}", step)
        for user in range(n_users)
        for step, item in enumerate(random.permutation(15)[: random.integers(5, 9)])
    ]
    return pd.DataFrame(rows, columns=["user", "item", "step"])


def prepare_events(frame, folder, **options):
    reading = read_data(frame, DataOptions(**OPTIONS | options), Observer())
    return prepare(
        reading.source, reading.schema, 0, folder / f"prepared-{len(list(folder.iterdir()))}" / "data"
    )
