"""Gets a search's rows to the workers, however many there are."""

import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import ray
from filelock import FileLock

from autoctr.cluster.session import is_embedded
from autoctr.dataset.facts import DataFacts
from autoctr.dataset.prepared import Prepared, Reference, load_dataset
from autoctr.rows import Dataset, FieldTuple
from autoctr.storage import Store, staged

_STORE_SHARE = 0.1
"""Rows go through Ray's object store only if they take less than this share of its smallest node's."""
_UPLOADS = "rows"


def shared_rows(prepared: Prepared, remote: Store | None, stored: Store | None) -> object:
    """What unpickles on any node as the prepared data's `Dataset`.

    `remote` is the search's storage, if it has any, and `stored` its copy of these very rows.
    """
    if is_embedded():
        return prepared.reference
    local = Store(prepared.folder)
    sizes = [node["Resources"].get("object_store_memory", 0) for node in ray.nodes() if node["Alive"]]
    if sum(local.sizes().values()) < _STORE_SHARE * min(sizes):
        return prepared.dataset
    if remote is None:  # The nodes then share autoctr's home.
        return prepared.reference
    if stored is None:
        stored = remote / _UPLOADS / uuid.uuid4().hex
        local.copy_to(stored, local.names())
    return _Stored(stored, prepared.reference)


def delete_uploads(remote: Store | None) -> None:
    if remote:
        remote.delete(_UPLOADS)


@dataclass(frozen=True)
class _Stored:
    store: Store
    reference: Reference

    def __reduce__(self) -> tuple[object, ...]:
        return _fetched, (self.store, self.reference.crosses, self.reference.facts)


def _fetched(store: Store, crosses: list[FieldTuple], facts: DataFacts) -> Dataset:
    """Each node copies the files to its own disk once, and its workers map them."""
    key = uuid.uuid5(uuid.NAMESPACE_URL, f"{store.address} {sorted(store.versions('').items())}").hex
    folder = Path(tempfile.gettempdir()) / "autoctr-rows" / key / "data"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with staged(folder) as draft:
                store.copy_to(Store(draft), store.names())
    return load_dataset(folder, crosses, facts)
