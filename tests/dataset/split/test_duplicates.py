import numpy as np
import pandas as pd
import pytest

from tests.support import click_log, prepare_data, request_log, write_splits

START = pd.Timestamp("2024-03-01")


def events(seed=0, n_rows=1500):
    """Nothing can be learned, and `amount` tells the events apart."""
    random = np.random.default_rng(seed)
    columns = {"user": random.integers(700, size=n_rows), "ad": random.integers(40, size=n_rows)}
    return pd.DataFrame(columns).assign(
        amount=(seed * n_rows + random.permutation(n_rows)) / 4, click=random.random(n_rows) < 0.2
    )


EVENTS = events().assign(tag=[f"t{n}" for n in range(1500)])
TWICE = pd.concat([EVENTS, EVENTS])
LOADED = START + pd.to_timedelta(np.arange(3000), "h")


@pytest.mark.parametrize(
    "frame",
    [
        TWICE,
        TWICE.sample(frac=1, random_state=0).assign(row=[f"r{n}" for n in range(3000)]),
        EVENTS.loc[EVENTS.index.repeat(4)],
        pd.concat([EVENTS, EVENTS[:200]]),
        pd.concat([EVENTS, *[EVENTS[EVENTS["click"]]] * 3]),
        TWICE.assign(**{"Unnamed: 0": [*range(1500), *np.roll(range(1500), 7)]}),
        TWICE.assign(source=np.repeat(["a.csv", "b.csv"], 1500)),
        TWICE.assign(when=np.tile(LOADED[:1500], 2), loaded_at=LOADED),
    ],
    ids=["twice", "row ids", "adjacent", "a few", "more clicks", "two indexes", "two files", "load time"],
)
def test_repeated_rows_stay_in_one_part_and_tell_nothing_of_each_other(frame, tmp_path):
    prepared = prepare_data(frame, tmp_path)
    facts = prepared.facts
    assert (sum(facts.sizes), facts.objections, facts.ranked_within) == (len(frame), (), None)
    assert len(np.unique(prepared.rows.units)) == len(EVENTS)
    parts = np.repeat([0, 1, 2], facts.sizes)
    assert pd.Series(parts).groupby(prepared.rows.units).nunique().max() == 1
    assert prepared.encoder.schema.named("tag").role == "id"
    assert facts.column_aucs["user"] < 0.56


def test_a_thin_sample_tells_an_id_from_a_category_that_it_seldom_sees_twice(tmp_path, monkeypatch):
    monkeypatch.setattr("autoctr.dataset.split.duplicates._MAX_ROWS", 1000)
    rows = range(15_000)
    frame = events(n_rows=len(rows)).assign(tag=[f"t{n}" for n in rows], owner=[f"o{n % 9000}" for n in rows])
    schema = prepare_data(pd.concat([frame] * 3), tmp_path).encoder.schema
    assert (schema.named("tag").role, schema.named("owner").role) == ("id", "category")


def test_a_copy_under_a_later_time_is_left_out(tmp_path):
    facts = prepare_data(TWICE.assign(when=LOADED), tmp_path).facts
    assert (facts.split, facts.sizes) == ("by time (when)", (1200, 150, 150))


def test_copies_of_held_out_rows_do_not_train(tmp_path):
    valid = pd.concat([events()[:100], events(1, 200).assign(amount=0.1)])
    prepared = prepare_data(write_splits(tmp_path / "set", train=events(), valid=valid), tmp_path)
    assert prepared.facts.sizes == (1400, 300, 0)
    same = prepare_data(write_splits(tmp_path / "same", train=events(), valid=events()), tmp_path)
    assert "Give all rows as one file" in same.facts.objections[0]


def test_a_request_that_is_copied_under_a_new_id_joins_the_first(tmp_path):
    log = request_log(600, 3).assign(price=np.arange(1800) / 4)
    prepared = prepare_data(pd.concat([log, log.assign(x7=log["x7"] + "b")]), tmp_path, request="x7")
    assert (len(np.unique(prepared.rows.units)), len(np.unique(prepared.rows.groups))) == (600, 1200)


def revisits():
    """Users meet the same few ads again, and click anew each time."""
    frame = events(n_rows=3000).drop(columns="amount")
    return frame.assign(ad=frame["user"] % 37 + frame["ad"] % 2)


@pytest.mark.parametrize(
    "frame",
    [
        click_log(2000)[["click", "user", "ad"]].assign(campaign=lambda frame: frame["ad"] // 2),
        events(n_rows=6000).drop(columns="amount"),
        revisits(),
        revisits().assign(when=LOADED),
    ],
    ids=["coarse columns", "by chance", "revisits", "later revisits"],
)
def test_rows_that_are_only_alike_are_split_freely(frame, tmp_path):
    prepared = prepare_data(frame, tmp_path)
    assert (prepared.rows.units, len(prepared.rows)) == (None, len(frame))
