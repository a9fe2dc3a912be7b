import numpy as np
import pandas as pd
import pytest

from autoctr.api.reading import read_data
from autoctr.dataset.preparing import prepare
from autoctr.dataset.screening import MAX_NARROW_COLUMNS, screen_columns
from autoctr.rows import Ragged, Rows
from autoctr.schema import Column, Schema
from autoctr.tuning.observer import Observer
from autoctr.values.table import as_table
from tests.support import prepare_data

N_ROWS = 1600


def noise(n_columns, random):
    """Numbers, flags, small categories, large categories and lists, in turn."""
    makers = [
        ("number", lambda: random.normal(size=N_ROWS)),
        ("category", lambda: random.integers(1, 3, N_ROWS, np.uint64)),
        ("category", lambda: random.integers(1, 7, N_ROWS, np.uint64)),
        ("category", lambda: random.integers(1, 200, N_ROWS, np.uint64)),
        (
            "list",
            lambda: Ragged.from_lengths(np.full(N_ROWS, 3), random.integers(1, 30, 3 * N_ROWS, np.uint64)),
        ),
    ]
    return {f"c{n}": (makers[n % 5][0], makers[n % 5][1]()) for n in range(n_columns)}


def kept_of(table, labels, weights=None):
    schema = Schema(columns=[Column(name=name, role=role) for name, (role, _) in table.items()])
    screened, notes = screen_columns(
        schema, lambda column: table[column.name][1], Rows((), labels, weights), seed=0
    )
    assert bool(notes) == (screened != schema)
    return {column.name for column in screened.features}


def signs(is_true):
    return np.where(is_true, 1.0, -1.0)


EFFECTS = {
    "a number's trend": ({"c100"}, lambda t: 0.4 * t["c100"]),
    "a number's middle": ({"c100"}, lambda t: 0.5 * signs(abs(t["c100"]) < 0.7)),
    "a category": ({"c102"}, lambda t: 0.4 * signs(t["c102"] % 2)),
    "an id": ({"c103"}, lambda t: 0.7 * signs(t["c103"] % 2)),
    "a list's item": ({"c104"}, lambda t: 1.5 * (t["c104"].values.reshape(-1, 3) == 7).any(axis=1)),
    "two flags": ({"c101", "c201"}, lambda t: 0.5 * signs(t["c101"] == t["c201"])),
    "two categories": ({"c102", "c202"}, lambda t: 0.6 * signs((t["c102"] + t["c202"]) % 2)),
    "two numbers": ({"c100", "c200"}, lambda t: 0.8 * t["c100"] * t["c200"]),
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_what_matters_is_kept_with_little_else(effect):
    random = np.random.default_rng(0)
    table = noise(300, random)
    planted, logits_of = EFFECTS[effect]
    logits = logits_of({name: values for name, (_, values) in table.items()})
    kept = kept_of(table, (random.logistic(size=N_ROWS) < logits).astype(np.uint8))
    assert planted <= kept
    assert len(kept - planted) <= 5


def test_rare_clicks_and_uneven_weights_keep_little_noise():
    random = np.random.default_rng(1)
    labels = (random.random(N_ROWS) < 0.03).astype(np.uint8)
    assert len(kept_of(noise(300, random), labels)) <= 10
    labels = random.integers(2, size=N_ROWS, dtype=np.uint8)
    assert len(kept_of(noise(300, random), labels, random.lognormal(size=N_ROWS))) <= 10


def test_many_weak_columns_are_kept_together():
    random = np.random.default_rng(2)
    numbers = random.normal(size=(100, N_ROWS))
    labels = (random.logistic(size=N_ROWS) < 0.2 * numbers.sum(axis=0)).astype(np.uint8)
    assert len(kept_of({f"c{n}": ("number", column) for n, column in enumerate(numbers)}, labels)) > 85


def test_a_narrow_table_keeps_every_column():
    random = np.random.default_rng(3)
    labels = random.integers(2, size=N_ROWS, dtype=np.uint8)
    assert len(kept_of(noise(MAX_NARROW_COLUMNS, random), labels)) == MAX_NARROW_COLUMNS


def test_a_search_of_format_1_keeps_every_column(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(3).integers(2, size=(200, 70))).add_prefix("c")
    reading = read_data(frame.assign(click=frame["c0"] | frame["c1"]), {}, Observer())
    prepared = prepare(reading.source, reading.schema.replace(format=1), 0, tmp_path / "data")
    assert len(prepared.encoder.schema.features) == 70


def test_a_wide_table_is_prepared_with_its_useful_column_and_scored_without_the_others(tmp_path):
    random = np.random.default_rng(4)
    frame = pd.DataFrame(random.integers(4, size=(600, 70))).add_prefix("c")
    frame = frame.assign(empty=np.nan, click=(random.logistic(size=600) < frame["c9"] - 1.5).astype(int))
    prepared = prepare_data(frame, tmp_path)
    kept = [column.name for column in prepared.encoder.schema.features]
    assert "c9" in kept
    assert len(kept) <= 5
    assert prepared.encoder.schema.named("empty").basis == "screening"
    assert any("left out" in note for note in prepared.facts.notes)
    [rows] = prepared.encoder.encode(as_table(frame[kept]), labelled=False)
    assert len(rows) == 600
