"""Three real logs on which features matter: their files, and how predictions for their test rows score."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from autoctr.storage import staged
from autoctr.tasks.ranking_metrics import GroupScores, auc
from autoctr.tasks.task import Array
from benchmarks.cache import OUT

PARTS = ("train", "valid", "test")
SHOWN = "article_ids_inview"
CLICKED = "article_ids_clicked"
_KNOWN_AFTERWARDS = ["read_time", "scroll_percentage", "next_read_time", "next_scroll_percentage"]
_FIRST_DAYS_OF_PARTS = (0, 4, 5)


def sample(name: str) -> Path:
    return Path(os.environ["AUTOCTR_DATA"]) / name


def grocery_table(name: str) -> Path:
    return sample("groceries") / "tables" / f"{name}.parquet"


def rows_of(folder: Path) -> pd.DataFrame:
    """Those of all parts, with a column that names each one's."""
    parts = [pd.read_parquet(folder / f"{part}.parquet").assign(part=part) for part in PARTS]
    return pd.concat(parts, ignore_index=True)


def news_folder() -> Path:
    """Five days of requests to learn from, the last of them for validation, and the rest for the test."""
    folder = OUT / "tables" / "news"
    if not folder.exists():
        requests = pd.read_parquet(sample("news") / "behaviors.parquet").drop(columns=_KNOWN_AFTERWARDS)
        requests = requests.sort_values(["impression_time", "impression_id"])
        days = (requests["impression_time"] - requests["impression_time"].min()).dt.days
        with staged(folder) as draft:
            draft.mkdir()
            for number, rows in requests.groupby(np.digitize(days, _FIRST_DAYS_OF_PARTS) - 1):
                rows.to_parquet(draft / f"{PARTS[number]}.parquet", index=False)
    return folder


def showings(requests: pd.DataFrame) -> pd.DataFrame:
    """A row for each shown article, in the lists' order."""
    rows = requests.explode(SHOWN, ignore_index=True).astype({SHOWN: np.int64})
    clicks = [shown in clicked for shown, clicked in zip(rows[SHOWN], rows.pop(CLICKED), strict=True)]
    return rows.assign(click=np.array(clicks, np.int64))


def groceries_score(predictions: Array) -> float:
    return auc(pd.read_parquet(sample("groceries") / "test.parquet")["redeemed"].to_numpy(), predictions)


def news_score(predictions: Array) -> float:
    """The mean of the requests' AUCs."""
    rows = showings(pd.read_parquet(news_folder() / "test.parquet")).assign(prediction=predictions)
    columns = (rows[name].to_numpy() for name in ("click", "prediction", "impression_id"))
    return float(GroupScores.of(*columns).auc.mean())


def headlines_score(predictions: Array) -> float:
    """The share of clear pairs that are in the right order. A tie counts half."""
    pairs = clear_pairs(pd.read_parquet(sample("headlines") / "test.parquet").assign(prediction=predictions))
    return float((1 + np.sign(pairs["prediction_better"] - pairs["prediction_worse"])).mean() / 2)


def clear_pairs(rows: pd.DataFrame) -> pd.DataFrame:
    """Two headlines of one experiment and image, whose click rates differ by over two standard errors."""
    rates = rows["clicks"] / rows["impressions"]
    rows = rows.assign(rate=rates, variance=rates / rows["impressions"])  # As of a Poisson count.
    pairs = rows.merge(rows, on=["experiment", "image"], suffixes=("_better", "_worse"))
    errors = np.sqrt(pairs["variance_better"] + pairs["variance_worse"])
    is_clear = pairs["rate_better"] - pairs["rate_worse"] > 2 * errors
    return pairs[is_clear & (pairs["headline_better"] != pairs["headline_worse"])]
