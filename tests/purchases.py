"""A small log of offers, whose clicks follow what each user has bought of the offer's brand."""

import numpy as np
import pandas as pd

import autoctr

START = pd.Timestamp("2025-01-01")
_N_USERS, _N_BRANDS, _DAY = 150, 12, 86_400
_NET = {"model": "deepfm", "n_pairs": 2, "n_features": 3}
SPACE = {
    "interactions": {"autofis": {"order": 2}},
    "parameters": {
        "model": ["trees", "deepfm"],
        "n_pairs": [0, 2],
        "n_features": [3, 32],
        "mlp.width": 16,
        "learning_rate": 0.02,
        "trees.max_trees": 60,
    },
    "start": [{"model": "trees", "n_features": 32}, _NET],
}


def offers_and_purchases(n_requests=2000):
    """`noise` says nothing, and `slot` and `device` matter together. A request has three offers."""
    random = np.random.default_rng(0)
    bought = pd.DataFrame(
        {
            "time": np.sort(random.integers(60 * _DAY, size=4000)),
            "user_id": random.integers(_N_USERS, size=4000),
            "brand_id": random.integers(_N_BRANDS, size=4000),
        }
    )
    n_rows = 3 * n_requests
    offers = pd.DataFrame(
        {
            "time": np.sort(random.integers(10 * _DAY, 60 * _DAY, n_requests)).repeat(3),
            "request_id": np.arange(n_requests).repeat(3),
            "user_id": random.integers(_N_USERS, size=n_requests).repeat(3),
            "brand_id": random.integers(_N_BRANDS, size=n_rows),
            "noise": random.choice(list("abcde"), n_rows),
            "slot": random.choice(["top", "side"], n_rows),
            "device": random.choice(["phone", "desk"], n_rows),
            "price": random.uniform(1, 9, n_rows).round(2),
        }
    )
    pairs = offers.reset_index().merge(bought, on=["user_id", "brand_id"], suffixes=("", "_bought"))
    is_recent = (pairs["time"] - pairs["time_bought"]).between(1, 10 * _DAY)
    has_bought = offers.index.isin(pairs["index"][is_recent])
    go_together = (offers["slot"] == "top") == (offers["device"] == "phone")
    logits = (
        2.5 * has_bought + 1.5 * go_together - 0.35 * offers["price"] + 0.6 * (offers["brand_id"] % 3) - 1.5
    )
    offers["click"] = (random.logistic(size=n_rows) < logits).astype(int)
    for frame in (offers, bought):
        frame["time"] = START + pd.to_timedelta(frame["time"], "s")
        frame["user_id"] = "u" + frame["user_id"].astype(str)
        frame["brand_id"] = "b" + frame["brand_id"].astype(str)
    return offers, bought


def search_offers(folder, name, **options):
    offers, bought = offers_and_purchases()
    offers.to_parquet(folder / "offers.parquet")
    bought.to_parquet(folder / "purchases.parquet")
    return autoctr.search(
        folder / "offers.parquet",
        join_many=folder / "purchases.parquet",
        request="request_id",
        space=SPACE,
        trainer={"device": "cpu"},
        budget=2,
        name=name,
        **options,
    )
