"""Times one model on raw rows, in a process of its own, with whichever autoctr is first on the path.

    python run_scorer.py ROWS_FILE MODEL [CHOICE]

Each size of call gets the form of rows that is quickest for this model. It prints JSON.
"""

import json
import pickle
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil

SIZES = (1, 200)
N_CALLS = 25
_N_TURNS = 3

Record = dict[str, Any]
Predict = Callable[[Any], Any]


def frame_of(records: list[Record]) -> Any:
    import pandas as pd

    return pd.DataFrame(records)


def columns_of(records: list[Record]) -> dict[str, list[Any]]:
    return {name: [record[name] for record in records] for name in records[0]}


FORMS: Mapping[str, Callable[[list[Record]], Any]] = {
    "records": list,
    "columns": columns_of,
    "frame": frame_of,
}


def catboost(path: Path) -> list[tuple[str, Predict]]:
    """On one thread, with each side table as a dict of finished rows, by a list or by its fastest input."""
    import numpy as np
    from catboost import FeaturesData

    model, numbers, categories, tables = pickle.loads(path.read_bytes())
    sides = []
    for table in tables:
        key = table.columns[0]
        texts = {name: table[name].map(str) for name in table if name in categories and name != key}
        sides.append((key, table.assign(**texts).set_index(key).to_dict("index")))

    def joined(records: list[Record]) -> list[Record]:
        for key, lines in sides:
            records = [record | lines[record[key]] for record in records]
        return records

    def by_lists(records: list[Record]) -> Any:
        rows = [
            [*(row[name] for name in numbers), *(str(row[name]) for name in categories)]
            for row in joined(records)
        ]
        return model.predict_proba(rows[0] if len(rows) == 1 else rows, thread_count=1)

    def by_arrays(records: list[Record]) -> Any:
        rows = joined(records)
        floats = np.array([[row[name] for name in numbers] for row in rows], np.float32) if numbers else None
        texts = np.array([[str(row[name]) for name in categories] for row in rows], object)
        return model.predict_proba(FeaturesData(floats, texts, numbers or None, categories), thread_count=1)

    return [("records", by_lists), ("records", by_arrays)]


def milliseconds(predict: Predict, calls: list[Any]) -> float:
    """The median CPU time of a call, in the best of a few turns. All of the process's threads count."""
    medians = []
    for turn in range(_N_TURNS):
        times = []
        for rows in calls[turn::_N_TURNS]:
            started = time.process_time()
            predict(rows)
            times.append(time.process_time() - started)
        medians.append(statistics.median(times))
    return 1000 * min(medians)


def main(rows_file: str, model: str, choice: str | None = None) -> None:
    warnings.simplefilter("ignore")
    records = pickle.loads(Path(rows_file).read_bytes())
    if model.endswith(".pickle"):
        ways = catboost(Path(model))
    else:
        import autoctr

        ways = [(form, predict) for predict in [autoctr.load(model, choice).predict] for form in FORMS]
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    ways[0][1](records[: max(SIZES)])
    found: dict[str, Any] = {"megabytes": psutil.Process().memory_info().rss / 1e6}
    for size in SIZES:
        parts = [records[start : start + size] for start in range(0, N_CALLS * size, size)]
        times = [(milliseconds(predict, list(map(FORMS[form], parts))), form) for form, predict in ways]
        found[str(size)], found[f"{size} form"] = min(times)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
