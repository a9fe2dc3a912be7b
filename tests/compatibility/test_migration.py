"""A search of an earlier format moves to today's rows when it goes on.

`leaky-1.zip` is a finished search of format 1 on `request_log()`, whose clicks fall at random. Its split cut
through the requests, and its rates gave the held-out labels away. `plain-2.zip` is one of format 2 on
`click_log(1500)`.
"""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.api.home import cache_folder, search_folder
from autoctr.api.migration import EARLIER_MODEL, migrate
from autoctr.api.report import report
from autoctr.api.search_data import unchanged_source
from autoctr.api.show import show
from autoctr.tuning.record.manifest import FORMAT, Manifest
from autoctr.tuning.record.record import Record
from autoctr.tuning.trials import finalists
from tests.stored import move_inputs
from tests.support import command, mlflow_runs, request_log


def unpack(archive, folder):
    with zipfile.ZipFile(Path(__file__).with_name(archive)) as content:
        content.extractall(folder)


def migrated(name):
    record = Record(search_folder(name))
    manifest = record.read(Manifest)
    migrate(record, manifest, unchanged_source(record, manifest), print)
    return record


@pytest.mark.slow
def test_a_score_that_was_too_good_becomes_honest_and_the_old_model_stays(with_mlflow, tmp_path, home):
    unpack("leaky-1.zip", tmp_path)
    log = tmp_path / "log.csv"
    before, predictions = show("leaky"), autoctr.load("leaky").predict(log)
    assert before.test.auc > 0.9
    with pytest.raises(autoctr.InputError, match=r"give held-out labels away.* --name leaky"):
        autoctr.resume("leaky")
    after = autoctr.search(log, name="leaky", space=tmp_path / "quick.yaml")
    assert after.comparison.verdict == "nothing learned"
    assert max(after.test.auc, after.valid.auc, after.best.scores.auc) < 0.6
    assert [(new.params, new.earlier_curve) for new in after.trials] == [
        (old.params, old.curve) for old in before.trials
    ]
    np.testing.assert_equal(autoctr.load(search_folder("leaky") / EARLIER_MODEL).predict(log), predictions)
    assert [run.data.metrics["valid_auc"] < 0.6 for run in mlflow_runs(home, "leaky")[2]] == [True, True]


def test_only_finalists_run_again_and_a_migration_can_be_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(finalists, "N_BEST", 2)
    monkeypatch.setattr(finalists, "N_DIFFERENT", 0)
    unpack("format-1.zip", tmp_path)
    move_inputs("finished", tmp_path)
    before = show("finished")
    best = sorted(before.trials, key=lambda trial: trial.scores.logloss)[:2]
    predictions = autoctr.load("finished").predict(tmp_path / "log.csv")
    manifest = Record(search_folder("finished")).read(Manifest)
    migrated("finished").save(manifest)  # As if it had been killed before its last step.
    assert migrated("finished").read(Manifest).format == FORMAT

    after = show("finished")
    assert (after.state, after.test, after.best) == ("interrupted", None, None)
    for old, new in zip(before.trials, after.trials, strict=True):
        assert (new.params, new.earlier_curve, new.curve) == (old.params, old.curve, ())
        assert new.state == ("running" if old in best else "outdated")
    np.testing.assert_equal(autoctr.load("finished").predict(tmp_path / "log.csv"), predictions)
    assert "4 outdated" in command("show", "finished")
    assert "outdated" in report("finished").read_text()


def test_a_search_whose_rows_come_out_as_they_did_keeps_all_it_has_found(tmp_path):
    unpack("plain-2.zip", tmp_path)
    move_inputs("plain", tmp_path)
    before = show("plain")
    shutil.rmtree(cache_folder())
    assert migrated("plain").read(Manifest).format == FORMAT
    assert show("plain") == before


def test_a_search_that_is_split_as_it_was_keeps_its_rows_and_so_its_model_knows_them(tmp_path):
    unpack("format-2.zip", tmp_path)
    move_inputs("finished", tmp_path)
    before = show("finished")
    migrated("finished")
    assert show("finished") == before
    with pytest.raises(autoctr.InputError, match="has learned from"):
        autoctr.compare("finished", "finished", pd.read_csv(tmp_path / "log.csv")[:600])


def test_a_refit_of_format_1_keeps_requests_whole(tmp_path):
    unpack("leaky-1.zip", tmp_path)
    refit = autoctr.refit("leaky", request_log(3000, seed=5).sample(frac=1, random_state=0), choice="single")
    assert any("Rows with the same 'x7' stay together" in note for note in refit.rows.notes)
    assert refit.test.auc == pytest.approx(0.5, abs=0.06)
