"""Writes the generated shop that the manual uses into the working directory."""

import sys

import numpy as np
import pandas as pd

SHELVES = np.array(["books", "games", "garden", "kitchen", "music", "shoes", "tools", "toys"])
N_USERS = 1200
N_ITEMS = 400
N_SHOWN = 4
N_VIEWS = 30_000
N_DAYS = 35
N_EARLIER_DAYS = 30
START = np.datetime64("2026-03-02")


def page_views(favourites: np.ndarray, shelves: np.ndarray, random: np.random.Generator) -> pd.DataFrame:
    """Half of a user's views are of their favourite shelf. They begin a month before the log."""
    seconds = np.sort(random.integers(-N_EARLIER_DAYS * 86_400, N_DAYS * 86_400, size=N_VIEWS))
    user = random.integers(N_USERS, size=N_VIEWS)
    item = random.integers(N_ITEMS, size=N_VIEWS)
    is_loyal = random.random(N_VIEWS) < 0.5
    for shelf in range(len(SHELVES)):
        chosen = is_loyal & (favourites[user] == shelf)
        item[chosen] = random.choice(np.flatnonzero(shelves == shelf), size=chosen.sum())
    return pd.DataFrame({"time": START + seconds.astype("timedelta64[s]"), "user_id": user, "item_id": item})


def shop(n_requests: int) -> dict[str, pd.DataFrame]:
    """Each age group likes two shelves, and phones favour cheap items. Higher slots get more clicks.

    Each user has a favourite shelf too, which no table names.
    """
    random = np.random.default_rng(0)
    ages = random.integers(4, size=N_USERS)
    shelves = random.integers(len(SHELVES), size=N_ITEMS)
    prices = random.lognormal(3, 0.7, N_ITEMS).round(2)
    quality = random.normal(0, 0.5, N_ITEMS)
    favourites = random.integers(len(SHELVES), size=N_USERS)

    def per_row(of_request: np.ndarray) -> np.ndarray:
        return np.repeat(of_request, N_SHOWN)

    seconds = per_row(np.sort(random.integers(N_DAYS * 86_400, size=n_requests)))
    user = per_row(random.integers(N_USERS, size=n_requests))
    is_phone = per_row(random.random(n_requests) < 0.6)
    item = random.integers(N_ITEMS, size=len(user))
    slot = 1 + np.arange(len(user)) % N_SHOWN
    cheapness = 3 - np.log(prices[item])
    appeal = quality[item] + 1.8 * (shelves[item] // 2 == ages[user]) + (is_phone - 0.5) * 1.5 * cheapness
    appeal += 1.5 * (shelves[item] == favourites[user])
    click = random.logistic(size=len(user)) < appeal - 0.25 * slot - 1.8
    bought = click & (random.logistic(size=len(user)) < cheapness + quality[item] - 1.8)

    log = pd.DataFrame(
        {
            "time": START + seconds.astype("timedelta64[s]"),
            "request_id": per_row(np.arange(n_requests)),
            "user_id": user,
            "item_id": item,
            "device": np.where(is_phone, "phone", "desktop"),
            "slot": slot,
            "click": click.astype(int),
            "dwell_seconds": (click * random.lognormal(3, 1, len(user))).round(),
        }
    )
    outcomes = log.drop(columns=["slot", "dwell_seconds"]).assign(
        bought=bought.astype(int), spend=bought * prices[item]
    )
    is_later = seconds >= (N_DAYS - 7) * 86_400
    return {
        "clicks": log[~is_later],
        "next-week": log[is_later],
        "orders": outcomes[~is_later],
        "users": pd.DataFrame(
            {"user_id": range(N_USERS), "age_group": np.array(["18-24", "25-39", "40-59", "60+"])[ages]}
        ),
        "items": pd.DataFrame({"item_id": range(N_ITEMS), "shelf": SHELVES[shelves], "price": prices}),
        "views": page_views(favourites, shelves, random),
    }


if __name__ == "__main__":
    for name, frame in shop(int(sys.argv[1]) if sys.argv[1:] else 15_000).items():
        frame.to_csv(f"{name}.csv", index=False)
        print(f"Wrote {name}.csv, {len(frame):,} rows")
