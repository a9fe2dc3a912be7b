"""Takes hold of a search's record: one driver at a time, and only for the problem that it began with."""

import shutil
import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import Timeout

from autoctr.api.home import search_folder
from autoctr.api.observer import Observer
from autoctr.errors import InputError
from autoctr.storage import Store, remove_drafts
from autoctr.tuning.record.folder import DataRecord, Record, read_document
from autoctr.tuning.record.lease import Lease
from autoctr.tuning.record.manifest import Manifest, Problem


@contextmanager
def open_record(name: str, storage: str | None, observer: Observer) -> Iterator[tuple[Record, str | None]]:
    """The record, up to date with its storage, and the address of that storage."""
    folder = search_folder(name)
    folder.mkdir(parents=True, exist_ok=True)
    record = Record(folder)
    with ExitStack() as stack:
        try:
            stack.enter_context(record.lock.acquire(timeout=1))  # `show` holds it for an instant.
        except Timeout:
            raise InputError(
                f"the search {name!r} is already running; watch it with: autoctr show {name}"
            ) from None
        stack.callback(_remove_if_never_begun, record)
        remove_drafts(folder)
        local = record.read(Manifest)
        address = _storage_address(storage, local)
        if address:
            record.remote = Store(address) / name
            record.lease = Lease(record.remote, _holder(folder))
            record.lease.acquire(observer.stage)
            stack.callback(record.lease.release)
            _join_storage(record, local, address)
        yield record, address


def require_same_problem(record: Record, manifest: Manifest, problem: Problem, advice: str = "") -> None:
    # Until its data is prepared, a search holds nothing that a change could spoil.
    if record.read(DataRecord) and (differences := manifest.problem.differences(problem)):
        raise InputError(
            f"the search {manifest.name!r} cannot go on, because this has changed:\n"
            + "".join(f"  {line}\n" for line in differences)
            + (advice or f"Go on as before with `autoctr resume {manifest.name}`, or start anew with --name.")
        )


def _storage_address(requested: str | None, local: Manifest | None) -> str | None:
    known = local.storage if local else None
    if requested is None:
        return known
    address = Store(requested).address.rstrip("/")
    if known and address != known and local and not read_document(Store(address) / local.name, Manifest):
        raise InputError(f"the search {local.name!r} is stored in {known}, not in {address}")
    return address


def _join_storage(record: Record, local: Manifest | None, address: str) -> None:
    assert record.remote is not None
    if Path(record.remote.address) == record.folder:
        raise InputError(f"--storage {address} is autoctr's own folder for searches; choose another")
    stored = read_document(record.remote, Manifest)
    if stored and local and stored.id != local.id:
        raise InputError(
            f"{address} holds another search named {local.name!r}; choose another name or storage"
        )
    if stored:
        record.pull()
    elif local and local.storage:
        raise InputError(f"the search {local.name!r} is no longer in its storage, {address}")
    elif local:
        record.push_all()


def _holder(folder: Path) -> str:
    """The same for every driver that uses this folder on this machine."""
    store = Store(folder)
    if not (identity := store.read("driver.id")):
        store.write("driver.id", identity := uuid.uuid4().hex.encode())
    return f"{socket.gethostname()} {identity.decode()}"


def _remove_if_never_begun(record: Record) -> None:
    if not (record.folder / "search.json").exists():
        shutil.rmtree(record.folder, ignore_errors=True)
