"""Hand-made features for three real logs. Each peer gives its predictions for the test rows.

Each is tuned on the validation rows, and then learns from them too.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from autoctr.tasks.task import Array
from benchmarks.real_logs import SHOWN, grocery_table, news_folder, rows_of, sample, showings
from benchmarks.window_peer import windowed

PEER_CODE = ("benchmarks/feature_peers.py", "benchmarks/real_logs.py", "benchmarks/window_peer.py")
FEEDBACK_DELAY = 600
_LIGHTGBM = {
    "objective": "binary",
    "learning_rate": 0.05,
    "num_leaves": 31,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.4,
    "lambda_l2": 20,
    "max_bin": 63,
    "force_col_wise": True,
    "verbose": -1,
}
_DAY = pd.Timedelta(days=1)
_PURCHASE_DAYS = (30, 90, 365)
_PRIOR_COUPONS = 20
_RANKED = (
    "article rate_3600",
    "article rate_21600",
    "article clicks_3600",
    "article shown count_600",
    "article shown age",
    "pair shown count_86400",
)
_PENALTIES = (1, 3, 10, 30)


def groceries() -> Array:
    rows = rows_of(sample("groceries")).merge(pd.read_parquet(grocery_table("campaigns")), how="left")
    purchases, members = (pd.read_parquet(grocery_table(name)) for name in ("purchases", "coupon_products"))
    labelled = rows[rows["part"] != "test"]
    features = pd.concat(
        _purchases_before(sent_at, sent, purchases, members).join(
            _redemptions_before(sent_at, sent, labelled)
        )
        for sent_at, sent in rows.groupby("sent_at")
    ).assign(
        campaign_type=rows["campaign_type"].astype("category"),
        campaign_days=(rows["end_date"] - rows["sent_at"]) / _DAY,
        coupon_size=rows["coupon_upc"].map(members["coupon_upc"].value_counts()),
    )
    return _lightgbm(features.sort_index(), rows["redeemed"], rows["part"])


def _redemptions_before(time: pd.Timestamp, sent: pd.DataFrame, labelled: pd.DataFrame) -> pd.Series:
    """Each household's rate in the campaigns that have finished."""
    finished = labelled[labelled["end_date"] < time]
    tallies = finished.groupby("household_id")["redeemed"].agg(["sum", "size"])
    rates = (tallies["sum"] + _PRIOR_COUPONS * finished["redeemed"].mean()) / (
        tallies["size"] + _PRIOR_COUPONS
    )
    return sent["household_id"].map(rates).astype(float).rename("household rate")


def _purchases_before(
    time: pd.Timestamp, sent: pd.DataFrame, purchases: pd.DataFrame, members: pd.DataFrame
) -> pd.DataFrame:
    """Those a day of each row's household, of its coupon's products, and of both."""
    households, coupons = (pd.Index(sent[name].unique()) for name in ("household_id", "coupon_upc"))
    members = members[members["coupon_upc"].isin(coupons)]
    places = (members["product_id"], coupons.get_indexer(members["coupon_upc"]))
    n_products = 1 + max(purchases["product_id"].max(), members["product_id"].max())
    is_member = sparse.csr_array((np.ones(len(members)), places), (n_products, len(coupons)))
    household, coupon = households.get_indexer(sent["household_id"]), coupons.get_indexer(sent["coupon_upc"])
    features = {}
    for days in _PURCHASE_DAYS:
        seen = purchases[purchases["bought_at"].between(time - days * _DAY, time, inclusive="left")]
        days_covered = (time - seen["bought_at"].min()) / _DAY
        # The last line is of all other households.
        buyers = households.get_indexer(seen["household_id"]) % (len(households) + 1)
        amounts = {
            "count": np.ones(len(seen)),
            "value": seen["sales_value"],
            "coupons": seen["coupon_disc"] > 0,
        }
        for name, amount in amounts.items():
            bought = sparse.csr_array(
                (amount / days_covered, (buyers, seen["product_id"])), (len(households) + 1, n_products)
            )
            matches = (bought @ is_member).toarray()
            of_household, of_both = bought.sum(axis=1)[household], matches[household, coupon]
            features |= {
                f"household {name} {days}": of_household,
                f"coupon {name} {days}": matches.sum(axis=0)[coupon],
                f"match {name} {days}": of_both,
                f"share {name} {days}": of_both / (of_household + 1 / days_covered),
            }
    return pd.DataFrame(features, sent.index)


def news() -> Array:
    rows = showings(rows_of(news_folder()))
    requests, clicks = rows["impression_id"], rows["click"].to_numpy()
    seconds = (rows["impression_time"] - rows["impression_time"].min()).dt.total_seconds().to_numpy()
    columns = {"request size": requests.groupby(requests).transform("size")}
    for key, names in {"article": [SHOWN], "pair": ["user_id", SHOWN]}.items():
        keys = rows.groupby(names).ngroup().to_numpy()
        outcomes = windowed(keys, seconds, clicks, FEEDBACK_DELAY)
        columns |= {f"{key} {name}": values for name, values in outcomes.items()}
        # Times are whole seconds, so this delay hides only the row's own.
        shown = windowed(keys, seconds, np.zeros(len(rows)), 0.5)
        columns |= {
            f"{key} shown {name}": shown[name] for name in shown if not name.startswith(("clicks", "rate"))
        }
    features = pd.DataFrame(columns)
    for name in _RANKED:
        within = features[name].groupby(requests)
        features[f"{name} rank"] = within.rank(pct=True)
        features[f"{name} distance"] = features[name] - within.transform("mean")
    return _lightgbm(features, rows["click"], rows["part"])


def _lightgbm(features: pd.DataFrame, labels: pd.Series, parts: pd.Series) -> Array:
    import lightgbm

    train, valid, known = (
        lightgbm.Dataset(features[chosen], labels[chosen])
        for chosen in (parts == "train", parts == "valid", parts != "test")
    )
    stop = lightgbm.early_stopping(30, verbose=False)
    n_trees = lightgbm.train(_LIGHTGBM, train, 2000, [valid], callbacks=[stop]).best_iteration
    return np.asarray(lightgbm.train(_LIGHTGBM, known, n_trees).predict(features[parts == "test"]))


def headlines(encoder: str | None = None) -> Array:
    """Ridge regression on words and word pairs, among the headlines of one experiment and image."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.metrics import mean_squared_error

    rows = rows_of(sample("headlines"))
    train, valid, test = ((rows["part"] == part).to_numpy() for part in ("train", "valid", "test"))
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2).fit(rows["headline"][~test].unique())
    features = words.transform(rows["headline"])
    if encoder:
        from sentence_transformers import SentenceTransformer

        places, texts = pd.factorize(rows["headline"])
        vectors = SentenceTransformer(encoder).encode(list(texts), normalize_embeddings=True)
        features = sparse.hstack([features, sparse.csr_array(vectors[places])], format="csr")
    groups = rows.groupby(["part", "experiment", "image"], dropna=False).ngroup().to_numpy()
    is_in = sparse.csr_array((np.ones(len(rows)), (groups, np.arange(len(rows)))))
    centring = sparse.eye_array(len(rows)) - is_in.T @ sparse.diags_array(1 / is_in.sum(axis=1)) @ is_in
    centred = sparse.csr_array(centring @ features)
    log_rates = centring @ np.log((rows["clicks"] + 1) / rows["impressions"]).to_numpy()
    weights = (rows["clicks"] + 1).groupby(groups).transform("mean").to_numpy()

    def fitted(penalty: float, chosen: Array) -> Ridge:
        ridge = Ridge(penalty, fit_intercept=False)
        return ridge.fit(centred[chosen], log_rates[chosen], weights[chosen] / weights[train].mean())

    def valid_loss(penalty: float) -> float:
        predictions = fitted(penalty, train).predict(centred[valid])
        return mean_squared_error(log_rates[valid], predictions, sample_weight=weights[valid])

    return fitted(min(_PENALTIES, key=valid_loss), ~test).predict(features[test])
