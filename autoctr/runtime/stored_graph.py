"""Loads a folder's compiled model, with neither torch nor Arrow."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autoctr.engine.scorer import Scorer
from autoctr.runtime.folder import MODEL_FILE, ModelFolder, naming_damage, observed_path
from autoctr.schema import Schema, name_key, with_stored_format


def stored_scorer(folder: ModelFolder, choice: str | None) -> Scorer | None:
    """Of a folder that has been checked."""
    if files := folder.scorer_files(choice):
        with naming_damage(folder.path):
            graph, settings = (file.read_bytes() for file in files)
            return Scorer.from_bytes(graph, settings, name_key)
    return None


class StoredGraph:
    """It keeps the folder's other files, since the plan may be needed once they are gone or replaced."""

    def __init__(self, folder: ModelFolder, choice: str | None) -> None:
        self._path = folder.path.resolve()
        with naming_damage(folder.path):
            folder.require_intact()
            scorer = stored_scorer(folder, choice)
            assert scorer is not None
            self.scorer = scorer
            self._files = {name: (folder.path / name).read_bytes() for name in folder.plan_files(choice)}
            self.schema = Schema.model_validate(
                with_stored_format(json.loads(self._files["encoder.json"])["schema"])
            )
        self.has_observed = observed_path(folder.path).exists()

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """One that holds the model as it was at loading."""
        is_same = False
        with suppress(OSError, ValueError):
            ModelFolder(self._path).require_intact()
            is_same = (self._path / MODEL_FILE).read_bytes() == self._files[MODEL_FILE]
        if is_same and observed_path(self._path).exists() == self.has_observed:
            yield self._path
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            for name, content in self._files.items():
                (Path(scratch) / name).write_bytes(content)
            ModelFolder(Path(scratch)).keep_only(self._files)
            yield Path(scratch)
