"""Deleting and clearing, beside running commands, copied folders and an MLflow that fails."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from autoctr.api import cleaning
from autoctr.api.cache import holding, holding_rows_of, new_entry
from autoctr.api.catalog import Stored, refit_rows_folder
from autoctr.api.cleaning import cache_entries, clear_cache, delete
from autoctr.api.home import cache_folder, known_names, refit_folder, search_folder
from autoctr.api.show import list_searches, show
from autoctr.errors import AutoCTRError, InputError
from autoctr.tuning.record.summary import REFIT_FILE, Refit
from tests.support import command


@pytest.fixture(autouse=True)
def stored(tmp_path):
    """The searches `finished` and `killed`, which share their rows, and the refit `refitted`."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "compatibility" / "format-2.zip") as archive:
        archive.extractall(tmp_path)


@pytest.fixture
def deleted_runs(monkeypatch):
    """The names whose runs MLflow was asked to delete."""
    names = []
    monkeypatch.setattr(cleaning, "delete_runs", lambda home, name, search_id: names.append(name) or [])
    return names


def give_rows(name, key):
    refit = Refit(id="abc", name=name, model="", data="log.csv", valid=None, test=None)
    (refit_folder(name) / REFIT_FILE).write_text(refit.model_dump_json())
    (cache_folder() / key / "data").mkdir(parents=True)


def test_rows_that_are_being_read_stay_until_their_reader_ends():
    delete("killed")
    rows = Stored.named("finished").rows
    with holding_rows_of("finished"), holding("inspected"), new_entry("refit"):
        assert clear_cache() == 0
        assert command("cache").count("kept: in use") == 3
        assert "in use" in " ".join(delete("finished"))
        assert (rows / "data" / "prepared.json").exists()
    assert clear_cache() > 0
    assert not list(cache_folder().iterdir())


def test_what_a_failed_or_killed_writer_leaves_does_not_stay():
    with pytest.raises(ZeroDivisionError), new_entry("failed"):
        _ = 1 / 0
    assert not (cache_folder() / "failed").exists()
    (cache_folder() / ".unfinished-0-killed").mkdir()
    clear_cache()
    assert [(entry.used_by, entry.need) for entry in cache_entries()] == [
        (["finished", "killed"], "unfinished")
    ]


@pytest.mark.parametrize("name", ["backup", "finished copy", "finished (2)"])
def test_deleting_a_copy_takes_nothing_from_the_original(name, home, deleted_runs):
    delete("killed")
    shutil.copytree(search_folder("finished"), home / "searches" / name)
    assert {summary.name for summary in list_searches()} == {"finished", name, "refitted"}
    assert (show(name).name, show(name).test) == (name, show("finished").test)
    assert name in command("cache")
    assert delete(name) == []
    assert [entry.used_by for entry in cache_entries()] == [["finished"]]
    assert (show("finished").state, deleted_runs) == ("finished", ["killed"])
    assert [path.name for path in (home / "searches").iterdir()] == ["finished"]


def test_deleting_a_link_leaves_what_it_leads_to(home, deleted_runs):
    (home / "searches" / "latest").symlink_to(search_folder("finished"))
    delete("latest")
    assert (show("finished").state, deleted_runs) == ("finished", [])
    assert "latest" not in known_names()


def test_a_renamed_search_takes_its_runs_along_even_if_its_manifest_is_damaged(deleted_runs):
    search_folder("finished").rename(search_folder("old"))
    (search_folder("old") / "search.json").write_text("{")
    delete("old")
    assert deleted_runs == ["finished"]


@pytest.mark.parametrize("key", ["abc", "refit-refitted"])
def test_a_refits_rows_follow_it_through_a_copy_and_a_renaming(key, deleted_runs):
    give_rows("refitted", key)
    refit_folder("refitted").rename(refit_folder("monday"))
    shutil.copytree(refit_folder("monday"), refit_folder("backup"))
    delete("backup")
    assert refit_rows_folder("monday") == cache_folder() / key / "data"
    assert (refit_rows_folder("monday").exists(), deleted_runs) == (True, [])
    delete("monday")
    assert ((cache_folder() / key).exists(), deleted_runs) == (False, ["refitted"])


@pytest.mark.parametrize("failure", [AutoCTRError("the server is down"), KeyboardInterrupt()])
@pytest.mark.parametrize("later", ["delete finished --yes", "delete refitted --yes", "cache --clear"])
def test_runs_that_could_not_be_deleted_go_later(failure, later, home, deleted_runs):
    def fail(*arguments):
        raise failure

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cleaning, "delete_runs", fail)
        with pytest.raises(type(failure)):
            delete("finished")
    assert "finished" not in known_names()
    assert not list(home.glob("searches/.deleted-*/*"))
    command(*later.split())
    assert deleted_runs == ["finished"]
    with pytest.raises(InputError, match="no search named"):
        delete("finished")


@pytest.mark.slow
def test_a_full_disk_is_freed_of_a_renamed_search_but_not_of_its_namesake(tmp_path, monkeypatch):
    from autoctr.tracking.client import connect
    from autoctr.tracking.experiments import SEARCH_TAG, open_experiment

    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        shutil.copytree(tmp_path / "home", disk, dirs_exist_ok=True)
        monkeypatch.setenv("AUTOCTR_HOME", str(disk))
        old_id = Stored.named("finished").id
        search_folder("finished").rename(search_folder("old"))
        client = connect(disk)
        experiment = open_experiment(client, disk, "finished", old_id)
        old, new = (client.create_run(experiment, tags={SEARCH_TAG: each}).info for each in (old_id, "new"))
        for run in (old, new):
            client.log_text(run.run_id, "a model", "model.txt")
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(8 << 20))

        assert delete("old") == []
        assert [run.info.run_id for run in client.search_runs([experiment])] == [new.run_id]
        assert [path.name for path in disk.glob("artifacts/*/*")] == [new.run_id]
        assert shutil.disk_usage(disk).free > 500_000
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
