import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from autoctr.dataset.roles.inference import Roles, infer_schema
from autoctr.dataset.roles.samples import GuessCheck
from autoctr.errors import InputError
from autoctr.schema import Column, Schema
from autoctr.values.cells import CellError
from autoctr.values.labels import to_labels
from autoctr.values.parsing import parse_table
from autoctr.values.table import as_table

LABEL = Column(name="x", role="label")


@pytest.mark.parametrize(
    "cells",
    [["1", "0"], [1, -1], [1.0, 0.0], ["1,0", "0,0"], [True, False], ["TRUE", "false"], ["Yes", " no"]],
)
def test_label_spellings(cells):
    assert to_labels(pa.array(cells), LABEL).tolist() == [1, 0]


@pytest.mark.parametrize("bad", ["2", "0.5", None])
def test_other_labels_are_refused_with_their_row(bad):
    with pytest.raises(CellError) as error:
        to_labels(pa.array(["1", "0", bad]), LABEL)
    assert error.value.row == 2


def test_named_positive_values():
    cells = pa.array(["Buy", "view", "none", "5.0"])
    assert to_labels(cells, LABEL.replace(positive=("buy", "5"))).tolist() == [1, 0, 0, 1]


CLICKS = [0, 1, 0, 0] * 10
COUNTS = [0, 1, 3, 0, 2] * 8


def log(labels, name="click", **columns):
    return as_table(pd.DataFrame({"site": "news", name: labels} | columns))


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        (log(COUNTS, Impressions=20), "count clicks; pass --impressions Impressions"),
        (log(COUNTS, **{"Ad views": "1,200"}), "pass --impressions 'Ad views'"),
        (log(COUNTS), "count clicks; name the column .* with --impressions"),
        (log([*CLICKS, 10]), "row 41.*holds totals"),
        (log([*CLICKS, 99], ad=[*"ab" * 20, "Total: account"]), "row 41.*holds totals"),
        (log(["(0/1)", *CLICKS]), "row 1.*units"),
        (log(["count", *COUNTS]), "row 1.*units"),
        (log([*CLICKS, "Click", *CLICKS]), "row 41.*header is repeated"),
        (log([*CLICKS, "ys"]), "row 41.*correct this one"),
        (log([*CLICKS, "--"]), "row 41.*missing"),
        (log([*CLICKS * 5, 2, 0]), "row 201.*make it 1"),
        (log([*COUNTS, "ys"], shown=9), "pass --impressions shown"),
        (log([*CLICKS, 7, 7], ad=[*"ab" * 20, "Total", "Total"]), "row 41.*holds totals"),
        (log([*CLICKS * 5, 0.25]), "row 201.*correct this one"),
        (log([0, 0.25, 0.5] * 9), "rates"),
        (log([0, 12.5, 99] * 9), "not amounts"),
        (log([f"u{number}" for number in range(40)]), "40 values.*--label"),
    ],
)
def test_advice_follows_the_cause_and_is_not_positive(table, advice):
    with pytest.raises(InputError, match=advice) as error:
        infer_schema(table, Roles())
    assert "--positive" not in str(error.value)


@pytest.mark.parametrize(("labels", "values"), [(["view", "buy"], "buy, view"), ([1, 3, 5], "1, 3, 5")])
def test_outcomes_and_grades_are_listed_for_positive(labels, values):
    with pytest.raises(InputError, match=f"--positive.*{values}"):
        infer_schema(log(labels * 9), Roles())


def test_a_late_row_gets_the_same_advice():
    schema = infer_schema(log(CLICKS), Roles())
    with pytest.raises(InputError, match=r"row 41.*holds totals"):
        list(parse_table(log([*CLICKS, 10]), schema, [schema.label]))


@pytest.mark.parametrize(
    "table", [log(COUNTS, "y", shows=9), log(COUNTS, "clicks"), log([0, 1, 2, 3, 4, 7] * 5, "y")]
)
@pytest.mark.parametrize("positive", [["1"], ["1", "2"]])
def test_positive_cannot_make_several_clicks_a_non_click(table, positive):
    with pytest.raises(InputError, match=r"would be no click.*--impressions"):
        infer_schema(table, Roles(label="2", positive=positive))


def test_positive_is_checked_on_later_rows_too():
    schema = infer_schema(log(CLICKS), Roles(positive=["1"]))
    later = log(COUNTS)
    with pytest.raises(InputError, match="would be no click"):
        GuessCheck(later, schema).add(next(later.batches()))


def test_codes_and_grades_keep_their_positive_values():
    assert infer_schema(log([0, 1, 2] * 9, "action"), Roles(label="action", positive=["1"])).label.positive
    assert infer_schema(log(COUNTS), Roles(positive=["1", "2", "3"])).label.positive
    given = Schema(columns=[Column(name="click", role="label", positive=["1"])])
    assert infer_schema(log(COUNTS), Roles(given=given)).label.positive == ("1",)


def test_positive_is_refused_with_impressions():
    with pytest.raises(InputError, match="leave out --positive"):
        infer_schema(log(COUNTS, shown=9), Roles(impressions="shown", positive=["1"]))


def test_a_total_is_not_taken_for_a_large_count():
    table = log([np.sum(COUNTS), *COUNTS], "clicks", shown=99, ad=["Totals", *"ab" * 20])
    check = GuessCheck(table, infer_schema(table, Roles(impressions="shown")))
    with pytest.raises(InputError, match=r"row 1.*holds totals"):
        check.add(next(table.batches()))
