"""Compiled models in files, so that each is compiled once for timing and saving, and memory holds none."""

import gc
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from autoctr.engine.scorer import Scorer
from autoctr.host import return_freed_memory
from autoctr.runtime.folder import scorer_names
from autoctr.runtime.plan import ScoringPlan
from autoctr.runtime.stored_graph import reader_of

_LARGE_BYTES = 50e6


class GraphFiles:
    """Its plans must observe nothing meanwhile."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._files: dict[ScoringPlan, tuple[Path, Path] | None] = {}

    def scorers(self, plans: Sequence[ScoringPlan]) -> list[Scorer | None]:
        """Compiling takes several times a graph's memory, so none is loaded until all are compiled."""
        found = list(map(self._files_of, plans))
        return [
            Scorer.load(*files, partial(reader_of, plan.encoder.schema)) if files else None
            for plan, files in zip(plans, found, strict=True)
        ]

    def move(self, plan: ScoringPlan, folder: Path, choices: Sequence[str]) -> None:
        """Into a model's folder, under each of these names."""
        for file, first, *others in zip(
            self._files_of(plan) or (), *map(scorer_names, choices), strict=False
        ):
            shutil.move(file, folder / first)
            for name in others:
                shutil.copyfile(folder / first, folder / name)

    def _files_of(self, plan: ScoringPlan) -> tuple[Path, Path] | None:
        if plan not in self._files:
            graph, settings = (self._scratch / name for name in scorer_names(str(len(self._files))))
            self._files[plan] = (graph, settings) if _write(plan, graph, settings) else None
            if plan.n_bytes > _LARGE_BYTES:
                gc.collect()  # A graph's symbols and their builder refer to each other.
                return_freed_memory()
        return self._files[plan]


def _write(plan: ScoringPlan, graph: Path, settings: Path) -> bool:
    from autoctr.compiling import compiled

    if found := compiled(plan, graph):
        settings.write_bytes(found.settings)
    return found is not None
