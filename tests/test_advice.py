"""Each piece of advice about a file works when it is followed."""

import gzip
import json
import re
import shlex
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import autoctr
from autoctr.cli.main import app
from autoctr.errors import InputError
from tests.support import click_log

N = 400
random = np.random.default_rng(0)
LOG = click_log(N)[["click", "user", "site", "price"]]
CSV = LOG.to_csv(index=False).encode()
COUNTS = random.poisson(1.5, N)
TIMES = pd.date_range("2024-01-01", periods=N, freq="3h")


def cycled(*cells):
    return np.resize(cells, N)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOCTR_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


def error_of(words):
    """What `inspect` refuses these words with, or nothing."""
    done = CliRunner().invoke(app, ["inspect", *shlex.split(words)])
    if done.exception and not isinstance(done.exception, InputError | SystemExit):
        raise done.exception
    return " ".join(f"{done.stderr} {done.exception}".split()) if done.exit_code else ""


@pytest.mark.parametrize(
    ("columns", "first", "advised", "then"),
    [
        ({"click": COUNTS, "Ad views": "1,200"}, "", "--impressions 'Ad views'", None),
        ({"click": COUNTS, "shows": 20}, "--positive 1", "--impressions shows", None),
        ({"click": COUNTS, "shows": "1.200"}, "--impressions shows", "--decimal ,", "+"),
        (
            {"click": COUNTS, "shows": 20},
            "--impressions shows --positive 1",
            "leave out --positive",
            "--impressions shows",
        ),
        ({"click": COUNTS / 20}, "", "--task amount", None),
        ({"click": COUNTS * 2.5}, "", "--task amount", None),
        ({"click": cycled(1, 3, 5)}, "", "--task class", None),
        ({"click": cycled(1, 3, 5)}, "", "--positive", "--positive 3,5"),
        ({"click": cycled("view", "buy")}, "", "--positive", "--positive buy"),
        ({"click": [f"u{n}" for n in range(N)], "y": LOG["click"]}, "", "--label", "--label y"),
        ({"label": LOG["click"][::-1].to_numpy()}, "", "--label", "--label click"),
        ({}, "--positive 1 --task amount", "leave out --task amount", "--positive 1"),
        ({"my price": cycled("1,200", "980")}, "", "--decimal ,", None),
        ({"my price": cycled("1,200", "980")}, "", "--decimal .", None),
        ({"day": cycled("01/02/2024", "03/02/2024")}, "", "--date-order dmy", None),
        ({"my day": TIMES.strftime("%Y-%m-%d_%Hq")}, "", "--role 'my day=category'", None),
        ({}, "--role site=number", "--role site=category", None),
        ({}, "--role site=history", "--role site=list", None),
    ],
)
def test_flags(columns, first, advised, then):
    LOG.assign(**columns).to_csv("log.csv", index=False)
    assert advised in error_of(f"log.csv {first}")
    followed = {None: advised, "+": f"{first} {advised}"}.get(then, then)
    assert not error_of(f"log.csv {followed}")


def test_a_time_format():
    LOG.assign(day=TIMES.strftime("%Y-%m-%d_%Hq")).to_csv("log.csv", index=False)
    assert "`time_format` in --schema" in error_of("log.csv")
    schema = {"columns": [{"name": "day", "role": "time", "time_format": "%Y-%m-%d_%Hq"}]}
    assert autoctr.inspect("log.csv", schema=schema).facts.split == "by time (day)"


def test_codes_that_look_like_counts():
    LOG.assign(click=COUNTS).to_csv("log.csv", index=False)
    assert "set `positive` with --schema" in error_of("log.csv --positive 1")
    schema = {"columns": [{"name": "click", "role": "label", "positive": [1]}]}
    assert autoctr.inspect("log.csv", schema=schema).facts.click_rate < 0.5


def test_a_file_with_no_header(tmp_path):
    LOG.to_csv("log.csv", index=False, header=False)
    assert "column number with --label" in error_of("log.csv")
    assert not error_of("log.csv --label 1")


def test_an_unknown_separator():
    LOG.to_csv("log.csv", index=False, sep="~")
    assert re.search("only one column.*commas, semicolons, tabs", error_of("log.csv --label click"))


def test_compression_that_the_name_hides(tmp_path):
    (tmp_path / "log.csv").write_bytes(gzip.compress(CSV))
    assert "add .gz to its name" in error_of("log.csv")
    assert not error_of(shutil.move("log.csv", "log.csv.gz"))


def test_a_zip_of_a_compressed_file():
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("log.csv.gz", gzip.compress(CSV))
    assert "unzip it and pass that" in error_of("log.zip")
    shutil.unpack_archive("log.zip")
    assert not error_of("log.csv.gz")


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.txt"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding(name, encoding, tmp_path):
    frame = LOG.replace("u3", "ü")
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in frame.to_dict("records"))
    (tmp_path / name).write_text(frame.to_csv(index=False) if "csv" in name else lines, encoding)
    assert "pass its --encoding" in error_of(name)
    assert not error_of(f"{name} --encoding {encoding}")


def test_two_encodings(tmp_path):
    sites = pd.DataFrame({"site": LOG["site"].unique()}).assign(kind=lambda table: table.index % 2)
    LOG.to_csv("log.csv", index=False, encoding="utf-16")
    sites.to_csv("sites.csv", index=False)
    words = "log.csv --join sites.csv --encoding utf-16"
    assert re.search(r"sites\.csv: it is not utf-16.*in one encoding", error_of(words))
    sites.to_csv("sites.csv", index=False, encoding="utf-16")
    assert not error_of(words)


def test_a_column_number_after_an_object():
    LOG.assign(user=LOG["user"].map('{{"id": "{}", "n": 1}}'.format)).to_csv("log.csv", index=False)
    assert "give column 3 by its name" in error_of("log.csv --drop 3")
    assert not error_of("log.csv --drop site")
