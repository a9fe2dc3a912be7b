"""Builds Featuretools' features of each row's earlier purchases, until time is up. It needs no autoctr."""

import json
import sys
import time
import warnings
from pathlib import Path

import featuretools
import pandas as pd

# Those that pandas computes for all households at once, and the two ages.
_PRIMITIVES = ["count", "sum", "mean", "std", "min", "max", "time_since_first", "time_since_last"]
_TIMES_AT_ONCE = 50


def main(rows_file: Path, purchases_file: Path, seconds: float) -> None:
    """Prints how many of the first rows it has finished."""
    warnings.simplefilter("ignore")
    started = time.perf_counter()
    rows = pd.read_parquet(rows_file).rename(columns={"sent_at": "time"})[["household_id", "time"]]
    purchases = pd.read_parquet(purchases_file)
    types = dict.fromkeys(purchases.columns, "Double") | {"household_id": "Integer", "bought_at": "Datetime"}
    households = pd.concat([rows["household_id"], purchases["household_id"]]).drop_duplicates().to_frame()
    tables = featuretools.EntitySet()
    tables.add_dataframe(households, "households", index="household_id")
    tables.add_dataframe(purchases, "purchases", "id", types, make_index=True, time_index="bought_at")
    tables.add_relationship("households", "household_id", "purchases", "household_id")
    features = featuretools.dfs(
        entityset=tables,
        target_dataframe_name="households",
        agg_primitives=_PRIMITIVES,
        trans_primitives=[],
        max_depth=1,
        features_only=True,
    )
    n_rows = 0
    for _, batch in rows.groupby(pd.factorize(rows["time"])[0] // _TIMES_AT_ONCE):
        cutoffs = batch.drop_duplicates()
        featuretools.calculate_feature_matrix(features, tables, cutoffs, include_cutoff_time=False)
        n_rows += len(batch)
        if time.perf_counter() - started > seconds:
            break
    print(json.dumps({"seconds": time.perf_counter() - started, "n_rows": n_rows, "n_built": len(features)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
