"""What each search and refit in the home is, and what it uses outside its own folder.

Users copy and rename these folders, so a folder's name need not be the one that its documents give.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from autoctr.api.home import cache_folder, refit_folder, refit_names, search_folder, search_names
from autoctr.errors import AutoCTRError, StorageError
from autoctr.storage import Store
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import Record, read_document
from autoctr.tuning.record.summary import REFIT_FILE, Refit


@dataclass(frozen=True)
class Stored:
    """A search or a refit. Of one whose documents cannot be read, only the folder is known."""

    folder: Path
    id: str = ""
    given_name: str = ""
    """The name that it has in MLflow and in its storage."""
    rows: Path | None = None
    """Its entry in the cache."""
    inputs: frozenset[Path] = frozenset()
    storage: str | None = None

    @classmethod
    def named(cls, name: str) -> Self | None:
        if name in refit_names():
            return cls.of_refit(refit_folder(name))
        return cls.of_search(search_folder(name)) if name in search_names() else None

    @classmethod
    def of_search(cls, folder: Path) -> Self:
        for store in Record(folder).copies:
            with suppress(AutoCTRError):
                if manifest := read_document(store, Manifest):
                    schema = manifest.problem.columns
                    files = [manifest.data, *(join.file for join in (*schema.joins, *schema.joins_many))]
                    rows = cache_folder() / manifest.data_key
                    inputs = frozenset(map(Path, files))
                    return cls(folder, manifest.id, manifest.name, rows, inputs, manifest.storage)
        return cls(folder)

    @classmethod
    def of_refit(cls, folder: Path) -> Self:
        try:
            refit = Refit.model_validate_json(Store(folder).read(REFIT_FILE) or "")
        except (ValueError, StorageError):
            return cls(folder)
        if refit.data is None:
            return cls(folder, refit.id, refit.name)
        # Refits of format 2 keyed their rows by their name.
        by_id, by_name = cache_folder() / refit.id, cache_folder() / f"refit-{refit.name}"
        rows = by_id if refit.id and by_id.is_dir() else by_name
        return cls(folder, refit.id, refit.name, rows, frozenset([Path(refit.data)]))

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def is_copy(self) -> bool:
        """Whether its id, and so its MLflow runs, are another folder's."""
        twins = [other for other in catalog() if other.id == self.id and other.folder != self.folder]
        return self.name != self.given_name and bool(twins)


def catalog() -> list[Stored]:
    searches = [Stored.of_search(search_folder(name)) for name in search_names()]
    return searches + [Stored.of_refit(refit_folder(name)) for name in refit_names()]


def refit_rows_folder(name: str) -> Path | None:
    """Where a refit's prepared rows wait, in case it is to take in the held-out ones."""
    entry = Stored.of_refit(refit_folder(name)).rows
    return entry / "data" if entry else None
