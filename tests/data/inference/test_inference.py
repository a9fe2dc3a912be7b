import numpy as np
import pandas as pd
import pytest

from autoctr.data.inference.roles import Roles, infer_schema
from autoctr.data.readers.table import ArrowTable
from autoctr.data.schema import Column, Schema
from autoctr.errors import InputError
from tests.support import click_log

N = 2000
random = np.random.default_rng(0)
COLUMNS = {
    "item": (random.integers(500, size=N), "category"),
    "user_id": (random.zipf(1.3, N) % 10**6, "category"),
    "city": (random.choice(["New York", "Paris, France", "Rio de Janeiro", "Oslo"], N), "category"),
    "hour": (random.integers(24, size=N), "category"),
    "c7": ([f"{number:04}" for number in random.zipf(1.5, N) % 9999], "category"),
    "c8": ([2**70 + int(number) for number in random.zipf(1.5, N)], "category"),
    "price_id": (random.integers(99, size=N), "category"),
    "user_age": (random.integers(18, 80, N), "number"),
    "age": (random.integers(18, 80, N), "number"),
    "x1": (random.normal(size=N), "number"),
    "x2": (random.lognormal(3, 1.5, N).astype(int), "number"),
    "seen": (pd.date_range("2024-01-01", periods=N, freq="h").strftime("%d/%m/%Y %H:%M"), "time"),
    "ts": (1_700_000_000 + np.arange(N), "time"),
    "tags": (click_log(N)["tags"], "list"),
    "words": (click_log(N)["tags"].str.replace("|", " "), "list"),
    "request": ([f"r{number}" for number in range(N)], "id"),
    "row": (np.arange(N), "id"),
}


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("name", COLUMNS)
def test_roles(name, as_text):
    cells, role = COLUMNS[name]
    frame = pd.DataFrame({"click": np.arange(N) % 2, name: cells})
    assert (
        infer_schema(ArrowTable.of_frame(frame.astype(str) if as_text else frame), Roles()).columns[1].role
        == role
    )


def test_options_and_a_given_schema_overrule_guesses():
    given = Schema(columns=[Column(name="AD", role="number")])
    schema = infer_schema(ArrowTable.of_frame(click_log(100)), Roles(drop=[" Site"], given=given))
    assert [column.role for column in schema.columns] == [
        "label",
        "category",
        "number",
        "ignored",
        "number",
        "list",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "clik"}, "label column 'clik' not found; did you mean 'click'"),
        ({"label": "site"}, "column 'site': 's.*' is not a label"),
        ({"label": "user", "positive": ["u1", "u22"]}, "'u22' is not in 'user'; did you mean 'u2'"),
        ({"weight": "click"}, "is the label"),
        ({"negative_rate": 2}, "less than or equal to 1"),
        ({"drop": ["sight"]}, "column to drop 'sight' not found; did you mean 'site'"),
    ],
)
def test_wrong_names(options, message):
    with pytest.raises(InputError, match=message):
        infer_schema(ArrowTable.of_frame(click_log(100)), Roles(**options))
