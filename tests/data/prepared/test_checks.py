import numpy as np
import pandas as pd
import pytest

from tests.support import click_log, prepare_data, real_data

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


CLICKED = FRAME["click"] == 1


@pytest.mark.parametrize(
    "cells",
    [
        (CLICKED & (random.random(2000) < 0.1)).astype(int),
        np.where(CLICKED & (random.random(2000) < 0.05), random.lognormal(size=2000).round(2), 0),
        pd.Series([f"order{row}" for row in range(2000)]).where(CLICKED & (random.random(2000) < 0.1)),
        np.where(CLICKED & (random.random(2000) < 0.2), "cart", random.choice(["view", "hover"], 2000)),
        ~CLICKED & (random.random(2000) < 0.3),
        random.random(2000) + (CLICKED & (random.random(2000) < 0.5)),
    ],
    ids=["conversion", "revenue", "order", "action", "dismissed", "dwell"],
)
def test_another_outcome_is_warned_of_far_below_a_perfect_auc(cells, tmp_path):
    facts = prepare_data(FRAME.assign(**{"col 9": cells}), tmp_path).facts
    (warning,) = facts.warnings
    assert "another outcome" in warning
    assert warning.endswith("--drop 'col 9'")
    assert facts.column_aucs["col 9"] < 0.8


def test_kuairands_other_outcomes_are_named_with_the_options_to_paste(tmp_path):
    facts = prepare_data(real_data("kuairand"), tmp_path, label="is_click").facts
    assert "99.7% of the" in facts.warnings[0]
    assert facts.warnings[-1].endswith(": --drop long_view --drop is_like --drop play_time_ms")
