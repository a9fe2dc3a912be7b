"""The record of a search: a folder of whole objects, from which all else is rebuilt."""

import json
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from autoctr.config import Config, check_format
from autoctr.data.prepared.facts import DataFacts
from autoctr.data.schema import Schema
from autoctr.storage import Store
from autoctr.tuning.record.findings import AutoFisFindings, CrossFindings, Findings
from autoctr.tuning.record.journal import Journal
from autoctr.tuning.record.lease import Lease
from autoctr.tuning.record.manifest import FORMAT, Manifest
from autoctr.tuning.record.summary import Baseline, Result, Summary, TrialSummary, ranked

TRIALS, DATA, MODEL = "trials", "data", "model"


class DataRecord(Config):
    facts: DataFacts
    columns: Schema
    field_names: tuple[str, ...]


Document = TypeVar("Document", bound=Config)
_FILES: dict[type[Config], str] = {
    Manifest: "search.json",
    DataRecord: "data.json",
    Baseline: "baseline.json",
    AutoFisFindings: "autofis.json",
    CrossFindings: "crosses.json",
    Result: "result.json",
}


class Record:
    """Each stage commits one document. Shared storage is written first, and this folder is its copy."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.local = folder, Store(folder)
        self.remote: Store | None = None
        self.lease: Lease | None = None
        self.lock = FileLock(folder / "driver.lock")

    @property
    def shared(self) -> Store:
        """Where workers on any node read and write."""
        return self.remote or self.local

    @property
    def trials(self) -> Store:
        return self.shared / TRIALS

    def read(self, kind: type[Document]) -> Document | None:
        return read_document(self.local, kind)

    def save(self, document: Config) -> None:
        self.write(_FILES[type(document)], document.model_dump_json(indent=1))

    def forget(self, kind: type[Config]) -> None:
        for store in {self.shared, self.local}:
            store.delete(_FILES[kind])

    def write(self, name: str, content: str) -> None:
        if self.lease:
            self.lease.check()
        if self.remote:
            self.remote.write(name, content)
        self.local.write(name, content)

    def pull(self) -> None:
        """Make the local copy equal to the shared one."""
        if self.remote is None:
            return
        journal = sorted(set(self.remote.names("journal")) - set(self.local.names("journal")))
        documents = [name for name in _FILES.values() if self.remote.read(name) is not None]
        is_model_stale = read_document(self.remote, Result) != self.read(Result)
        if is_model_stale:
            self.local.delete(MODEL)
        self.remote.copy_to(self.local, journal + self.remote.names(MODEL) * is_model_stale + documents)

    def push(self, folder: str) -> None:
        if self.remote:
            self.remote.delete(folder)
            self.local.copy_to(self.remote, self.local.names(folder))

    def push_all(self) -> None:
        """Move a search that began with no shared storage into one. The manifest goes last."""
        assert self.remote is not None
        documents = [name for name in reversed(_FILES.values()) if (self.folder / name).exists()]
        folders = [name for folder in ("journal", TRIALS, MODEL) for name in self.local.names(folder)]
        self.local.copy_to(self.remote, folders + documents)
        self.local.delete(TRIALS)

    @property
    def is_running(self) -> bool:
        if self.lock.is_locked:
            return True
        try:
            with self.lock.acquire(blocking=False):
                return False
        except Timeout:
            return True

    def findings(self) -> Findings:
        data = self.read(DataRecord)
        return Findings(
            field_names=data.field_names if data else (),
            autofis=self.read(AutoFisFindings) or AutoFisFindings(),
            crosses=self.read(CrossFindings) or CrossFindings(),
        )

    def summary(self) -> Summary:
        manifest = self.read(Manifest)
        assert manifest is not None
        metric, data, baseline = manifest.problem.metric, self.read(DataRecord), self.read(Baseline)
        trials = tuple(
            TrialSummary.of(trial, metric) for trial in Journal(self.local).study().get_trials(False)
        )
        summary = Summary(
            name=manifest.name,
            state="running" if self.is_running else "interrupted",
            data=manifest.data,
            metric=metric,
            budget=manifest.budget,
            rows=data and data.facts,
            trials=trials,
            best=next(iter(ranked(trials, metric)), None),
            baseline=baseline,
            interactions=self.findings().interactions,
        )
        result = self.read(Result)
        if not (result and baseline and (result.budget, result.n_trials) == (manifest.budget, len(trials))):
            return summary
        return summary.replace(
            state="finished",
            baseline=baseline.replace(
                valid=result.baseline_valid or baseline.valid, test=result.baseline_test
            ),
            winner=result.choices["winner"].members,
            valid=result.choices["winner"].valid,
            test=result.choices["winner"].test,
            comparison=result.comparison,
            choices=result.choices,
            model=str(self.folder / MODEL),
        )


def read_document(store: Store, kind: type[Document]) -> Document | None:
    content = store.read(_FILES[kind])
    if content is not None and kind is Manifest:
        check_format(json.loads(content), FORMAT, f"the search in {store.address}")
    return None if content is None else kind.model_validate_json(content)
