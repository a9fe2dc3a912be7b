import numpy as np
import pandas as pd
import pytest

from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.dataset.roles.samples import GuessCheck
from autoctr.values.table import as_table
from tests.support import click_log, prepare_data

TOP, N = 400, 2000
random = np.random.default_rng(0)
DAYS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(90, size=N), "D"))
PRICES = pd.Series(random.lognormal(size=N).round(2))


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr("autoctr.dataset.roles.samples.SAMPLE_ROWS", TOP)


def below(top, cells):
    return [top] * TOP + list(cells)[TOP:]


def repeating_later(ids):
    return [*ids[:TOP], *random.choice(ids[:TOP], N - TOP)]


LATE = {
    "price": (below(None, PRICES), "number"),
    "floor": (below(0, PRICES), "number"),
    "bid": (below("n/a", PRICES.astype(str)), "number"),
    "x1": ([*range(TOP), *PRICES[TOP:]], "number"),
    "x2": (below(None, random.lognormal(3, 1.5, N).astype(int)), "number"),
    "closed": (below(None, DAYS.dt.strftime("%d/%m/%Y")), "time"),
    "closed_at": (below(0, DAYS.astype("M8[s]").astype(int)), "time"),
    "tags": (below("", click_log(N)["tags"]), "list"),
    "site": (below(None, click_log(N)["site"]), "category"),
    "user": (repeating_later([f"u{number}" for number in range(TOP)]), "category"),
    "x3": (repeating_later(random.integers(10**8, size=TOP)), "category"),
    "row": (range(N), "id"),
}


def test_all_rows_correct_what_the_first_suggest(tmp_path):
    frame = pd.DataFrame(
        {"click": random.integers(2, size=N)} | {name: cells for name, (cells, _) in LATE.items()}
    )
    frame.to_csv(tmp_path / "log.csv", index=False)
    prepared = prepare_data(tmp_path / "log.csv", tmp_path)
    schema = prepared.encoder.schema
    assert {name: schema.named(name).role for name in LATE} == {
        name: role for name, (_, role) in LATE.items()
    }
    assert schema.named("closed").day_first
    edges = next(fitted.field.edges for fitted in prepared.encoder.fields if fitted.field.name == "price")
    assert 0 < edges[0] < PRICES.quantile(0.1) < PRICES.quantile(0.9) < edges[-1] < 2 * PRICES.max()


def test_a_role_that_the_user_gave_stays(tmp_path):
    frame = click_log(N).assign(floor=LATE["floor"][0], user=LATE["user"][0])
    schema = prepare_data(frame, tmp_path, others={"floor": "category", "user": "id"}).encoder.schema
    assert (schema.named("floor").role, schema.named("user").role) == ("category", "id")


def test_an_ordinary_log_is_not_read_again():
    table = as_table(click_log(N).assign(row=range(N), day=DAYS, app="ours", note=None))
    check = GuessCheck(table, infer_schema(table, Roles()))
    for batch in table.content.to_batches(300):
        check.add(batch)
    assert check.revised_schema() is None


def test_later_rows_prove_the_order_of_dates():
    table = as_table(click_log(N).assign(day=below("01/02/2024", DAYS.dt.strftime("%m/%d/%Y"))))
    assert infer_schema(table, Roles()).named("day").day_first is False
