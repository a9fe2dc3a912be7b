"""A log of requests, each with a few offers."""

import numpy as np
import pandas as pd

from tests.grocer import at

WHOLE_REQUESTS = {"request": "request_id", "whole_requests": True, "feedback_delay": "1h"}


def offers(n_requests=2500, seed=0):
    """The cheapest offer of a request tends to win, whatever the level of its prices.

    An item that its user was shown within the last three requests does not.
    """
    random = np.random.default_rng(seed)
    sizes = random.integers(2, 6, n_requests)
    requests = np.arange(n_requests).repeat(sizes)
    log = pd.DataFrame(
        {"request_id": requests, "shown_at": at(np.sort(random.uniform(0, 2, n_requests)))[requests]}
    )
    log["user_id"] = (np.arange(n_requests) // 4 % 200)[requests]
    log["item_id"] = np.concatenate([random.choice(15, size, replace=False) for size in sizes])
    log["price"] = (random.normal(0, 10, n_requests)[requests] + random.normal(100, 1, len(log))).round(3)
    is_seen = log.duplicated(["user_id", "item_id"]) & log.assign(visit=requests // 4).duplicated(
        ["visit", "item_id"]
    )
    is_cheapest = log["price"] == log.groupby("request_id")["price"].transform("min")
    log["click"] = (random.random(len(log)) < (0.15 + 0.6 * is_cheapest) * ~is_seen) * 1
    return log
