import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.errors import InputError
from autoctr.features.categories import Field
from autoctr.features.target_encoding import Outcomes
from autoctr.rows import COUNT, RATE, UNKNOWN_ID, VALUE, Rows
from autoctr.values.table import as_table
from tests.support import click_log, prepare_data, real_data, write_splits


def test_one_file_is_split_at_random_with_both_classes_everywhere(prepared):
    facts = prepared.facts
    assert (facts.n_train, facts.n_valid, facts.n_test, facts.split) == (3200, 400, 400, "at random")
    assert prepared.test.labels.mean() == pytest.approx(facts.click_rate, abs=0.005)


def test_a_time_column_splits_by_time_and_keeps_ties_together(tmp_path):
    days = np.random.default_rng(0).integers(20, size=2000)
    frame = click_log(2000).assign(
        born="1990-01-01", at=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    )
    facts = prepare_data(frame, tmp_path).facts
    assert (facts.split, facts.n_train, facts.n_test) == (
        "by time (at)",
        (days < 16).sum(),
        (days >= 18).sum(),
    )


def test_given_splits_are_kept_and_only_training_rows_are_counted(tmp_path):
    valid = click_log(200, seed=1).assign(site="new")
    prepared = prepare_data(write_splits(tmp_path / "set", train=click_log(500), valid=valid), tmp_path)
    assert (prepared.facts.split, prepared.facts.n_test) == ("as given", 0)
    np.testing.assert_equal(prepared.dataset.valid.labels, valid["click"].to_numpy())
    site = prepared.dataset.valid.fields[2]
    assert (site.ids == UNKNOWN_ID).all()
    assert not site.signals.any()


def test_ids_fall_by_count(data):
    for field, counts in zip(data.train.fields, data.counts, strict=True):
        np.testing.assert_equal(np.bincount(field.ids)[1:], counts.ids)
        assert (np.diff(counts.ids) <= 0).all()


def test_prediction_encodes_as_preparing_did_crosses_included(tmp_path):
    valid = click_log(300, seed=1)
    prepared = prepare_data(write_splits(tmp_path / "set", train=click_log(900), valid=valid), tmp_path)
    crossed = prepared.with_crosses([(0, 1), (0, 2, 3, 4)])
    encoded = next(crossed.encoder.encode(as_table(valid[valid.columns[::-1]]), labelled=False))
    assert [field.name for field in crossed.dataset.counts[-2:]] == [
        "user x ad",
        "user x site x price x tags",
    ]
    for ours, stored in zip(encoded.fields, crossed.dataset.valid.fields, strict=True):
        np.testing.assert_equal(ours.ids, stored.ids)
        np.testing.assert_equal(ours.signals, stored.signals)


def test_a_cross_with_too_many_values_keeps_the_frequent_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("autoctr.features.categories.MAX_CROSS_VALUES", 50)
    data = prepare_data(click_log(2000), tmp_path).with_crosses([(0, 1, 2)]).dataset
    cross = data.train.fields[-1]
    assert cross.ids.max() == len(data.counts[-1].ids) == 50
    assert not cross.signals[cross.ids == UNKNOWN_ID].any()


def test_a_numbers_signal_rises_with_it_and_is_finite(prepared):
    signals = prepared.encoder.fields[3].encode(np.array([-1e30, 0.3, 1, 3, 1e30, np.nan])).signals[:, VALUE]
    assert (np.diff(signals[:5]) > 0).all()
    assert signals[5] == 0


@given(st.floats(0.2, 0.99), st.integers(0, 99))
def test_a_common_number_has_a_bucket_to_itself(share, seed):
    random = np.random.default_rng(seed)
    values = np.where(random.random(2000) < share, 0, random.normal(size=2000))
    outcomes = Outcomes(Rows((), (np.arange(2000) % 2).astype(np.uint8)), seed)
    _, rows = Field(name="x", kind="number").unfitted.fit(outcomes, values)
    assert set(rows.ids[values == 0]).isdisjoint(rows.ids[values != 0])


def test_a_lone_value_looks_like_an_unseen_one(tmp_path):
    frame = click_log(1000).assign(device=[f"d{min(row, 800)}" for row in range(1000)])
    data = prepare_data(frame, tmp_path).dataset
    device = data.train.fields[-1]
    assert not device.signals[device.ids > 1][:, [RATE, COUNT]].any()


def test_a_rate_that_leaks_in_reverse_is_dropped(tmp_path):
    users, labels = np.repeat(np.arange(1, 501), 4), np.tile([0, 1], 1000)
    frame = pd.DataFrame({"click": labels, "user_id": users, "item": 2 * (users % 5) + labels * (users % 2)})
    rows = prepare_data(write_splits(tmp_path / "set", train=frame, valid=frame), tmp_path).rows
    assert [field.signals[:, RATE].any() for field in rows.fields] == [False, True]


def test_the_cache_follows_content_and_settings(tmp_path):
    frame = click_log(300)
    first = prepare_data(frame, tmp_path).folder
    written_at = (first / "labels.npy").stat().st_mtime_ns
    assert (prepare_data(frame, tmp_path).folder / "labels.npy").stat().st_mtime_ns == written_at
    others = [prepare_data(frame, tmp_path, seed=1), prepare_data(frame, tmp_path, drop=["ad"])]
    assert len({first, *(other.folder for other in others), prepare_data(frame[1:], tmp_path).folder}) == 4


def test_constant_columns_are_dropped_with_the_reason(tmp_path):
    column = prepare_data(click_log(300).assign(app="ours"), tmp_path).encoder.schema.columns[-1]
    assert (column.role, column.reason) == ("ignored", "constant in training rows")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (click_log(100).assign(click=0), "only one class in the data: 0 of 100"),
        (click_log(100).assign(click=[1] + [0] * 99), "only one class in the training rows"),
        (click_log(100)[["click"]].assign(app="ours"), "no column is left"),
    ],
)
def test_data_with_nothing_to_learn(frame, message, tmp_path):
    with pytest.raises(InputError, match=message):
        prepare_data(frame, tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "sizes", "roles"),
    [
        ("avazu", {}, (47_880, 6840, 13_681), {"id": "id", "hour": "time", "C14": "category"}),
        ("avazu-kaggle", {}, (9001, 999, 0), {"hour": "time"}),
        ("criteo", {}, (27_554, 3936, 7873), {"Label": "label", "I13": "number", "C1": "category"}),
        ("criteo/valid.txt.gz", {}, (3150, 393, 393), {"I1": "number"}),
        ("frappe", {}, (50_000, 7722, 28_860), {"cost": "category"}),
        ("movielens", {"label": "liked"}, (70_000, 10_000, 20_000), {"genres": "list", "time": "time"}),
    ],
)
def test_real_sets(name, options, sizes, roles, tmp_path):
    prepared = prepare_data(real_data(name), tmp_path, **options)
    assert (prepared.facts.n_train, prepared.facts.n_valid, prepared.facts.n_test) == sizes
    assert roles.items() <= {column.name: column.role for column in prepared.encoder.schema.columns}.items()


def test_a_cache_with_any_file_cut_short_or_lost_is_made_again(tmp_path):
    frame = click_log(300).assign(w=np.arange(300) % 3 + 1)

    def prepare():
        return prepare_data(frame, tmp_path, weight="w").with_crosses([(0, 1)])

    files = sorted(prepare().folder.parent.glob("data*/*"))
    contents = [file.read_bytes() for file in files]
    for file, content in zip(files, contents, strict=True):
        if file.name[0] in "1234":
            continue
        file.unlink()
        if file.name != "weights.npy":
            file.write_bytes(content[: len(content) // 2])
        prepare()
        assert file.read_bytes() == content


def test_a_sample_of_alternating_validation_rows_has_both_classes(tmp_path, monkeypatch):
    monkeypatch.setattr("autoctr.dataset.prepared.MAX_VALID_ROWS", 100)
    valid = click_log(102).assign(click=[0, 1] * 51)
    data = prepare_data(write_splits(tmp_path / "set", train=click_log(300), valid=valid), tmp_path).dataset
    assert len(data.valid) == 100
    assert 0.45 < data.valid.labels.mean() < 0.55


def test_mapped_fields_hold_no_file_open(tmp_path):
    n_open = psutil.Process().num_fds()
    prepared = prepare_data(click_log(300), tmp_path)
    assert psutil.Process().num_fds() - n_open < len(prepared.rows.fields)
