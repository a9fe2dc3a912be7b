"""The demo: a generated click log whose true interactions and click probabilities are known."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from autoctr.storage import Store
from autoctr.tasks.task import Array

_DEMO_FIELDS = {
    "user_segment": 12,
    "ad_topic": 10,
    "site": 40,
    "ad_format": 4,
    "device": 4,
    "daypart": 6,
    "country": 15,
    "campaign": 150,
}
_DEMO_INTERACTIONS = (("user_segment", "ad_topic"), ("site", "ad_format"), ("ad_format", "device", "daypart"))
_DEMO_SPLITS = {"train": slice(0, 20_000), "valid": slice(20_000, 25_000), "test": slice(25_000, 30_000)}


@dataclass(frozen=True)
class GeneratedLog:
    frame: pd.DataFrame
    """A `click` column, then the fields."""
    probabilities: Array
    interactions: tuple[tuple[str, ...], ...]


def write_demo(folder: Path) -> str:
    """Write the demo's three files, and return what a user should know about them."""
    log = plant_interactions(_DEMO_FIELDS, _DEMO_INTERACTIONS, 30_000, np.random.default_rng(0), strength=0.8)
    for split, rows in _DEMO_SPLITS.items():
        Store(folder).write(f"{split}.csv", log.frame[rows].to_csv(index=False))
    test = _DEMO_SPLITS["test"]
    clicked = log.frame["click"][test].to_numpy() == 1
    ranks = pd.Series(log.probabilities[test]).rank()
    n_clicks = np.count_nonzero(clicked)
    best_auc = (ranks[clicked].mean() - (n_clicks + 1) / 2) / (len(clicked) - n_clicks)
    planted = ", ".join(" x ".join(fields) for fields in log.interactions)
    return f"Generated data. Planted: {planted}. The best possible test AUC is {best_auc:.4f}."


def plant_interactions(
    sizes: dict[str, int],
    interactions: tuple[tuple[str, ...], ...],
    n_rows: int,
    random: np.random.Generator,
    strength: float,
) -> GeneratedLog:
    values = {name: random.integers(size, size=n_rows) for name, size in sizes.items()}
    logits = np.full(n_rows, -1.2)
    for name, size in sizes.items():
        logits += random.normal(0, 0.2, size)[values[name]]
    for fields in interactions:
        effect = np.full(n_rows, strength)
        for name in fields:
            # Each factor has mean zero, so no smaller set of these fields has any effect.
            factor = random.normal(size=sizes[name])
            effect *= ((factor - factor.mean()) / factor.std())[values[name]]
        logits += effect
    return draw_clicks(values, 1 / (1 + np.exp(-logits)), interactions, random)


def draw_clicks(
    values: dict[str, Array],
    probabilities: Array,
    interactions: tuple[tuple[str, ...], ...],
    random: np.random.Generator,
) -> GeneratedLog:
    clicks = (random.random(len(probabilities)) < probabilities).astype(int)
    return GeneratedLog(pd.DataFrame({"click": clicks, **values}), probabilities, interactions)
