import numpy as np
import pandas as pd
import pytest

from tests.support import click_log, prepare_data

FRAME = click_log(2000)
random = np.random.default_rng(0)
NEARLY = (FRAME["click"] + (random.random(2000) < 0.005)) % 2


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        (NEARLY.map({0: "left", 1: "bought"}), "alone predicts"),
        (-3.0 * FRAME["click"] + random.random(2000), "alone predicts"),
        (pd.Series([f"order{row}" for row in range(2000)]).where(NEARLY == 1), "is missing"),
        (pd.Series(pd.date_range("2024-01-01", periods=2000, freq="min")).where(NEARLY == 0), "is missing"),
    ],
)
def test_a_leak_is_warned_of_by_column(cells, says, tmp_path):
    (warning,) = prepare_data(FRAME.assign(after=cells), tmp_path).facts.warnings
    assert all(part in warning for part in ("leak", "'after'", says))


def test_a_leak_of_rare_clicks_is_seen_within_one_bucket(tmp_path):
    score = random.random(2000)
    frame = FRAME.assign(click=(score > 0.99).astype(int), score=score)
    assert "column 'score' alone" in prepare_data(frame, tmp_path).facts.warnings[0]


def test_rows_repeated_across_splits_are_counted(tmp_path):
    (folder := tmp_path / "set").mkdir()
    FRAME.to_csv(folder / "train.csv", index=False)
    pd.concat([FRAME[:50], click_log(150, seed=1)]).to_csv(folder / "valid.csv", index=False)
    (warning,) = prepare_data(folder, tmp_path).facts.warnings
    assert warning.startswith("50 of the 200 validation and test rows are repeated")


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME[["click", "user", "ad"]],
        pd.concat([FRAME, FRAME]).assign(request=[f"r{n}" for n in range(4000)]),
    ],
    ids=["clean", "repeats by chance", "told apart by an id"],
)
def test_no_false_alarm(frame, tmp_path):
    assert prepare_data(frame, tmp_path).facts.warnings == ()
