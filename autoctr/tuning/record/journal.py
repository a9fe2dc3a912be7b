"""Optuna's journal as numbered objects, each written once, so that it can live on S3 too."""

import json
from collections.abc import Callable
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend

from autoctr.storage import Store

FOLDER = "journal"


class Journal(BaseJournalBackend):
    """Entries wait in memory until `commit`, so a trial appears with all its parameters or not at all."""

    def __init__(self, store: Store) -> None:
        objects = [store.read(name) for name in store.names(FOLDER)]
        self._entries: list[dict[str, Any]] = [
            entry for content in objects for entry in json.loads(content or "")
        ]
        self._n_objects, self._n_committed = len(objects), len(self._entries)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._entries[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._entries += json.loads(json.dumps(logs))

    def commit(self, write: Callable[[str, str], None]) -> None:
        if pending := self._entries[self._n_committed :]:
            write(f"{FOLDER}/{self._n_objects:08}.json", json.dumps(pending))
            self._n_objects, self._n_committed = self._n_objects + 1, len(self._entries)

    def study(self) -> optuna.Study:
        """The search's one study. It minimises log loss, or the negative of AUC."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = JournalStorage(self)
        if storage.get_all_studies():
            return optuna.load_study(study_name="search", storage=storage)
        return optuna.create_study(study_name="search", storage=storage, direction="minimize")
