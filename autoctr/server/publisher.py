"""The model that a server has loaded, with its writer, and when its state is given out and saved."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from autoctr.dataset.intake import Intake
from autoctr.errors import InputError
from autoctr.host import return_freed_memory
from autoctr.server.contract import Load, Record
from autoctr.server.journal import Journal
from autoctr.server.routes import Served, require_observer
from autoctr.server.snapshot import map_snapshot, write_snapshot
from autoctr.server.stamps import model_stamp
from autoctr.server.writer import Writer

_PUBLISHING_SECONDS = 0.5
_SAVING_SECONDS = 10
_MAX_SHARE_OF_TIME = 0.05

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """Where a server finds its model, at first and after each export."""

    load: Load
    name: str
    folder: Path
    """It may be a link, which is followed anew each time."""
    journal: Path
    choice: str | None


class Publisher:
    def __init__(self, source: Source) -> None:
        folder = source.folder.resolve()
        self.stamp = model_stamp(folder)
        model = source.load(folder, source.choice)
        self.served = Served(model, source.name, model.version)
        self._writer = Writer(model, Journal(source.journal)) if model.description.observes else None
        if model_stamp(folder) != self.stamp:
            raise InputError(f"{source.folder} changed while it was loaded")
        self.snapshot: IO[bytes] | None = None
        self.edition = 0
        """It rises with each snapshot."""
        self.as_of = 0.0
        """The snapshot holds all that was acknowledged by then."""
        self._publishing = _Paced(self.publish, _PUBLISHING_SECONDS)
        self._saving = _Paced(self.save, _SAVING_SECONDS)
        self.publish()

    def observe(self, rows: list[Record]) -> Intake:
        require_observer(self.served.model)
        assert self._writer is not None
        return self._writer.observe(rows)

    def keep_up(self) -> None:
        self._publishing()
        self._saving()

    def save(self) -> None:
        if self._writer:
            self._writer.catch_up()
            if self._writer.save():
                return_freed_memory()  # Or the writer would stay as large as its largest batch made it.

    def close(self) -> None:
        if self.snapshot:
            self.snapshot.close()

    def publish(self) -> None:
        now = time.monotonic()
        if self._writer:
            self._writer.catch_up()
            if self._writer.n_changes != self.edition:
                snapshot = write_snapshot(self.served.model.state())
                # So a worker that is forked from here starts with it.
                self.served.model.follow(map_snapshot(snapshot.fileno()))
                self.close()
                self.snapshot, self.edition = snapshot, self._writer.n_changes
        self.as_of = now


class _Paced:
    """Does a chore when it is due. One that takes long is done less often, and one that fails, again."""

    def __init__(self, chore: Callable[[], None], seconds: float) -> None:
        self._chore = chore
        self._seconds = seconds
        self._due_at = 0.0
        self._problem = ""

    def __call__(self) -> None:
        if (started := time.monotonic()) < self._due_at:
            return
        try:
            self._chore()
            self._problem = ""
        except Exception as error:
            if str(error) != self._problem:
                _log.warning("warning: %s", error)
            self._problem = str(error)
        self._due_at = started + max(self._seconds, (time.monotonic() - started) / _MAX_SHARE_OF_TIME)
