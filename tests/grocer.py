"""A grocer's tables. A household redeems the coupons whose products it likes, as only its purchases tell."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from autoctr.api.reading import read_data
from autoctr.dataset.preparing import prepare
from autoctr.tuning.observer import Observer

START = pd.Timestamp("2024-01-01")
N_HOUSEHOLDS, N_PRODUCTS, N_AISLES, N_COUPONS, N_DAYS = 300, 60, 12, 120, 200
SPACE = {"parameters": {"model": ["trees"], "trees.learning_rate": 0.2, "trees.max_trees": 40}}


@dataclass
class Grocer:
    log: pd.DataFrame
    purchases: pd.DataFrame
    coupon_products: pd.DataFrame
    products: pd.DataFrame

    def write(self, folder):
        """Returns the log's file, and the options that name the others."""
        folder.mkdir(exist_ok=True)
        for name, frame in vars(self).items():
            frame.to_csv(folder / f"{name}.csv", index=False)
        many = [str(folder / f"{name}.csv") for name in ("purchases", "coupon_products")]
        options = {"label": "redeemed", "join": str(folder / "products.csv"), "join_many": many}
        return folder / "log.csv", options


def at(days):
    return START + pd.to_timedelta(np.round(86_400 * np.asarray(days)), unit="s")


def grocer(n_rows=4000, n_events=12_000, seed=0, is_noise=False):
    random = np.random.default_rng(seed)
    tastes = random.integers(N_AISLES, size=(N_HOUSEHOLDS, 3))
    buyers = random.integers(N_HOUSEHOLDS, size=n_events)
    aisles = tastes[buyers, random.integers(3, size=n_events)]
    purchases = pd.DataFrame(
        {
            "bought_at": at(np.sort(random.uniform(0, N_DAYS, n_events))),
            "household_id": buyers,
            "product_id": aisles + N_AISLES * random.integers(N_PRODUCTS // N_AISLES, size=n_events),
            "price": random.gamma(2, 2, n_events).round(2),
        }
    )
    coupons = np.arange(N_COUPONS).repeat(3)
    on_coupons = coupons % N_AISLES + N_AISLES * random.integers(N_PRODUCTS // N_AISLES, size=len(coupons))
    households, sent = random.integers(N_HOUSEHOLDS, size=n_rows), random.integers(N_COUPONS, size=n_rows)
    is_liked = (tastes[households] == sent[:, None] % N_AISLES).any(axis=1)
    log = pd.DataFrame(
        {
            "sent_at": at(np.sort(random.uniform(40, N_DAYS, n_rows))),
            "household_id": households,
            "coupon_id": sent,
            "redeemed": (random.random(n_rows) < (0.2 if is_noise else 0.08 + 0.55 * is_liked)).astype(int),
        }
    )
    products = pd.DataFrame({"product_id": range(N_PRODUCTS)})
    products["aisle"] = "aisle " + (products["product_id"] % N_AISLES).astype(str)
    return Grocer(log, purchases, pd.DataFrame({"coupon_id": coupons, "product_id": on_coupons}), products)


def prepared_from(data, folder, found=None, **options):
    reading = read_data(data, options, Observer())
    return prepare(reading.source, reading.schema, 0, folder / "data", found=found)


def built_rows(prepared):
    """Each built feature's size in each row."""
    fields = zip(prepared.encoder.fields, prepared.rows.fields, strict=True)
    return {fitted.field.name: rows.signals[:, 2] for fitted, rows in fields if fitted.field.is_built}
