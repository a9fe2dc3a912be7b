"""Keeps a model's state equal to what its folder holds and the journal adds."""

import logging
from collections.abc import Iterable, Iterator
from itertools import groupby

from autoctr.dataset.intake import Intake
from autoctr.errors import InputError, StorageError
from autoctr.server.contract import Position, Record, ServedModel
from autoctr.server.journal import Entry, Journal
from autoctr.server.limits import MAX_ROWS

_log = logging.getLogger(__name__)


class Writer:
    """Other servers and `autoctr observe` may use the same folder. Each follows what the others add."""

    def __init__(self, model: ServedModel, journal: Journal) -> None:
        self._model = model
        self._journal = journal
        self._position = self._saved = Position()
        self._has_warned = False
        self.n_changes = 0
        self._restore()
        self.catch_up()

    def observe(self, rows: list[Record]) -> Intake:
        """Returns once no kill can lose the rows."""
        try:
            with self._journal.locked():
                self.catch_up()
                intake = self._model.observe(rows)
                self.n_changes += 1
                # Even repeats are listed: they may be the retry of a batch that could not be written.
                is_all_new = not (intake.n_repeated or intake.n_too_old)
                self._position = self._journal.append(rows, is_all_new, self._position)
        except OSError as error:
            raise StorageError(f"cannot write to {self._journal.folder}: {error.strerror}") from error
        return intake

    def catch_up(self) -> None:
        if self._model.is_superseded():
            try:
                self._restore()
            except InputError as error:
                _log.warning("The server keeps the state that it has, since %s", error)
        for entries in _batched(self._journal.after(self._position)):
            self._replay(entries)
            self._position = entries[-1].end
            self.n_changes += 1

    def save(self) -> bool:
        """Bring the folder up to date, for those that load it. Returns whether anything was written."""
        if self._position == self._saved or not self._model.save(self._position):
            return False
        self._saved = self._position
        self._journal.trim(self._saved)
        return True

    def _restore(self) -> None:
        self._position = self._saved = self._model.restore()
        self.n_changes += 1

    def _replay(self, entries: list[Entry]) -> None:
        try:
            if rows := [row for entry in entries for row in entry.rows]:
                self._model.observe(rows)
        except InputError as error:
            if len(entries) > 1:
                for half in (entries[: len(entries) // 2], entries[len(entries) // 2 :]):
                    self._replay(half)
            elif not self._has_warned:
                self._has_warned = True
                _log.warning("The model does not take some rows of %s: %s", self._journal.folder, error)


def _batched(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Small entries are far quicker together. Equal rows of one batch all count, so repeats stay apart."""
    for (is_all_new, _), alike in groupby(entries, lambda one: (one.is_all_new, set[str]().union(*one.rows))):
        batch: list[Entry] = []
        n_rows = 0
        for entry in alike:
            if batch and (n_rows >= MAX_ROWS or not is_all_new):
                yield batch
                batch, n_rows = [], 0
            batch.append(entry)
            n_rows += len(entry.rows)
        yield batch
