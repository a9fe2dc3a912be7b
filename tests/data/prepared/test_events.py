import numpy as np
import pandas as pd
import pytest

from autoctr.data.arrays import HISTORY, ITEM, SEEN
from autoctr.errors import InputError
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
    assert named(prepared, prepared.test) == sorted((own[-1], *own[:-1]) for own in events)
    assert named(prepared, prepared.valid) == sorted((own[-2], *own[:-2]) for own in events)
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
    later = log.sort_values("time")[-prepared.facts.n_test :]
    assert [own[0] for own in named(prepared, prepared.test)] == sorted(later.groupby("user")["item"].first())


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
