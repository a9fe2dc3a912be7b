"""Keeps a second driver off a search in shared storage, where there are no locks."""

import json
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from autoctr.errors import AutoCTRError, InputError, StorageError
from autoctr.storage import Store

LEASE_SECONDS = 60.0
_FILE = "lease.json"


class Lease:
    """The right to drive a search, which its holder keeps by rewriting one object every few seconds.

    Clocks are never compared across machines: a newcomer watches the object, and takes over only if it
    stays the same for the lease's length.
    """

    def __init__(self, store: Store, holder: str, seconds: float = LEASE_SECONDS) -> None:
        """`holder` names the local folder, whose file lock has already shown its last driver to be gone."""
        self._store = store
        self._holder = holder
        self._seconds = seconds
        self._is_released = threading.Event()
        self._is_lost = False
        self._renewed_at = 0.0
        self._renewing = threading.Lock()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def acquire(self, on_wait: Callable[[str], None]) -> None:
        first = self._read()
        if first and first["holder"] != self._holder:
            on_wait(
                f"Waiting up to {self._seconds:.0f} s to see whether the driver on {first['host']} is gone"
            )
            give_up_at = time.monotonic() + first["seconds"]
            while time.monotonic() < give_up_at and (latest := self._read()):
                if latest != first:
                    raise self._refusal(latest)
                time.sleep(self._seconds / 60)
        self._write()
        # Of two newcomers at the same moment, the one who wrote last stays.
        time.sleep(self._seconds / 60)
        if (latest := self._read()) and latest["holder"] != self._holder:
            raise self._refusal(latest)
        self._thread.start()

    def check(self) -> None:
        """Raise unless it is still safe to write."""
        if time.time() - self._renewed_at > self._seconds / 2:
            self._renew()
        if self._is_lost:
            raise AutoCTRError("another driver has taken over this search; this one stops")

    def release(self) -> None:
        self._is_released.set()
        if self._thread.is_alive():
            self._thread.join(timeout=2)
        with suppress(StorageError):
            if (latest := self._read()) and latest["holder"] == self._holder:
                self._store.delete(_FILE)

    def _keep(self) -> None:
        while not self._is_released.wait(self._seconds / 12) and not self._is_lost:
            with suppress(StorageError):  # `check` reports an outage that lasts.
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            latest = self._read()
            self._is_lost = self._is_lost or latest is None or latest["holder"] != self._holder
            if not self._is_lost:
                self._write()

    def _read(self) -> Any:
        try:
            return json.loads(self._store.read(_FILE) or "null")
        except ValueError:  # A live holder would have replaced a damaged lease within seconds.
            return None

    def _write(self) -> None:
        lease = {"holder": self._holder, "host": socket.gethostname(), "seconds": self._seconds}
        self._store.write(_FILE, json.dumps(lease | {"renewal": uuid.uuid4().hex}))
        self._renewed_at = time.time()

    def _refusal(self, lease: Any) -> InputError:
        return InputError(f"this search is already running, with its driver on {lease['host']}")
