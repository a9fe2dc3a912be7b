import numpy as np
import pandas as pd
import pytest

from autoctr.errors import InputError
from autoctr.rows import HISTORY, ITEM, SEEN
from tests.retrieval import ITEMS, N_ITEMS, event_log, prepare_events


def named(prepared, rows):
    """Each row's chosen item, and the items before it."""
    names = np.array(prepared.encoder.catalogue.names.to_pylist())
    lists = rows.fields[HISTORY].tokens
    histories = np.split(names[lists.values - 1], lists.offsets[1:-1])
    return sorted(
        (chosen, *history)
        for chosen, history in zip(names[rows.fields[ITEM].ids - 1], histories, strict=True)
    )


def test_each_users_last_event_tests_and_the_one_before_validates(tmp_path):
    log = event_log(50)
    prepared = prepare_events(log.sample(frac=1, random_state=0), tmp_path, order="step")
    events = log.groupby("user")["item"].agg(list)
    assert named(prepared, prepared.test) == sorted((items[-1], *items[:-1]) for items in events)
    assert named(prepared, prepared.valid) == sorted((items[-2], *items[:-2]) for items in events)
    assert prepared.encoder.catalogue.vocabulary.counts.sum() == len(log) - 100 == len(prepared.dataset.train)
    in_rows = prepare_events(log, tmp_path)
    assert named(prepared, prepared.test) == named(in_rows, in_rows.test)


def test_a_time_splits_at_one_moment_and_scores_each_users_first_event_after_it(tmp_path):
    log = event_log(200).drop(columns="step")
    log["time"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(
        np.random.default_rng(0).permutation(len(log)), "h"
    )
    prepared = prepare_events(log, tmp_path)
    assert prepared.facts.split == "by time (time)"
    log = log.sort_values("time")
    later = log[-prepared.facts.n_test :][log.duplicated("user")[-prepared.facts.n_test :]]
    assert [items[0] for items in named(prepared, prepared.test)] == sorted(
        later.groupby("user")["item"].first()
    )


def test_only_positive_rows_are_events_and_a_side_table_adds_items_and_traits(tmp_path):
    log = event_log(100).assign(click=1)
    shown = pd.concat([log, log.assign(click=0, item="i999")])
    prepared = prepare_events(shown, tmp_path, order="step", join=ITEMS)
    catalogue = prepared.encoder.catalogue
    assert len(prepared.rows) == len(log)
    assert sorted(catalogue.names.to_pylist()) == sorted(ITEMS["item"])
    shelves = pd.Series(catalogue.items.traits[1:, 0]).groupby(
        [int(name[1:]) // 15 for name in catalogue.names.to_pylist()]
    )
    assert (shelves.nunique() == 1).all()
    assert shelves.first().nunique() == N_ITEMS // 15 + 1


def test_a_repeated_item_is_scored_only_if_seen_ones_may_be_recommended(tmp_path):
    log = event_log(50)
    log = pd.concat([log, log[:1].assign(step=99)])
    assert len(prepare_events(log, tmp_path, order="step").test) == 49
    kept = prepare_events(log, tmp_path, order="step", keep_seen=True).test
    assert (len(kept), len(kept.fields[SEEN].tokens.values)) == (50, 0)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"item": None}, "--user COLUMN and --item"),
        ({}, {"item": "user"}, "different columns"),
        ({}, {"item": "itme"}, "did you mean 'item'"),
        ({}, {"task": ()}, "--user goes with --task retrieval"),
        ({}, {"weight": "step"}, "--weight does not apply"),
        ({"click": 0}, {}, "no events"),
        ({"item": 2.0**60}, {}, "row 1, column 'item': this id has lost digits"),
        ({}, {"roles": {"step": "number"}}, "leave out that of 'step'"),
        (
            {"step": lambda log: log["step"].mask(log.index == 3)},
            {"order": "step"},
            "row 4.*place in the order",
        ),
        ({"user": lambda log: log.index}, {}, "no validation|no test"),
    ],
)
def test_bad_input_is_named(tmp_path, change, options, message):
    with pytest.raises(InputError, match=message):
        prepare_events(event_log(50).assign(**change), tmp_path, **options)


def sessions(n_sessions=200, length=4):
    """Short visits on one of 20 days, each of random items."""
    random = np.random.default_rng(0)
    rows = [
        (session, item, pd.Timestamp("2024-03-01") + pd.Timedelta(days=session % 20, minutes=step))
        for session in range(n_sessions)
        for step, item in enumerate(random.choice(200, length, replace=False))
    ]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def test_a_held_out_session_is_scored_on_its_first_event_that_has_an_earlier_one(tmp_path):
    log = sessions()
    prepared = prepare_events(log, tmp_path)
    assert prepared.facts.split_kind == "time"
    newest = log[log["user"] % 20 >= 18].groupby("user")["item"].agg(list)
    assert named(prepared, prepared.test) == sorted((items[1], items[0]) for items in newest)


@pytest.mark.parametrize("options", [{}, {"split_by": "user"}, {"drop": "time"}])
@pytest.mark.parametrize("sort", [lambda items: items, lambda items: -items, lambda items: items.astype(str)])
def test_the_way_that_a_file_is_sorted_tells_nothing_of_the_next_item(tmp_path, options, sort):
    log = sessions(length=8).assign(
        time=lambda log: log["time"].dt.floor("D"), place=lambda log: sort(log["item"])
    )
    log = log.sort_values(["time", "user", "place"]).drop(columns="place")
    prepared = prepare_events(log, tmp_path, **options)
    train = prepared.dataset.train
    steps = pd.DataFrame([(row[0], row[-1]) for row in named(prepared, train) if len(row) > 1])
    assert (sort(steps[0]) > sort(steps[1])).mean() == pytest.approx(0.5, abs=0.05)


def test_tied_events_are_prepared_alike_in_any_order_and_repeats_do_not_cling_together(tmp_path):
    log = sessions(length=8).assign(time=lambda log: log["time"].dt.floor("D"))
    log = pd.concat([log, log]).sort_values(["user", "item"])
    first, second = (prepare_events(rows, tmp_path, keep_seen=True) for rows in (log, log[::-1]))
    assert named(first, first.rows) == named(second, second.rows)
    assert np.mean([row[0] == row[-1] for row in named(first, first.rows) if len(row) > 1]) < 0.1


def test_a_log_that_leaves_nothing_to_score_has_advice_that_works(tmp_path):
    log = sessions()
    lone = log[(log["user"] % 20 < 10) | ~log.duplicated("user")]
    with pytest.raises(InputError, match="pass --split-by user"):
        prepare_events(lone, tmp_path)
    assert len(prepare_events(lone, tmp_path, split_by="user").test) == 100
    with pytest.raises(InputError, match="pass --keep-seen"):
        prepare_events(log.assign(item=log["user"]), tmp_path)
    assert len(prepare_events(log.assign(item=log["user"]), tmp_path, keep_seen=True).test) == 20


def test_a_side_tables_column_has_its_declared_or_chosen_role_and_a_dropped_one_is_not_read(tmp_path):
    def schema_with(heading, **options):
        years = [*range(1700, 1900), "1.23457E+11", *range(1900, 2004)]
        items = pd.DataFrame({"item:token": ITEMS["item"], heading: years})
        items.to_csv(tmp_path / "films.item", sep="\t", index=False)
        return prepare_events(event_log(50), tmp_path, join=tmp_path / "films.item", **options).encoder.schema

    with pytest.raises(InputError, match=r"films\.item, data row 201, column 'year'.*--role year=number"):
        schema_with("year:token")
    assert schema_with("year:token", roles={"year": "number"}).named("year").role == "number"
    assert schema_with("year:token", drop="year").named("year").role == "ignored"
    assert schema_with("year:float").named("year").role == "number"


def test_a_side_table_that_writes_the_items_otherwise_adds_no_second_set_of_them(tmp_path):
    shouted = ITEMS.assign(item=ITEMS["item"].str.upper())
    catalogue = prepare_events(event_log(50), tmp_path, join=shouted).encoder.catalogue
    assert len(catalogue.names) == len(ITEMS)
    assert catalogue.items.traits[1:, 0].all()
