"""Wherever their tasks run, preparing and `predict` give the same bytes and the same errors."""

import shutil
from contextlib import nullcontext

import numpy as np
import pytest

import autoctr
from autoctr.api.predict import predict_file
from autoctr.api.reading import read_data
from autoctr.cluster.spreading import MIN_BYTES, mapper_for
from autoctr.dataset.facts import FoundFeature
from autoctr.dataset.preparing import prepare
from autoctr.errors import InputError
from autoctr.io.readers.formats import open_table
from autoctr.mapper import IN_PROCESS
from autoctr.schema import PLAIN, Column, Schema
from autoctr.tuning.observer import Observer
from autoctr.values.parsing import parse_table
from tests.grocer import grocer
from tests.headlines import feed
from tests.mappers import Nodes, Threads, files_in
from tests.support import click_log, outcome_log, shop_log
from tests.trained import NET, stored_model

FEATURES = [
    FoundFeature(name=name, loss_saved=1, standard_error=0)
    for name in (
        "purchases by this household of this coupon's aisles, against chance",
        "number of this coupon's products",
        "time since the last of the purchases by this household",
    )
]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr("autoctr.io.readers.delimited.MAX_RECORD_BYTES", 20_000)


def of_every_role(folder):
    frame = outcome_log(1500).join([shop_log(1500)[["item", "history"]], feed(1500)["headline"]])
    frame.assign(same="x").drop(columns=["spend", "shelf"]).to_csv(folder / "log.csv", index=False)
    return folder / "log.csv", {"label": ["click", "bought"]}


@pytest.mark.parametrize(
    ("write", "found", "tasks"),
    [(of_every_role, (), set()), (grocer(1500, 3000).write, FEATURES, {"_read", "fit_field"})],
)
def test_prepared_rows_are_the_same_to_the_byte(write, found, tasks, tmp_path, monkeypatch):
    reading = read_data(*write(tmp_path), Observer())

    def files(name, mapper):
        return files_in(
            prepare(reading.source, reading.schema, 0, tmp_path / name, None, found, mapper).folder
        )

    expected = files("alone", IN_PROCESS)
    assert files("threads", Threads()) == expected
    monkeypatch.setattr("autoctr.dataset.feature_search.stage._MAX_CELLS", 1)  # One feature at a time.
    assert files("nodes", nodes := Nodes()) == expected
    assert set(nodes.names) == {"parse", "_parse_columns", "_fit_column"} | tasks
    assert nodes.names.count("parse") > 2


def prices_in(path, mapper):
    columns, table = (
        [Column(name="item", role="category"), Column(name="price", role="number")],
        open_table(path),
    )
    batches = parse_table(table.with_mapper(mapper) if mapper else table, Schema(columns=columns), columns)
    return np.concatenate([batch["price"] for batch in batches])


@pytest.mark.parametrize("mapper", [None, Threads(), Nodes()])
def test_a_block_is_read_with_the_notation_that_earlier_ones_have_proven(mapper, tmp_path):
    (tmp_path / "log.tsv").write_text("item\tprice\n" + "a\t2,5\n" * 100 + "a\t7\n" * 6000 + "a\t1,250\n" * 9)
    np.testing.assert_equal(
        prices_in(tmp_path / "log.tsv", mapper), np.repeat([2.5, 7, 1.25], [100, 6000, 9])
    )


@pytest.mark.parametrize("mapper", [None, Threads(), Nodes()])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (b"a,1,2\n", "line 9002: found 3 cells"),
        (b"\xfc,1\n", r"UTF-8 text \(line 9002\)"),
        (b"1.23457E+15,1\n", "row 9001"),
    ],
)
def test_the_first_fault_is_named_with_its_place(fault, message, mapper, tmp_path):
    rows = b"a,1.5\n" * 9000
    (tmp_path / "log.csv").write_bytes(b"item,price\n" + rows + fault + rows * 9 + b'"a\n')
    with pytest.raises(InputError, match=message):
        prices_in(tmp_path / "log.csv", mapper)


@pytest.mark.parametrize("cell", ['"two\nlines"', '"a \\"\nb"', '"é ""b"""'])
def test_a_record_may_lie_across_the_end_of_a_block(cell, tmp_path):
    for n_padding in range(12):
        rows = ["a" * (1 + n_padding) + ",0", *["abcdefg,1"] * 1998, f"{cell},2", *["abcdefg,3"] * 300]
        (tmp_path / "log.csv").write_text("\n".join(["item,price", *rows]), encoding="utf-8")
        expected = np.repeat([0, 1, 2, 3], [1, 1998, 1, 300])
        np.testing.assert_equal(prices_in(tmp_path / "log.csv", Nodes()), expected)


def predicted(model, file, mapper, monkeypatch):
    monkeypatch.setattr("autoctr.api.predict.mapper_for", lambda *arguments: nullcontext(mapper))
    predict_file(model, str(file), PLAIN, file.with_name("out.csv"), ["click"], for_kaggle=False)
    return file.with_name("out.csv").read_bytes()


def test_predictions_are_the_same_by_the_graph_and_by_the_plan(tmp_path, monkeypatch):
    model = autoctr.load(stored_model(click_log(500), tmp_path / "model", NET))
    click_log(3000, seed=1).to_csv(file := tmp_path / "log.csv", index=False)
    expected = predicted(model, file, IN_PROCESS, monkeypatch)
    assert predicted(model, file, nodes := Nodes(), monkeypatch) == expected
    assert nodes.names.count("_score") > 2

    shutil.rmtree(tmp_path / "model")  # Its graph can then be sent nowhere.
    assert predicted(model, file, nodes := Nodes(), monkeypatch) == expected
    assert "_score" not in nodes.names

    monkeypatch.setattr(model.dispatcher, "scorer", lambda: None)
    expected = predicted(model, file, IN_PROCESS, monkeypatch)
    assert predicted(model, file, nodes := Nodes(), monkeypatch) == expected
    assert nodes.names.count("predictions") > 2


@pytest.mark.parametrize(
    ("n_bytes", "address"), [(MIN_BYTES - 1, "auto"), (MIN_BYTES, None), (MIN_BYTES, "local")]
)
def test_no_ray_starts_for_a_small_file_or_without_a_cluster(n_bytes, address, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.delattr("ray.init")
    with mapper_for(n_bytes, address, pytest.fail) as mapper:
        assert mapper is IN_PROCESS
