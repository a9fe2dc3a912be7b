import json
import shutil
import warnings

import numpy as np
import pytest

import autoctr
from autoctr.serving.drift import DriftWarning


def warnings_of(model, rows):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(rows)
    return [str(warning.message) for warning in caught if warning.category is DriftWarning]


@pytest.mark.parametrize("n_rows", [100, 5000])
@pytest.mark.parametrize(
    ("column", "spoil", "words"),
    [
        ("user_id", lambda ids: ids.astype(float), "became floats"),
        ("user_id", lambda ids: ids.map("{:.5E}".format), "became floats"),
        ("user_id", lambda ids: "u" + ids.astype(str), "100% of its values are unseen"),
        ("device", lambda words: words.str.upper(), "letter case"),
        ("device", lambda words: words.str[0], "written as in training"),
        ("tags", lambda tags: tags.str.upper(), "letter case"),
        ("tags", lambda tags: tags.str.upper().str.split("|"), "letter case"),
        ("city", lambda names: names.str.normalize("NFD"), "Unicode form"),
        ("city", lambda names: names.str.encode("utf-8").str.decode("cp1252"), "encoding"),
        ("zip", lambda codes: codes.astype(int), "leading zeros"),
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
    rows.loc[2000:, "device"] = "mobile"
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=500)
    with pytest.warns(DriftWarning, match="'device' has drifted: 33% .* letter case") as caught:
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


def test_the_expected_shares_are_stored_or_else_follow_from_counts(model, model_folder, visits, tmp_path):
    path = shutil.copytree(model_folder, tmp_path / "older") / "model.json"
    contents = json.loads(path.read_text())
    stored = contents["models"]["winner"].pop("expected_shares")
    assert stored == {name: dict(shares) for name, shares in model.expected.items()}
    path.write_text(json.dumps(contents))
    older = autoctr.load(path.parent)
    for expected in (model.expected, older.expected):
        assert expected["user_id"].unseen == pytest.approx(0.05, abs=0.025)
        assert expected["age"].missing == pytest.approx(0.1, abs=0.03)
    assert len(warnings_of(older, visits(100, seed=1).astype({"user_id": float}))) == 1
