"""A search whose folder was copied or renamed goes on under its new name."""

import shutil
import zipfile
from pathlib import Path

import pytest

from autoctr.api.home import search_folder
from autoctr.api.search_record import open_record
from autoctr.storage import Store
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.manifest import Manifest


@pytest.fixture(autouse=True)
def stored(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "compatibility" / "format-2.zip") as archive:
        archive.extractall(tmp_path)


def opened(name, storage=None):
    """The manifest that a driver would go on with."""
    with open_record(name, storage, Observer()) as (record, address):
        record.save(record.read(Manifest).replace(storage=address))
        return record.read(Manifest)


@pytest.mark.parametrize(("move", "keeps_id"), [(shutil.copytree, False), (shutil.move, True)])
def test_a_copy_gets_an_id_of_its_own_and_a_renamed_search_keeps_its_id(move, keeps_id):
    original = opened("killed")
    move(search_folder("killed"), search_folder("other"))
    adopted = opened("other")
    assert (adopted.name, adopted.id == original.id) == ("other", keeps_id)
    assert opened("other") == adopted


def test_a_copy_gets_storage_of_its_own(tmp_path):
    shared = Store(tmp_path / "shared")
    opened("killed", shared.address)
    before = shared.versions("killed")
    shutil.copytree(search_folder("killed"), search_folder("other"))
    opened("other")
    assert shared.versions("killed") == before
    assert (shared / "other").sizes("trials") == (shared / "killed").sizes("trials") != {}
