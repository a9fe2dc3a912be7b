import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.errors import InputError
from autoctr.features.histories import build_history
from autoctr.io.readers.formats import open_table
from autoctr.schema import Column, Schema
from autoctr.values.table import as_table
from tests.support import assert_same_rows, prepare_data, real_data, shop_log

BUILT = {"name": "seen", "role": "history", "of": "item", "user": "user", "time": "time"}
events = st.tuples(
    st.integers(0, 3), st.integers(0, 5), st.sampled_from([0, 1, 2, 3.5, np.nan]), st.booleans()
)


@given(st.lists(events, min_size=1, max_size=40), st.sampled_from(["clicks", "all"]), st.integers(1, 6))
def test_a_built_history_holds_the_latest_strictly_earlier_events_of_its_user(log, kind, limit):
    users, items, times, labels = map(np.array, zip(*log, strict=True))
    column = Column(**BUILT, events=kind, max_length=limit)
    built = build_history(
        column, users.astype(np.uint64), items.astype(np.uint64), times.astype(float), labels, [len(log)]
    )
    for row, (user, _, time, _) in enumerate(log):
        earlier = [
            e for e in log if user and e[0] == user and e[2] < time and e[1] and (e[3] or kind == "all")
        ]
        assert (
            built[row : row + 1].values.tolist()
            == [e[1] for e in sorted(earlier, key=lambda e: e[2])][-limit:]
        )


def test_a_built_history_is_encoded_as_the_one_that_a_prediction_row_holds(tmp_path):
    frame = shop_log(2000).drop(columns="history").assign(time=1.7e9 + np.arange(2000))
    prepared = prepare_data(frame, tmp_path, given=Schema(columns=[BUILT]))
    last = frame.iloc[-1]
    earlier = frame[(frame["user"] == last["user"]) & (frame["click"] == 1) & (frame["time"] < last["time"])]
    with pytest.raises(InputError, match="a row to score must hold it: the user's earlier values of 'item'"):
        next(prepared.encoder.encode(as_table(frame[-1:]), labelled=False))
    row = as_table(frame[-1:].assign(seen="|".join(earlier["item"])))
    tokens = next(prepared.encoder.encode(row, labelled=False)).fields[-1].tokens.values
    assert len(tokens) == len(earlier) > 2
    np.testing.assert_equal(tokens, prepared.rows[-1:].fields[-1].tokens.values)
    assert prepared.examples.names[-1] == "seen"


def test_a_list_of_another_columns_values_is_its_history_as_text_or_as_lists(tmp_path):
    frame = shop_log(2000).rename(columns={"history": "x"})
    as_text = prepare_data(frame, tmp_path)
    as_lists = prepare_data(frame.assign(x=frame["x"].str.split("|")), tmp_path)
    assert (as_text.encoder.schema.named("x").of, as_text.dataset.counts[-1].history_of) == ("item", 1)
    assert_same_rows(as_text.rows, as_lists.rows)
    np.testing.assert_equal(as_text.rows.fields[-1].tokens.values, as_lists.rows.fields[-1].tokens.values)


def test_ids_that_merely_overlap_make_no_history():
    schema = infer_schema(open_table(real_data("beauty") / "train.csv.gz"), Roles(label="clicked"))
    assert [(column.role, column.of) for column in schema.columns[-2:]] == [
        ("list", None),
        ("history", "item_id"),
    ]


def test_a_history_shares_its_fields_ids_and_keeps_its_latest_events(tmp_path):
    encoder = prepare_data(shop_log(2000), tmp_path).encoder
    histories = ["i5|never seen|i7", "", None, "|".join(["i5"] * 5000 + ["i7"])]
    frame = pd.DataFrame({"user": "u1", "item": ["i5", "i7", "i5", "i5"], "history": histories})
    _, item, history = next(encoder.encode(as_table(frame), labelled=False)).fields
    assert history.tokens.lengths.tolist() == [3, 0, 0, 256]
    assert history.tokens.values[[0, 1, 2, -1]].tolist() == [item.ids[0], 0, item.ids[1], item.ids[1]]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"name": "history", "role": "history"}, "a history needs `of`"),
        ({"name": "history", "role": "history", "of": "itme"}, "did you mean 'item'"),
        ({"name": "history", "role": "history", "of": "click"}, "needs a category as its `of`"),
        ({"name": "history", "role": "list", "of": "item"}, "are for the role `history`"),
        (BUILT | {"time": None}, "both `user` and `time`"),
        (BUILT | {"time": "user"}, "needs a time as its `time`"),
        (BUILT | {"name": "History"}, "give the history to build another name"),
        (BUILT | {"max_length": 10**6}, "less than or equal to 4096"),
    ],
)
def test_a_bad_history_entry_names_its_fault(column, message):
    with pytest.raises(InputError, match=message):
        infer_schema(as_table(shop_log(500)), Roles(given=Schema.from_user({"columns": [column]}, "")))


def test_under_a_random_split_no_held_out_label_reaches_an_earlier_part(tmp_path):
    users, items = np.ones(90, np.uint64), np.arange(1, 91, dtype=np.uint64)
    times = np.random.default_rng(0).permutation(90).astype(float)
    built = build_history(Column(**BUILT), users, items, times, np.ones(90), [50, 70, 90])
    assert built[:50].values.max() <= 50
    assert built[50:70].values.max() <= 70 < built[70:].values.max()

    frame = shop_log(2000).drop(columns="history").assign(time=1.7e9 + np.arange(2000))
    prepared = prepare_data(frame, tmp_path, given=Schema(columns=[BUILT], split={"by": "random"}))
    train = prepared.dataset.train
    most_clicks = np.bincount(train.fields[0].ids, train.labels)[train.fields[0].ids]
    assert (train.fields[-1].tokens.lengths <= most_clicks - train.labels).all()


def test_a_built_history_is_cut_at_the_same_length_in_training_and_prediction(tmp_path):
    frame = (
        shop_log(2000).drop(columns="history").assign(time=1.7e9 + np.arange(2000), user=["a", "b"] * 1000)
    )
    prepared = prepare_data(frame, tmp_path, given=Schema(columns=[BUILT]))
    row = as_table(frame[-1:].assign(seen="|".join(frame["item"][:200])))
    history = next(prepared.encoder.encode(row, labelled=False)).fields[-1]
    assert history.tokens.lengths[0] == prepared.rows.fields[-1].tokens.lengths[-1] == 64
    assert history.ids[0] == prepared.rows.fields[-1].ids[-1]


def growing_histories(n_users=400):
    """Each user's clicks, in a shuffled file. A row's history holds all the clicks before it."""
    random = np.random.default_rng(0)
    rows = []
    for user in range(n_users):
        clicks = [f"i{item}" for item in random.integers(60, size=random.integers(3, 12))]
        for step in range(1, len(clicks)):
            for click, item in ((1, clicks[step]), (0, f"i{random.integers(60)}")):
                rows.append((click, f"u{user}", item, "|".join(clicks[:step])))
    return pd.DataFrame(rows, columns=["click", "userID", "item", "history"]).sample(frac=1, random_state=0)


def test_with_no_time_each_users_longest_histories_are_held_out(tmp_path):
    prepared = prepare_data(growing_histories(), tmp_path)
    facts, rows = prepared.facts, prepared.rows
    assert facts.split == "by each user's latest rows (the longest history)"
    assert facts.warnings == ()
    assert facts.n_valid / len(rows) == pytest.approx(0.1, abs=0.01)
    assert facts.n_test / len(rows) == pytest.approx(0.1, abs=0.01)
    parts = np.repeat([0, 1, 2], [facts.n_train, facts.n_valid, facts.n_test])
    placed = pd.DataFrame(
        {"user": rows.fields[0].ids, "length": rows.fields[-1].tokens.lengths, "part": parts}
    )
    known = placed[placed["user"].isin(placed["user"][parts == 0])].sort_values(["length", "part"])
    assert known.groupby("user")["part"].is_monotonic_increasing.all()
    assert known.groupby(["user", "length"])["part"].nunique().max() == 1


def test_growing_histories_with_no_known_user_stop_a_search_until_the_split_is_named(tmp_path):
    frame = growing_histories().rename(columns={"userID": "who"})
    (objection,) = prepare_data(frame, tmp_path).facts.objections
    assert "--split-by who" in objection
    by_user, shuffled = (
        prepare_data(frame, tmp_path, given=Schema(split={"by": by})).facts for by in ("who", "random")
    )
    assert (by_user.split_kind, by_user.objections, by_user.warnings) == ("column", (), ())
    assert (shuffled.objections, len(shuffled.warnings)) == ((), 1)


def test_histories_that_do_not_grow_are_split_at_random(tmp_path):
    facts = prepare_data(shop_log().drop(columns="user"), tmp_path).facts
    assert (facts.split, facts.objections, facts.warnings) == ("at random", (), ())
