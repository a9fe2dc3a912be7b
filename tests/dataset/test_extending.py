"""Held-out rows that become training rows are encoded as if they had been such from the start."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from autoctr.dataset.prepared import extended, load_dataset
from autoctr.features.counters import Events
from autoctr.features.target_encoding import N_FOLDS, row_folds, split_off_fold
from autoctr.rows import COUNT, RATE
from autoctr.schema import Schema
from autoctr.values.table import as_table
from tests.support import (
    assert_same_rows,
    click_log,
    prepare_data,
    request_log,
    shop_log,
    timed_log,
    write_splits,
)


def with_rare_values(frame):
    rare = np.random.default_rng(0).zipf(1.5, len(frame)).astype(str)
    lists = "tags" if "tags" in frame else "history"
    return frame.assign(page="p" + pd.Series(rare), **{lists: frame[lists] + "|i" + rare})


@pytest.fixture(params=[click_log, shop_log])
def log(request, tmp_path):
    frame = with_rare_values(request.param(1500))
    parts = {"train": frame[:900], "valid": frame[900:1200], "test": frame[1200:]}
    return frame, prepare_data(write_splits(tmp_path / "log", **parts), tmp_path).with_crosses([(0, 1)])


def test_the_new_encoder_reads_raw_rows_as_the_new_arrays_hold_them(log, tmp_path):
    frame, prepared = log
    new = extended(prepared, 1200, tmp_path / "new")
    [encoded] = new.encoder.encode(as_table(frame[1200:]), labelled=True)
    assert_same_rows(encoded, new.test)
    for ours, theirs in zip(encoded.fields, new.test.fields, strict=True):
        assert ours.tokens is None or np.array_equal(ours.tokens.values, theirs.tokens.values)
    assert len(new.dataset.train) == 1200


def test_values_and_clicks_are_those_of_both_parts_and_of_no_test_row(log, tmp_path):
    frame, prepared = log
    new = extended(prepared, 1200, tmp_path / "new")
    merged = write_splits(tmp_path / "merged", train=frame[:1200], valid=frame[1200:])
    expected = prepare_data(merged, tmp_path, given=prepared.encoder.schema).with_crosses([(0, 1)])
    for ours, theirs in zip(new.encoder.fields, expected.encoder.fields, strict=True):
        if not ours.feature.is_number:  # Its buckets stay.
            ids = ours.vocabulary.lookup(theirs.vocabulary.keys)
            assert (len(ours.vocabulary), len(ours.tokens or ())) == (len(ids), len(theirs.tokens or ()))
            np.testing.assert_equal(ours.vocabulary.counts[ids - 1], theirs.vocabulary.counts)
            np.testing.assert_equal(ours.tallies[ids], theirs.tallies[1:])


def test_side_vectors_follow_their_values(tmp_path):
    vectors = pd.DataFrame({"item": [f"i{n}" for n in range(60)], "v": list(np.eye(60))})
    vectors.to_parquet(tmp_path / "v.parquet")
    given = Schema(columns=[{"name": "item", "role": "category", "vectors": str(tmp_path / "v.parquet")}])
    prepared = prepare_data(shop_log(600), tmp_path, given=given)
    before, after = prepared.test.fields[1], extended(prepared, 540, tmp_path / "new").test.fields[1]
    assert not np.array_equal(before.ids[-50:], after.ids[-50:])
    np.testing.assert_equal(before.vectors[before.ids[-50:]], after.vectors[after.ids[-50:]])


def test_in_a_log_no_rate_holds_a_later_click(tmp_path):
    frame = click_log(2000).assign(time=pd.date_range("2026-01-01", periods=2000, freq="h"))
    flipped = frame.assign(click=np.where(frame.index < 1700, frame["click"], 1 - frame["click"]))
    rates = []
    for name, log in {"a": frame, "b": flipped}.items():
        new = extended(prepare_data(log, tmp_path / name), 1800, tmp_path / name / "new")
        rates.append(new.dataset.train.fields[2].signals[:, RATE])
    np.testing.assert_equal(rates[0][:1701], rates[1][:1701])
    assert (rates[0][1750:] != rates[1][1750:]).any()


@pytest.fixture(scope="module", params=[None, "2h"])
def counted(request, tmp_path_factory):
    frame, folder = timed_log(30_000), tmp_path_factory.mktemp("counted")
    old = prepare_data(frame, folder, given=Schema(feedback_delay=request.param)).with_crosses([(1, 2)])
    return frame, old, extended(old, 27_000, folder / "new")


def test_counters_go_on_over_the_added_rows_and_serve_the_test_rows_as_they_are_stored(counted):
    frame, old, new = counted
    assert len(new.encoder.counters) == 3
    for index, counters in new.encoder.counters.items():
        at_once = counters.with_arrays({})
        events = Events.of(old.times[:27_000], old.rows.labels[:27_000])
        at_once.add(old.keys(index)[:27_000], events)
        np.testing.assert_equal(counters.arrays, at_once.arrays)
    [served] = new.encoder.encode(as_table(frame[27_000:27_100]), labelled=True)
    for ours, theirs in zip(served.fields, new.test[:100].fields, strict=True):
        np.testing.assert_equal(ours.past, theirs.past)
    assert_same_rows(served, new.test[:100])


def test_the_training_rows_are_not_written_again(counted):
    _, old, new = counted
    arrays = (np.load(path) for path in new.extension.folder.glob("*.npy"))
    assert max(map(len, arrays)) == 6000
    for before, after in zip(old.dataset.train.fields, new.rows[:24_000].fields, strict=True):
        np.testing.assert_equal(before.past, after.past)


def test_workers_read_the_same_rows_with_or_without_the_folder(counted):
    _, old, new = counted
    on_another_node = load_dataset(old.folder, new.encoder.crosses, new.facts)
    for data in (pickle.loads(pickle.dumps(new.reference)), on_another_node):
        assert_same_rows(data.train, new.dataset.train)


def test_a_folds_labels_reach_no_input_of_its_model(data):
    is_held_out = row_folds(data.train) == 2
    train, held_out = split_off_fold(data, 2)
    assert (len(train), len(held_out)) == ((~is_held_out).sum(), is_held_out.sum())
    np.testing.assert_equal(
        held_out.fields[2].signals[:, COUNT], data.train.fields[2].signals[is_held_out, COUNT]
    )
    # With no weight, the held-out rows add nothing to a rate, and their fold stays as it is.
    unweighted = replace(data.train, weights=(~is_held_out).astype(np.float32))
    for ours, theirs in zip(
        (train, held_out), split_off_fold(replace(data, train=unweighted), 2), strict=True
    ):
        assert_same_rows(ours, theirs)
    assert np.corrcoef(held_out.fields[2].signals[:, RATE], held_out.labels)[0, 1] > 0.1


def test_a_request_lies_in_one_fold(tmp_path):
    rows = prepare_data(request_log(), tmp_path, request="x7").dataset.train
    folds = pd.Series(row_folds(rows))
    assert (folds.nunique(), folds.groupby(rows.units).nunique().max()) == (N_FOLDS, 1)
