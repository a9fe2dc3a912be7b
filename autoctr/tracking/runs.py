"""One MLflow run, which remembers what it holds so that nothing is sent twice."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

_MAX_TAG_CHARACTERS = 1000


class TrackedRun:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self.id: str = run.info.run_id
        self.started_at: float = run.info.start_time / 1000
        self._client = client
        self._tags: dict[str, str] = dict(run.data.tags)

    def holds(self, part: str, content: object) -> bool:
        """Return whether this part of the run was last marked with the same content."""
        return self._tags.get(f"autoctr.{part}") == _digest(content)

    def mark(self, part: str, content: object) -> None:
        """Note that a part is complete. This comes last, so that a part left half-sent is sent again."""
        self._client.set_tag(self.id, f"autoctr.{part}", _digest(content), synchronous=True)
        self._tags[f"autoctr.{part}"] = _digest(content)

    def log(self, params: Mapping[str, Any], tags: Mapping[str, Any], metrics: Sequence[Metric]) -> None:
        """Send these in one batch. A tag whose value is None is removed."""
        texts = {name: str(value)[:_MAX_TAG_CHARACTERS] for name, value in tags.items() if value is not None}
        self._client.log_batch(
            self.id,
            metrics,
            [Param(name, str(value)) for name, value in params.items()],
            [RunTag(name, text) for name, text in texts.items()],
            synchronous=True,
        )
        self._tags |= texts
        for name in tags.keys() - texts.keys():
            if name in self._tags:
                self._client.delete_tag(self.id, name)
                del self._tags[name]

    def set_status(self, status: str, ended_at: float | None = None) -> None:
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status, int(ended_at * 1000) if ended_at else None)


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]
