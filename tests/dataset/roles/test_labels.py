import numpy as np
import pandas as pd
import pytest

from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.errors import InputError
from autoctr.rows import RATE, rate_signals
from autoctr.schema import Schema
from autoctr.tasks.ranking_metrics import auc
from autoctr.values.table import as_table
from tests.support import assert_same_rows, outcome_log, prepare_data, write_splits

SEVERAL = {"label": "click", "other_labels": ["bought", "spend", "shelf"]}


def label_of(values, name="y", **options):
    table = as_table(pd.DataFrame({"site": "news", name: values}))
    return infer_schema(table, Roles(label=name, **options)).label


@pytest.mark.parametrize(
    ("values", "name", "task"),
    [
        ([0, 1] * 20, "y", "binary"),
        ([0] * 95 + [12.5, 3, 99, 7, 20], "y", "amount"),
        (list(range(100, 900, 7)), "y", "amount"),
        ([0, 5, 10, 20] * 9, "spend", "amount"),
        (["$1,200.50", "$0", "$3.99", "$12"] * 9, "y", "amount"),
        (pd.to_timedelta(range(40), "s"), "y", "amount"),
        ([0, 1, 2] * 9, "y", "class"),
        ([1, 2, 3, 4, 5] * 9, "rating", "class"),
        (list(range(30)) * 9, "shelf_id", "class"),
        (["yes", "no", "maybe"] * 9, "y", "class"),
    ],
)
def test_the_kind_is_guessed_with_a_reason(values, name, task):
    label = label_of(values, name)
    assert label.task == task
    assert task == "binary" or task in label.reason


@pytest.mark.parametrize(
    ("values", "name", "message"),
    [
        ([0, 1, 0, 0] * 10 + [2], "y", "row 41"),
        ([0, 1, 0, 0] * 50 + [2, 2, 3, 2], "y", "row 201"),
        ([0] * 500 + [1, 2], "y", "row 502"),
        (["yes", "no"] * 20 + ["ys"], "y", "row 41"),
        (["view", "buy"] * 9, "y", "--positive"),
        ([0, 1, 2, 3] * 9, "clicks", "--impressions"),
        ([0, 0.25, 0.5] * 9, "y", "--task amount"),
        ([*np.arange(40) * 1.5, -3], "y", "row 41.*from 0"),
        ([*np.arange(40) * 1.5, None], "y", "row 41.*missing"),
        ([*"abc" * 9, "Y"], "y", "header.*repeated"),
    ],
)
def test_what_may_be_a_faulty_label_is_refused(values, name, message):
    with pytest.raises(InputError, match=message):
        label_of(values, name)


def test_the_user_settles_the_kind():
    assert label_of([0, 1, 2] * 9, task=["amount"]).task == "amount"
    assert label_of([" Buy", "view", "buy"] * 9, task=["class"]).classes == ("Buy", "view")
    with pytest.raises(InputError, match=r"row 3.*'2' is not a label"):
        label_of([0, 1, 2] * 9, task=["binary"])
    with pytest.raises(InputError, match="more than 100 classes"):
        label_of(range(200), task=["class"])
    with pytest.raises(InputError, match="--negative-rate needs a single, binary"):
        label_of([0, 1, 2] * 9, negative_rate=0.5)


def test_labels_keep_their_order_through_a_schema_file(tmp_path):
    prepared = prepare_data(outcome_log(), tmp_path, label="spend", other_labels=["bought", "shelf", "click"])
    (tmp_path / "schema.yaml").write_text(prepared.encoder.schema.to_yaml())
    again = prepare_data(outcome_log(), tmp_path, given=Schema.read(tmp_path / "schema.yaml"))
    assert again.rows.outputs == prepared.rows.outputs
    assert again.rows.outputs.names == ("spend", "bought", "shelf", "click")
    assert [column.name for column in again.encoder.columns] == ["user", "ad", "site", "price", "tags"]


def test_a_funnel_is_found_even_if_it_is_blank_without_a_click_and_only_if_it_holds(tmp_path):
    frame = outcome_log()
    whole = prepare_data(frame, tmp_path, **SEVERAL)
    blank = prepare_data(frame.assign(bought=frame["bought"].where(frame["click"] == 1)), tmp_path, **SEVERAL)
    assert whole.rows.outputs.steps_before == (None, 0, None, None)
    assert "'bought' never occurs without 'click'" in " ".join(whole.facts.notes)
    np.testing.assert_equal(blank.rows.all_labels, whole.rows.all_labels)
    frame.loc[frame.index[frame["click"] == 0][:9], "bought"] = 1
    assert prepare_data(frame, tmp_path, **SEVERAL).encoder.schema.labels[1].after is None


def test_an_amount_is_encoded_by_the_log_of_its_smoothed_mean(tmp_path):
    prepared = prepare_data(outcome_log(), tmp_path, label="spend", drop=["click", "bought", "shelf"])
    train = prepared.dataset.train
    by_site = pd.Series(train.labels, dtype=float).groupby(train.fields[2].ids)
    mean = train.labels.mean()
    expected = np.log((by_site.sum() + 5 * mean) / (by_site.size() + 5) / mean)
    np.testing.assert_allclose(prepared.encoder.fields[2].rates[1:, RATE], expected, atol=2e-3)


def test_no_rate_holds_any_label_of_its_own_row(tmp_path):
    frame = outcome_log().assign(
        noise=lambda rows: np.random.default_rng(0).integers(1500, size=len(rows)).astype(str)
    )
    frame.loc[::3, ["spend", "shelf"]] = None
    train = prepare_data(frame, tmp_path, **SEVERAL).dataset.train
    signals = train.fields[-1].signals
    for rows in train.by_label:
        for signal in rate_signals(signals.shape[1]):
            assert auc(rows.clicks, signals[:, signal], rows.weights) < 0.55


def test_a_class_that_only_test_rows_have_is_named(tmp_path):
    frames = {name: outcome_log(1000, seed) for seed, name in enumerate(("train", "valid", "test"))}
    frames["test"].loc[:4, "shelf"] = "garden"
    prepared = prepare_data(write_splits(tmp_path / "data", **frames), tmp_path, label="shelf")
    assert "5 rows have a class of 'shelf' that the model cannot predict." in prepared.facts.notes


def test_amounts_with_decimal_commas_read_as_plain_ones(tmp_path):
    frame = outcome_log()
    frame.to_csv(tmp_path / "european.csv", index=False, sep=";", decimal=",")
    ours, theirs = (
        prepare_data(data, tmp_path, label="spend").rows for data in (frame, tmp_path / "european.csv")
    )
    assert_same_rows(ours, theirs)
