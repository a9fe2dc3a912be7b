import numpy as np
import pandas as pd
import pytest

from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.errors import InputError
from autoctr.schema import Column, Schema
from autoctr.values.parsing import parse_table
from autoctr.values.table import as_table
from tests.support import click_log, shop_log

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
    "fecha": (1_700_000_000 + random.integers(99, size=N).cumsum(), "time"),
    "c5": (1_700_000_000 + np.arange(N), "id"),
    "c6": (1_700_000_000 + 999 * random.integers(300, size=N), "category"),
    "tags": (click_log(N)["tags"], "list"),
    "words": (click_log(N)["tags"].str.replace("|", " "), "list"),
    "request": ([f"r{number}" for number in range(N)], "id"),
    "row": (np.arange(N), "id"),
    "c9": (random.permutation(N), "id"),
    "order_id": (random.integers(10**9, size=N), "id"),
    "dwell_ms": (random.integers(10**7, size=N), "number"),
    "x3": (random.integers(10**7, size=N), "number"),
    "event_time_ms": (1_700_000_000_000 + np.arange(N), "time"),
    "load_time_ms": (random.integers(35_000, 50_000, N), "number"),
    "dateHour": (pd.date_range("2024-01-01", periods=N, freq="h").strftime("%Y%m%d%H"), "time"),
    "idle": (pd.to_timedelta(random.integers(10**6, size=N), "s"), "number"),
    "cost": (np.where(random.random(N) < 0.3, " --", random.random(N).round(2).astype(str)), "number"),
    "genres": (click_log(N)["tags"].str.split("|").map(str), "list"),
    "bin": (pd.cut(random.random(N), 4).astype(str), "category"),
    "ip": ([f"10.1.{number}.7" for number in random.integers(10, 99, N)], "category"),
    "version": (random.choice(["1.2.10", "1.3.11", "2.0.1"], N), "category"),
}


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("name", COLUMNS)
def test_roles(name, as_text):
    cells, role = COLUMNS[name]
    frame = pd.DataFrame({"click": np.arange(N) % 2, name: cells})
    assert infer_schema(as_table(frame.astype(str) if as_text else frame), Roles()).columns[1].role == role


def test_options_and_a_given_schema_overrule_guesses():
    given = Schema(columns=[Column(name="AD", role="number")])
    schema = infer_schema(as_table(click_log(100)), Roles(drop=[" Site"], given=given))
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
        ({"others": {"click": "number"}}, "is the label"),
        ({"weight": "price", "others": {"ad": "weight"}}, "only one column can be the weight"),
        ({"group": "ad", "others": {"AD": "number"}}, "is the group, so it cannot be the number"),
        ({"others": {"tags": "history"}}, "no category has the values in 'tags'"),
        ({"negative_rate": 2}, "less than or equal to 1"),
        ({"drop": ["sight"]}, "column to drop 'sight' not found; did you mean 'site'"),
    ],
)
def test_wrong_names(options, message):
    with pytest.raises(InputError, match=message):
        infer_schema(as_table(click_log(100)), Roles(**options))


def test_a_role_by_option_still_gets_its_details():
    frame = shop_log(300).assign(pair="a;b", day="13/01/2024", tier=1.5, since=np.arange(300) * 200)
    frame = frame.assign(seen=frame.pop("history").str.replace("|", " "), outcome=frame.pop("click"))
    others = {
        "Pair": "list",
        "day": "time",
        "tier": "category",
        "since": "time",
        "seen": "history",
        "8": "label",
    }
    schema = infer_schema(as_table(frame), Roles(others=others))
    assert {name: schema.named(name).role for name in ("pair", "outcome")} == {
        "pair": "list",
        "outcome": "label",
    }
    assert schema.named("pair").separator == ";"
    assert schema.named("day").day_first
    assert schema.named("tier").value_type == "number"
    assert schema.named("since").time_format == "%s"
    assert (schema.named("seen").of, schema.named("seen").separator) == ("item", " ")


def test_unix_seconds_that_may_pass_for_dates_are_settled_as_unix_seconds():
    frame = click_log(300).assign(ts=2_024_030_000 + np.arange(300) * 977)
    assert infer_schema(as_table(frame), Roles()).named("ts").time_format == "%s"


def test_versions_are_not_numbers():
    frame = click_log(300).assign(app=["1.1", "1.10", "1.2"] * 100)
    schema = infer_schema(as_table(frame), Roles(others={"app": "category"}))
    assert schema.named("app").value_type is None


def test_a_request_may_be_a_historys_user():
    frame = shop_log(300).assign(ts=1_700_000_000 + np.arange(300))
    given = Schema(columns=[Column(name="past", role="history", of="item", user="USER", time="ts")])
    schema = infer_schema(as_table(frame), Roles(request="user", given=given))
    assert schema.named("past").user == "user"


@pytest.mark.parametrize("year", ["2011", "2020", "2024"])
@pytest.mark.parametrize("time_format", ["%y%m%d%H", "%y%m%d%H%M", "%Y%m%d%H", "%Y%m%d%H%M", "%y%m%d%H%M%S"])
def test_digits_that_are_all_dates_are_not_unix_times(time_format, year):
    hours = pd.date_range(f"{year}-03-01", periods=100, freq="7h")
    table = as_table({"click": [0, 1] * 50, "hour": hours.strftime(time_format).astype(int)})
    schema = infer_schema(table, Roles())
    [values] = parse_table(table, schema, schema.features)
    assert values["hour"].tolist() == [hour.timestamp() for hour in hours]


def test_a_record_that_holds_only_reasons_gets_its_bases_back():
    random = np.random.default_rng(0)
    frame = click_log(500).assign(
        x1=random.lognormal(3, 1.5, 500).astype(int),
        x2=random.integers(10**6, size=500),
        spend=random.lognormal(size=500) * 50,
    )
    schema = infer_schema(as_table(frame), Roles(label="spend", drop=["site"]))
    bases = {column.name: column.basis for column in schema.columns if column.basis}
    assert bases == {"site": "option", "x1": "long_tail", "x2": "scattered", "spend": "label_values"}
    assert Schema.model_validate(schema.model_dump(exclude={"columns": {"__all__": {"basis"}}})) == schema
    assert "basis" not in schema.to_yaml()
    reworded = schema.replace(columns=tuple(column.replace(reason="") for column in schema.columns))
    assert Schema.model_validate_json(reworded.model_dump_json()) == reworded
