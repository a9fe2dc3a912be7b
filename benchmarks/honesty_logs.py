"""Generated logs on which a careless score would be false. Each gives rows to search, and later rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

N_ROWS = 24_000
N_LATER_ROWS = 200_000
_N_USERS = 600
_N_ADS = 120


@dataclass(frozen=True)
class Case:
    make: Callable[[int, int], pd.DataFrame]
    """Makes so many rows of the given week."""
    options: dict[str, Any] = field(default_factory=dict)


def _relevance(users: np.ndarray, ads: np.ndarray) -> np.ndarray:
    """The same in every week: each ad's appeal, and each segment's taste for each topic."""
    world = np.random.default_rng(0)
    appeal = world.normal(0, 0.7, 100_000)
    taste = world.normal(0, 0.7, (6, 8))
    return appeal[ads] + taste[users % 6, ads % 8]


def _frame(clicks: np.ndarray, users: np.ndarray, ads: np.ndarray, **others: Any) -> pd.DataFrame:
    columns = {"user": users, "segment": users % 6, "ad": ads, "topic": ads % 8}
    return pd.DataFrame({"click": clicks.astype(int), **columns, **others})


def _one_click(strength: float) -> Callable[[int, int], pd.DataFrame]:
    def make(n_rows: int, week: int) -> pd.DataFrame:
        """Two ads a request, in a shuffled file, with a request column whose name says nothing."""
        random = np.random.default_rng([1, week])
        users = random.integers(_N_USERS, size=n_rows // 2).repeat(2)
        ads = random.integers(_N_ADS, size=n_rows)
        utilities = (strength * _relevance(users, ads) + random.gumbel(size=n_rows)).reshape(-1, 2)
        clicks = (utilities == utilities.max(axis=1, keepdims=True)).ravel()
        tokens = [f"{week}-{row // 2:x}" for row in range(n_rows)]
        return _frame(clicks, users, ads, c4=tokens).sample(frac=1, random_state=week)

    return make


def _sampled_negatives(n_rows: int, week: int) -> pd.DataFrame:
    """Each click comes with three random ads in the same context. No column names the request."""
    random = np.random.default_rng([2, week])
    n_clicks = n_rows // 4
    users = random.integers(_N_USERS, size=n_clicks)
    utilities = _relevance(users[:, None], np.arange(_N_ADS)) + random.gumbel(size=(n_clicks, _N_ADS))
    ads = np.column_stack([utilities.argmax(axis=1), random.integers(_N_ADS, size=(n_clicks, 3))])
    pages = random.integers(40, size=n_clicks)
    frame = _frame(np.tile([1, 0, 0, 0], n_clicks), users.repeat(4), ads.ravel(), page=pages.repeat(4))
    return frame.sample(frac=1, random_state=week)


def _independent(random: np.random.Generator, ads: np.ndarray, offsets: Any = 0) -> pd.DataFrame:
    users = random.integers(_N_USERS, size=len(ads))
    return _frame(random.logistic(size=len(ads)) < _relevance(users, ads) + offsets - 1.5, users, ads)


def _drifting_ids(n_rows: int, week: int) -> pd.DataFrame:
    """An ad lives for four days, and its campaign's end is a later date than any event."""
    random = np.random.default_rng([3, week])
    days = random.uniform(*((0, 28) if week == 0 else (28, 35)), size=n_rows)
    ads = (30 * (days + random.uniform(0, 4, n_rows))).astype(int)
    start = pd.Timestamp("2026-01-01")
    return _independent(random, ads).assign(
        shown=(start + pd.to_timedelta(days, "D")).floor("s"),
        campaign_end=start + pd.to_timedelta(60 + ads * 7 % 50, "D"),
    )


def _outcome_column(n_rows: int, week: int) -> pd.DataFrame:
    """A third of the clicks lead to `c9`, which later rows cannot know yet."""
    random = np.random.default_rng([4, week])
    frame = _independent(random, random.integers(_N_ADS, size=n_rows))
    outcomes = np.where(random.random(n_rows) < 1 / 3, frame["click"], 0)
    return frame.assign(c9=outcomes if week == 0 else 0)


def _position_effect(n_rows: int, week: int) -> pd.DataFrame:
    """Better ads tend to be shown higher. Later rows are scored before they have a place."""
    random = np.random.default_rng([5, week])
    ads = random.integers(_N_ADS, size=n_rows)
    slots = np.clip(np.round(2 - _relevance(0 * ads, ads) + random.normal(0, 1.2, n_rows)), 0, 4).astype(int)
    frame = _independent(random, ads, 1 - 0.5 * slots)
    return frame.assign(slot=slots) if week == 0 else frame


CASES = {
    "one click a request, nothing to learn": Case(_one_click(strength=0)),
    "one click a request": Case(_one_click(strength=1)),
    "sampled negatives": Case(_sampled_negatives),
    "drifting ids": Case(_drifting_ids),
    "an outcome column": Case(_outcome_column),
    "a position effect": Case(_position_effect, {"position": "slot"}),
}
