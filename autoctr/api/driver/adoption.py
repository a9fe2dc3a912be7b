"""Makes a search whose folder was copied or renamed a search of that name, apart from its original."""

import uuid

from autoctr.api.catalog import Stored
from autoctr.storage import Store
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import DATA, TRIALS, Record, read_document


def copy_stored_files(record: Record, manifest: Manifest) -> None:
    """Copy the files that only its storage has, from under its former name. The original's stay."""
    assert record.remote is not None
    assert manifest.storage is not None
    former = Store(manifest.storage) / manifest.name
    original = read_document(former, Manifest)
    if original and original.id == manifest.id:
        former.copy_to(record.remote, former.names(TRIALS) + former.names(DATA))


def adopt_folder_name(record: Record) -> None:
    """A copy gets a new id too, so that it never writes to its original's MLflow runs."""
    manifest = record.read(Manifest)
    if manifest and manifest.name != record.folder.name:
        search_id = uuid.uuid4().hex if Stored.of_search(record.folder).is_copy else manifest.id
        record.save(manifest.replace(name=record.folder.name, id=search_id))
