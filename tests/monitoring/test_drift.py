import json
import warnings

import numpy as np
import pytest

import autoctr
from autoctr.api.data_options import DataOptions
from autoctr.api.model import Model
from autoctr.api.reading import read_data
from autoctr.dataset.preparing import prepare
from autoctr.errors import DriftWarning
from autoctr.monitoring.stability import expected_of
from autoctr.runtime.plan import ScoringPlan
from autoctr.tuning.observer import Observer
from tests.brief_model import brief_model


def warnings_of(model, rows):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(rows)
    return [str(warning.message) for warning in caught if warning.category is DriftWarning]


RESPELLINGS = [
    ("device", lambda words: words.str.upper(), "letter case"),
    ("tags", lambda tags: tags.str.upper(), "letter case"),
    ("tags", lambda tags: tags.str.upper().str.split("|"), "letter case"),
    ("city", lambda names: names.str.upper(), "letter case"),
    ("city", lambda names: names.str.normalize("NFD"), "Unicode form"),
    ("city", lambda names: names.str.encode("utf-8").str.decode("cp1252"), "encoding"),
    ("zip", lambda codes: codes.astype(int), "leading zeros"),
    ("user_id", lambda ids: "00" + ids.astype(str), "leading zeros"),
]
ROUNDINGS = [lambda ids: ids.astype(float), lambda ids: ids.map("{:.5E}".format)]


@pytest.mark.parametrize(("column", "spoil", "words"), RESPELLINGS)
def test_a_value_that_is_written_otherwise_scores_the_same(column, spoil, words, model, visits):
    rows = visits(100, seed=1)
    np.testing.assert_equal(model.predict(rows.assign(**{column: spoil(rows[column])})), model.predict(rows))


@pytest.mark.parametrize("spoil", ROUNDINGS)
def test_even_one_id_that_lost_digits_is_refused(spoil, model, visits):
    row = visits(1, seed=1)
    row = row.assign(user_id=spoil(row["user_id"]))
    for score in (model.predict, lambda row: model.rank(row[["user_id"]], row.drop(columns="user_id"))):
        with pytest.raises(autoctr.InputError, match="row 1, column 'user_id': this id has lost digits"):
            score(row)


@pytest.fixture(scope="module")
def model_of_format_2(visits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-2")
    reading = read_data(visits(3000), DataOptions(), Observer())
    return brief_model(prepare(reading.source, reading.schema.replace(format=2), 0, folder / "data"))


@pytest.mark.parametrize(
    ("column", "spoil", "words"),
    [*RESPELLINGS, *(("user_id", spoil, "became floats") for spoil in ROUNDINGS)],
)
def test_a_model_of_format_2_reads_values_as_written_and_names_the_cause(
    column, spoil, words, model_of_format_2, visits
):
    rows = visits(100, seed=1)
    [message] = warnings_of(model_of_format_2, rows.assign(**{column: spoil(rows[column])}))
    assert repr(column) in message
    assert words in message


@pytest.mark.parametrize("n_rows", [100, 5000])
@pytest.mark.parametrize(
    ("column", "spoil", "words"),
    [
        ("user_id", lambda ids: "u" + ids.astype(str), "before their digits"),
        ("device", lambda words: words.str[0], "written as in training"),
        ("city", lambda names: names.where(names.index % 2 == 0), "missing in 50% of rows"),
        ("age", lambda ages: ages * np.nan, "missing in 100% of rows"),
        ("tags", lambda tags: "", "missing in 100% of rows"),
    ],
)
def test_a_spoilt_column_is_named_with_its_cause(column, spoil, words, n_rows, model, visits):
    rows = visits(n_rows, seed=1)
    [message] = warnings_of(model, rows.assign(**{column: spoil(rows[column])}))
    assert repr(column) in message
    assert words in message


def test_a_file_is_judged_whole_and_the_warning_points_at_the_caller(model, visits, tmp_path):
    rows = visits(3000, seed=1)
    rows.loc[1500:, "device"] = "phone"
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=500)
    with pytest.warns(DriftWarning, match="'device' has drifted: 50% .* as in training") as caught:
        model.predict(tmp_path / "rows.parquet")
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("size", [1, 3, 20, 100, 2000])
def test_ordinary_rows_raise_no_alarm(size, model, visits):
    rows = visits(min(50 * size, 6000), seed=2)
    assert not any(warnings_of(model, rows[start : start + size]) for start in range(0, len(rows), size))


def test_new_ids_and_one_new_users_candidates_raise_no_alarm(model, visits):
    rows = visits(5000, seed=3)
    later = rows.assign(user_id=rows["user_id"].where(rows.index % 4 > 0, rows.index))
    assert not warnings_of(model, later)
    assert not warnings_of(model, rows[:300].assign(user_id=5, age=np.nan))


def test_the_expected_shares_are_stored_or_else_follow_from_counts(model, model_folder, visits):
    stored = json.loads((model_folder / "model.json").read_text())["models"]["winner"]["expected_shares"]
    assert stored == {name: dict(shares) for name, shares in model.plan.expected.items()}
    older = Model(ScoringPlan(model.plan.encoder, model.plan.parts))
    for expected in (model.plan.expected, expected_of(older.plan)):
        assert expected["user_id"].unseen == pytest.approx(0.05, abs=0.025)
        assert expected["age"].missing == pytest.approx(0.1, abs=0.03)
    assert len(warnings_of(older, visits(100, seed=1).assign(user_id=range(100)))) == 1
