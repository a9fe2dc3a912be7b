import inspect

import pytest
import typer
import yaml

import autoctr
from autoctr.api.data_options import DEFAULTS, FLAGS
from autoctr.cli.main import app
from tests.support import click_log, command


def test_search_names_every_option_and_both_commands_have_every_flag():
    parameters = inspect.signature(autoctr.search).parameters
    assert {name: parameters[name].default for name in DEFAULTS} == DEFAULTS
    for name in ("search", "inspect"):
        assert {flag.name for flag in typer.main.get_command(app).commands[name].params} >= FLAGS.keys()


def test_flags_reach_the_data_as_their_keywords_do(tmp_path):
    log, written = tmp_path / "log.csv", tmp_path / "schema.yaml"
    click_log(300).to_csv(log, index=False)
    flags = "--drop site --drop tags --role ad=number --split-by user --negative-rate 0.5 --trust-rate"
    command("inspect", log, "-o", written, *flags.split())
    inspection = autoctr.inspect(
        log,
        drop=["site", "tags"],
        roles={"ad": "number"},
        split_by="user",
        negative_rate=0.5,
        trust_rate=True,
    )
    assert yaml.safe_load(written.read_text()) == inspection.schema
    assert (inspection.schema["trust_rate"], inspection.facts.split) == (True, "by user")


def test_a_misspelt_option_is_refused_before_any_data_is_read():
    with pytest.raises(TypeError, match=r"search\(\) got an unexpected keyword argument 'lable'"):
        autoctr.search("nowhere.csv", lable="click")
    with pytest.raises(autoctr.InputError, match="unknown option 'lable'; did you mean 'label'"):
        autoctr.inspect("nowhere.csv", lable="click")
