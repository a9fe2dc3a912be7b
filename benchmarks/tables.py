"""The prepared data that benchmarks run on."""

import os
from pathlib import Path

import numpy as np

from autoctr.dataset.prepared import Prepared
from autoctr.dataset.preparing import data_key, prepare, prepared_folder
from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.io.sources.demo import GeneratedLog
from autoctr.io.sources.source import Source, find_source, store_frame
from autoctr.schema import Schema
from benchmarks.cache import OUT
from benchmarks.derived_tables import DERIVED, derived_folder
from benchmarks.generated_logs import pattern_log, planted_log

QUALITY_TABLES = (
    "avazu",
    "criteo",
    "frappe",
    "movielens",
    *(name for name in DERIVED if name != "movielens-genre"),
)
LABELS = {
    "movielens": "liked",
    "beauty": "clicked",
    "kuairand-clicks": "is_click",
    "kuairand-likes": "is_like",
    "census": "high_income",
}
N_GENERATED_ROWS = 100_000
N_PLANTED_FIELDS = (14, 17, 20, 22, 24)


def place_of(table: str) -> str:
    """A derived table's folder, one in `AUTOCTR_DATA`, or else what `autoctr search` makes of the name."""
    if table in DERIVED:
        return str(derived_folder(table))
    folder = Path(os.environ.get("AUTOCTR_DATA", "")) / table
    return str(folder) if folder.is_dir() else table


def source_and_schema(table: str) -> tuple[Source, Schema]:
    source = find_source(place_of(table), OUT / "data")
    return source, infer_schema(source.splits["train"], Roles(label=LABELS.get(table)))


def known(table: str) -> Prepared:
    return prepared_from(*source_and_schema(table))


def prepared_from(source: Source, schema: Schema) -> Prepared:
    return prepare(source, schema, 0, prepared_folder(OUT / "cache", data_key(source, schema, 0)))


def generated(kind: str, seed: int) -> tuple[Prepared, GeneratedLog]:
    """`planted`, `patterns`, or `shuffled`: the planted log with its labels in random order."""
    if kind == "patterns":
        log = pattern_log(N_GENERATED_ROWS, seed)
    else:
        log = planted_log(N_GENERATED_ROWS, N_PLANTED_FIELDS[seed % len(N_PLANTED_FIELDS)], seed)
    if kind == "shuffled":
        log.frame["click"] = np.random.default_rng(seed).permutation(log.frame["click"])
    return known(str(store_frame(log.frame, OUT / "data"))), log
