"""Tables that are made from the public samples: joined, cut anew, or left with one of their labels."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from autoctr.storage import staged
from benchmarks.cache import OUT

PARTS = ("train", "valid", "test")
_KUAIRAND_OUTCOMES = {"is_click", "long_view", "is_like", "play_time_ms"}

Frames = list[pd.DataFrame]


def _sample(name: str) -> Path:
    return Path(os.environ["AUTOCTR_DATA"]) / name


def _kuairand(label: str) -> Frames:
    folder = _sample("kuairand")
    users, videos = (pd.read_csv(folder / "tables" / f"{name}.csv.gz") for name in ("users", "videos"))
    return [
        pd.read_parquet(folder / f"{part}.parquet")
        .drop(columns=_KUAIRAND_OUTCOMES - {label})
        .merge(users, how="left", on="user_id")
        .merge(videos, how="left", on="video_id")
        for part in PARTS
    ]


def _census() -> Frames:
    return [pd.read_csv(_sample("census") / f"{part}.csv.gz").drop(columns="never_married") for part in PARTS]


def _movielens_genre() -> Frames:
    """The first genre of the film that a user rates next, without the film's id. Rare genres are pooled."""
    frames = [pd.read_csv(_sample("movielens") / f"{part}.csv.gz") for part in PARTS]
    genres = [frame["genres"].str.partition("|")[0] for frame in frames]
    common = genres[0].value_counts().index[:6]
    return [
        frame.drop(columns=["genres", "item_id", "liked"]).assign(
            genre=genre.where(genre.isin(common), "other")
        )
        for frame, genre in zip(frames, genres, strict=True)
    ]


def _frappe_by_context() -> Frames:
    """Frappe draws two negatives for each positive's context, and its given split scatters those rows."""
    given = [pd.read_csv(_sample("frappe") / f"{part}.csv.gz") for part in PARTS]
    rows = pd.concat(given, ignore_index=True)
    contexts = rows.groupby(list(rows.columns.difference(["label", "item", "cost"]))).ngroup()
    places = np.random.default_rng(0).random(contexts.max() + 1)[contexts]
    parts = np.searchsorted(np.cumsum([len(frame) for frame in given]) / len(rows), places)
    return [rows[parts == number] for number in range(len(PARTS))]


DERIVED: dict[str, Callable[[], Frames]] = {
    "frappe-by-context": _frappe_by_context,
    "kuairand-clicks": partial(_kuairand, "is_click"),
    "kuairand-likes": partial(_kuairand, "is_like"),
    "census": _census,
    "movielens-genre": _movielens_genre,
}


def derived_folder(table: str) -> Path:
    folder = OUT / "tables" / table
    if not folder.exists():
        with staged(folder) as draft:
            draft.mkdir()
            for part, frame in zip(PARTS, DERIVED[table](), strict=True):
                frame.to_parquet(draft / f"{part}.parquet", index=False)
    return folder
