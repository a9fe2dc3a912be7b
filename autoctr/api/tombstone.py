"""What is left of a deleted search or refit until its MLflow runs are deleted too."""

import re
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from autoctr.api.catalog import Stored, catalog
from autoctr.api.home import home
from autoctr.tracking.experiments import delete_runs

_FOLDER_NAME = re.compile(r"\.deleted-\w+:(?P<id>\w*):(?P<given_name>[^:]*):(?P<name>.+)")


@dataclass(frozen=True)
class Tombstone:
    """The folder itself, renamed. Its name says all, so it takes no room on a full disk once it is empty."""

    folder: Path
    name: str
    id: str
    """Empty if it has no runs of its own."""
    given_name: str
    """Empty if it is the same as `name`."""

    @staticmethod
    def replace(stored: Stored) -> None:
        """Delete this in one step, which a kill cannot split."""
        search_id = "" if stored.is_copy else stored.id
        given_name = stored.given_name if search_id and stored.given_name != stored.name else ""
        name = f".deleted-{uuid.uuid4().hex[:8]}:{search_id}:{given_name}:{stored.name}"
        stored.folder.rename(stored.folder.with_name(name))

    @classmethod
    def all(cls) -> list[Self]:
        folders = sorted([*home().glob("searches/.deleted-*"), *home().glob("models/.deleted-*")])
        matches = {folder: _FOLDER_NAME.fullmatch(folder.name) for folder in folders}
        return [cls(folder, **match.groupdict()) for folder, match in matches.items() if match]

    def empty(self) -> None:
        for path in list(self.folder.glob("*")):
            with suppress(FileNotFoundError):  # Another command may be at it too.
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def delete_runs(self) -> list[str]:
        """Delete the runs, and then the tombstone. Returns a sentence for each thing that stays."""
        # It may have been restored since, or a copy of it may have gone on in its place.
        is_alive = any(other.id == self.id and other.name == other.given_name for other in catalog())
        notes = delete_runs(home(), self.given_name or self.name, self.id) if self.id and not is_alive else []
        shutil.rmtree(self.folder, ignore_errors=True)
        return notes
