"""Outcomes as a queue delivers them: twice, late, out of order, or with a wrong time."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from autoctr.api.observe import observe_in_folder
from autoctr.dataset.feedback import observe, replay
from autoctr.dataset.intake import Intake
from autoctr.errors import InputError
from autoctr.features.encoder import Encoder
from autoctr.io.readers.formats import open_rows
from autoctr.runtime import observed
from autoctr.runtime.folder import OBSERVED_FILE
from autoctr.runtime.observed import keeping_observed, with_observed
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.training.metrics import final_scores
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from benchmarks.generated_logs import news_log
from tests.support import prepare_data, write_splits

LOG = news_log(n_requests=8000, n_days=16, seed=2).frame
LOG = LOG.assign(event_id=[f"e{number:x}" for number in LOG.index], device=LOG["request_id"] % 7 % 3)
DAYS = (LOG["time"] - pd.Timestamp("2026-03-02")).dt.days
LOST = LOG[DAYS == 5][-400:][::20]
TRAIN = LOG[DAYS < 6].drop(LOST.index)
NEXT = LOG[DAYS == 6]
ASKED = LOG[DAYS == 7][:400]


def prepared_from(folder, **given):
    splits = write_splits(folder / "log", train=TRAIN, valid=NEXT, test=ASKED)
    return prepare_data(splits, folder, request="request_id", given=given)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepared_from(tmp_path_factory.mktemp("live"), feedback_delay="10m")


def fed(prepared, *batches, encoder=None):
    encoder = encoder or Encoder.load(prepared.folder)
    for batch in batches:
        observe(encoder, table_of(batch, encoder))
    return encoder


def table_of(rows, encoder):
    return open_rows(rows, encoder.schema, labelled=True)


def signals(encoder):
    [rows] = encoder.encode(table_of(ASKED, encoder), labelled=False)
    return np.hstack([rows.fields[index].past for index in encoder.counters]).astype(float)


def assert_same_past(found, expected):
    np.testing.assert_allclose(signals(found), signals(expected), atol=2e-3)


def n_outcomes(encoder):
    return len(encoder.ledger.arrays["ledger.times"]) - len(TRAIN)


def test_rows_count_once_however_they_come(prepared, tmp_path):
    NEXT.to_csv(tmp_path / "next.csv.gz")
    NEXT[::-1].to_parquet(tmp_path / "next.parquet")
    encoder = fed(prepared, NEXT[1000:3000], NEXT[:2000].to_dict("records"), NEXT[:-1], NEXT)
    encoder.save(tmp_path)
    again = [tmp_path / "next.csv.gz", tmp_path / "next.parquet", TRAIN, NEXT.drop(columns="event_id")]
    encoder = fed(
        prepared, *again, NEXT.drop(columns=["request_id", "device"]), encoder=Encoder.load(tmp_path)
    )
    assert n_outcomes(encoder) == len(NEXT)
    assert_same_past(encoder, fed(prepared, NEXT))


def test_late_rows_and_rows_that_only_look_alike_count(prepared):
    one = NEXT[:1]
    encoder = fed(prepared, pd.concat([one, one]), one, one.assign(event_id="x"), one.assign(device=9))
    assert n_outcomes(encoder) == 3
    two = NEXT[1:2].drop(columns="event_id")
    assert n_outcomes(fed(prepared, pd.concat([two, two]), two)) == 2
    assert observe(encoder, table_of(LOG[DAYS < 6], encoder)) == Intake(len(LOST), len(TRAIN), 0, 0)


@pytest.mark.parametrize("ahead", ["6h", "200D"])
@pytest.mark.parametrize("n_wrong", [1, 8])
def test_rows_far_ahead_count_as_of_the_latest_outcome(prepared, ahead, n_wrong):
    wrong = NEXT[-n_wrong:].assign(time=NEXT["time"].max() + pd.Timedelta(ahead))
    right = NEXT[:-n_wrong]
    expected = fed(prepared, right, wrong.assign(time=right["time"].max()))
    for batches in ([pd.concat([wrong, right])], [right, wrong, wrong]):
        assert_same_past(fed(prepared, *batches), expected)


def test_a_device_with_a_wrong_clock_never_moves_the_model_s(prepared):
    rows = NEXT[:400]
    rows = rows.assign(time=rows["time"].mask(rows.index % 20 == 1, rows["time"] + pd.Timedelta("200D")))
    for size in (400, 5):
        encoder = fed(prepared, *(rows[start : start + size] for start in range(0, 400, size)))
        assert encoder.latest_outcome == NEXT[:400]["time"].max().timestamp()


@pytest.mark.parametrize("size", [1, 8, 64])
def test_a_feed_that_resumes_gets_in(prepared, size):
    rows = LOG[DAYS == 15][:64]
    encoder = fed(prepared, *(rows[start : start + size] for start in range(0, 64, size)))
    assert encoder.latest_outcome == rows["time"].max().timestamp()
    assert n_outcomes(encoder) == 64


def test_a_replay_passes_over_a_row_far_ahead(prepared):
    wrong = NEXT[:1].assign(time=pd.Timestamp("2026-12-01"))
    clean, spoiled = fed(prepared), fed(prepared)
    expected = replay(clean, table_of(NEXT, clean)).past
    for index, found in replay(spoiled, table_of(pd.concat([wrong, NEXT]), spoiled)).past.items():
        np.testing.assert_equal(found[1:], expected[index])
    assert_same_past(spoiled, clean)


def test_a_file_that_has_no_ledger_loads_and_its_rows_stay_counted_once(prepared, tmp_path):
    expected = fed(prepared, NEXT)
    arrays = {
        f"{n}.past.{k}": array for n, past in expected.counters.items() for k, array in past.arrays.items()
    }
    arrays["digests"] = np.ones(1, np.uint64)
    safetensors.numpy.save_file(arrays | {"checksum": observed._checksum(arrays)}, tmp_path / OBSERVED_FILE)
    assert_same_past(with_observed(fed(prepared), tmp_path), expected)
    intake, _ = observe_in_folder(tmp_path, fed(prepared), table_of(pd.concat([NEXT, ASKED]), expected))
    assert intake.n_new == len(ASKED)
    assert_same_past(with_observed(fed(prepared), tmp_path), fed(prepared, NEXT, ASKED))


def test_the_next_winner_has_the_outcomes_in_crosses_that_the_last_did_not_follow(prepared, tmp_path):
    names = [encoder.field.name for encoder in prepared.encoder.fields]
    crosses = [
        (names.index("topic"), names.index("device")),
        (names.index("time.hour"), names.index("topic")),
    ]
    folder = tmp_path / "model"
    for n_crosses, rows in ((0, NEXT[:1000]), (2, NEXT[500:2000]), (1, NEXT[2000:]), (2, NEXT[:0])):
        with keeping_observed(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            prepared.with_crosses(crosses[:n_crosses]).encoder.save(folder)
        observe_in_folder(folder, Encoder.load(folder), table_of(rows, prepared.encoder), crosses)
    found = with_observed(Encoder.load(folder), folder)
    assert len(found.counters) == len(prepared.encoder.counters) + 2
    assert_same_past(found, fed(prepared, NEXT, encoder=Encoder.load(folder)))


def test_outcomes_outlast_a_kill_while_the_model_is_replaced(prepared, tmp_path):
    folder = tmp_path / "model"
    observe_in_folder(folder, fed(prepared), table_of(NEXT[:1000], prepared.encoder))
    script = f"""
import os, pathlib, shutil
from autoctr.runtime.observed import keeping_observed
with keeping_observed(folder := pathlib.Path({str(folder)!r})):
    shutil.rmtree(folder)
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    folder.mkdir()
    observe_in_folder(folder, fed(prepared), table_of(NEXT[1000:], prepared.encoder))
    with keeping_observed(folder):
        pass
    assert list(tmp_path.rglob("*.safetensors")) == [folder / OBSERVED_FILE]
    assert_same_past(with_observed(fed(prepared), folder), fed(prepared, NEXT))


@pytest.mark.parametrize(
    "parameters",
    [{"model": "trees"}, {"model": "deepfm", "mlp.width": 32, "learning_rate": 0.01, "epochs": 3}],
)
def test_a_stale_model_is_at_the_right_level_and_no_worse_than_a_frozen_one(prepared, tmp_path, parameters):
    stale = []
    for data in (prepared, prepared_from(tmp_path)):
        learner = TrialSettings.from_parameters(parameters | {"past": True}).learner(data.dataset, Findings())
        run = learner.run_on(data.dataset.train, data.dataset.valid, RunOptions())
        run.finish()
        model = ScoringPlan(data.encoder, [Part(1, run.predictor, {})])
        [rows] = model.encoder.encode(table_of(LOG[DAYS > 7], model.encoder), labelled=True)
        logits = model.logits(rows)
        stale.append((final_scores(rows, logits).logloss, np.mean(1 / (1 + np.exp(-logits)))))
    (live_loss, level), (frozen_loss, _) = stale
    assert live_loss < frozen_loss
    assert level == pytest.approx(rows.labels.mean(), rel=0.12)


def test_a_dozen_rows_of_next_year_do_not_move_the_clock(prepared):
    wrong = NEXT[-96::8].assign(time=lambda rows: rows["time"] + pd.Timedelta("200D"))
    assert fed(prepared, NEXT[:-96], wrong).latest_outcome == NEXT[:-96]["time"].max().timestamp()


def test_small_batches_of_a_coarse_log_need_ids_and_then_all_count(tmp_path):
    hourly = LOG[["time", "topic", "click"]].assign(time=LOG["time"].dt.floor("h"))
    splits = write_splits(tmp_path / "log", train=hourly[DAYS < 5], valid=hourly[DAYS == 5])
    coarse = prepare_data(splits, tmp_path, given={"feedback_delay": "2h"})
    rows = hourly[DAYS == 6][1000:1200]
    batches = [rows[start : start + 5] for start in range(0, len(rows), 5)]
    with pytest.raises(InputError, match="Add a column `event_id`, or give all rows of one 'time'"):
        fed(coarse, *batches)
    named = [batch.assign(event_id=batch.index) for batch in batches]
    hours = [hour for _, hour in rows.groupby("time")]
    n_before = len(fed(coarse).ledger.arrays["ledger.times"])
    for advised in ([*named, *named], [*hours, rows]):
        assert len(fed(coarse, *advised).ledger.arrays["ledger.times"]) == n_before + len(rows)
