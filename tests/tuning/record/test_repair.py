"""Records with a file cut short or lost."""

import shutil
import zipfile
from pathlib import Path

import pytest

from autoctr.api.home import search_folder
from autoctr.api.search_record import open_record
from autoctr.api.show import list_searches, show
from autoctr.errors import InputError
from autoctr.storage import Store
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.manifest import Manifest

DOCUMENTS = ["data.json", "baseline.json", "autofis.json", "crosses.json", "result.json"]


@pytest.fixture
def folder(tmp_path):
    """A finished search of format 1, which has no backup until it is opened."""
    with zipfile.ZipFile(Path(__file__).parents[2] / "compatibility" / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    return search_folder("finished")


def reopen(storage=None):
    """The warnings that opening the search gives."""
    observer = Observer()
    warnings = []
    observer.warn = warnings.append
    with open_record("finished", storage, observer) as (record, address):
        if storage:
            record.save(record.read(Manifest).replace(storage=address))
    return "\n".join(warnings)


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    "name", [*DOCUMENTS, "journal/00000003.json", "model/encoder.json", "model/model.json"]
)
def test_a_damaged_file_is_named_and_its_search_is_not_called_finished(name, folder):
    cut_short(folder / name)
    summary = show("finished")
    assert (summary.state, summary.model, summary.test) == ("damaged", None, None)
    assert summary.damage == (f"{folder / name} is damaged: it is cut short, or has changed",)


@pytest.mark.parametrize("content", ["", "{", "[]", "null", '{"format": 99}'])
def test_an_unreadable_search_is_listed_beside_the_others(content, folder):
    (folder / "search.json").write_text(content)
    states = {summary.name: summary.state for summary in list_searches()}
    assert states == {"finished": "damaged", "killed": "interrupted", "refitted": "finished"}
    for action in (lambda: show("finished"), reopen):
        with pytest.raises(InputError, match=r"search\.json"):
            action()
    assert (folder / "result.json").exists()


@pytest.mark.parametrize("harm", [cut_short, Path.unlink])
def test_any_document_or_journal_object_is_restored_from_the_backup(harm, folder):
    before = show("finished")
    assert reopen() == ""
    for name in ["search.json", *DOCUMENTS, "journal/00000000.json", "backup/journal/00000002.json"]:
        harm(folder / name)
    warnings = reopen()
    assert show("finished") == before
    assert warnings.count("restored from a copy") == (8 if harm is cut_short else 0)
    assert reopen() == ""


def test_shared_storage_and_the_local_folder_restore_each_other(folder, tmp_path):
    before = show("finished")
    reopen(str(tmp_path / "shared"))
    shared = tmp_path / "shared" / "finished"
    for name in ("search.json", "baseline.json", "journal/00000001.json", "model/encoder.json"):
        cut_short(shared / name)
    (shared / "lease.json").write_text('{"hol')
    assert reopen().count("restored from a copy") == 4

    cut_short(folder / "model" / "encoder.safetensors")
    assert "fetched again" in reopen()
    assert show("finished") == before

    shutil.rmtree(folder)
    assert reopen(str(tmp_path / "shared")) == ""
    assert show("finished") == before


def test_a_damaged_model_withdraws_the_result(folder):
    cut_short(folder / "model" / "network-0.safetensors")
    assert "network-0.safetensors is damaged" in reopen()
    assert show("finished").state == "interrupted"


def test_a_journal_with_no_copy_keeps_the_trials_before_the_damage(folder):
    before = show("finished").trials
    objects = sorted((folder / "journal").iterdir())
    cut_short(objects[len(objects) // 2])
    assert objects[len(objects) // 2].name in reopen()
    after = show("finished")
    ended = [trial for trial in after.trials if trial.state != "running"]
    assert after.state == "interrupted"
    assert 0 < len(ended) < len(before)
    assert ended == [before[trial.number] for trial in ended]
    assert len(Store(folder).names("damaged")) == len(objects) - len(objects) // 2
    assert not (folder / "trials" / str(len(before) - 1)).exists()


def test_trials_that_used_lost_crosses_lose_their_weights(folder):
    cut_short(folder / "crosses.json")
    assert "Its stage runs again" in reopen()
    trials = show("finished").trials
    has_weights = [(folder / "trials" / str(trial.number)).exists() for trial in trials]
    assert has_weights == [not trial.params.get("n_crosses") for trial in trials]
    assert not all(has_weights)
