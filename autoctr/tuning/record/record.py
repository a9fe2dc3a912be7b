"""The record of a search: a folder of whole objects, from which all else is rebuilt.

It has one JSON document for what was asked, and one for each finished stage.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from autoctr.config import Config, check_format
from autoctr.dataset.facts import DataFacts
from autoctr.errors import DamagedFileError, InputError
from autoctr.runtime.folder import check_model
from autoctr.schema import StoredSchema
from autoctr.storage import Store
from autoctr.training.metrics import Metric
from autoctr.tuning.record import journal
from autoctr.tuning.record.findings import AutoFisFindings, CrossFindings, Findings, RangeTest
from autoctr.tuning.record.lease import Lease
from autoctr.tuning.record.manifest import FORMAT, Manifest
from autoctr.tuning.record.summary import Baseline, Result, Summary, TrialSummary, ranked

TRIALS = "trials"
DATA = "data"
MODEL = "model"
BACKUP = "backup"

_Part = TypeVar("_Part")


class DataRecord(Config):
    facts: DataFacts
    columns: StoredSchema
    field_names: tuple[str, ...]


Document = TypeVar("Document", bound=Config)
FILES: dict[type[Config], str] = {
    Manifest: "search.json",
    DataRecord: "data.json",
    Baseline: "baseline.json",
    RangeTest: "range-test.json",
    AutoFisFindings: "autofis.json",
    CrossFindings: "crosses.json",
    Result: "result.json",
}


def read_document(store: Store, kind: type[Document]) -> Document | None:
    content = store.read(FILES[kind])
    return None if content is None else parse_document(kind, content, store.place_of(FILES[kind]))


def parse_document(kind: type[Document], content: bytes, place: str) -> Document:
    try:
        if kind is Manifest:
            check_format(json.loads(content), FORMAT, f"the search in {place}")
        return kind.model_validate_json(content)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError):
        raise DamagedFileError.unreadable(place) from None


class Record:
    """Each stage commits one document. Shared storage is written first, and this folder is its copy."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.local = Store(folder)
        self.remote: Store | None = None
        self.lease: Lease | None = None
        self.lock = FileLock(folder / "driver.lock")

    @property
    def shared(self) -> Store:
        """The store where workers on any node read and write."""
        return self.remote or self.local

    @property
    def trials(self) -> Store:
        return self.shared / TRIALS

    @property
    def copies(self) -> list[Store]:
        """The stores that hold the documents and the journal, in the order in which they are written.

        These files are small, and unlike the rest they cannot be computed again.
        """
        local = [self.local, self.local / BACKUP]
        return [self.remote, *local] if self.remote else local

    def read(self, kind: type[Document]) -> Document | None:
        return read_document(self.local, kind)

    def save(self, document: Config) -> None:
        self.write(FILES[type(document)], document.model_dump_json(indent=1))

    def forget(self, kind: type[Config]) -> None:
        for store in reversed(self.copies):
            store.delete(FILES[kind])

    def write(self, name: str, content: str) -> None:
        if self.lease:
            self.lease.check()
        for store in self.copies:
            store.write(name, content)

    def push(self, folder: str) -> None:
        """Replace a folder in shared storage with the local one."""
        if self.remote:
            self.remote.delete(folder)
            self.local.copy_to(self.remote, self.local.names(folder))

    def push_all(self) -> None:
        """Move a search that began with no shared storage into one. The manifest goes last."""
        assert self.remote is not None
        documents = [name for name in reversed(FILES.values()) if (self.folder / name).exists()]
        folders = [name for folder in (journal.FOLDER, TRIALS, MODEL) for name in self.local.names(folder)]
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

    @property
    def has_begun(self) -> bool:
        """Whether a stage has been committed, which a change of data or space would spoil."""
        names = [FILES[DataRecord], FILES[Baseline], journal.FOLDER]
        return any((self.folder / name).exists() for name in names)

    def findings(self) -> Findings:
        found = _findings(self.read(DataRecord), self.read(AutoFisFindings), self.read(CrossFindings))
        return found.replace(range_test=self.read(RangeTest))

    def trial_summaries(self, metric: Metric) -> tuple[TrialSummary, ...]:
        trials = journal.Journal(self.local).study().get_trials(deepcopy=False)
        return tuple(TrialSummary.of(trial, metric) for trial in trials)

    def summary(self) -> Summary:
        """The search as far as its files can be read. It is finished only if none of them is damaged."""
        manifest = self.read(Manifest)
        if manifest is None:
            raise DamagedFileError.missing(self.folder / FILES[Manifest])
        damage: list[str] = []

        def unless_damaged(read: Callable[..., _Part], argument: object) -> _Part | None:
            try:
                return read(argument)
            except DamagedFileError as error:
                damage.append(str(error))
                return None

        metric = manifest.problem.metric
        data = unless_damaged(self.read, DataRecord)
        baseline = unless_damaged(self.read, Baseline)
        autofis = unless_damaged(self.read, AutoFisFindings)
        crosses = unless_damaged(self.read, CrossFindings)
        result = unless_damaged(self.read, Result)
        trials = unless_damaged(self.trial_summaries, metric) or ()
        summary = Summary(
            name=self.folder.name,
            state="running" if self.is_running else "interrupted",
            data=manifest.data,
            metric=metric,
            budget=max(manifest.budget, len(trials)),
            rows=data.facts if data else None,
            trials=trials,
            best=next(iter(ranked(trials, metric)), None),
            baseline=baseline,
            interactions=_findings(data, autofis, crosses).interactions if data else (),
        )
        if result and baseline and result.is_up_to_date(manifest.budget, trials):
            unless_damaged(check_model, self.folder / MODEL)
            if not damage:
                return self._finished(summary, baseline, result, manifest.is_budget_open)
        return summary.replace(state="damaged", damage=tuple(damage)) if damage else summary

    def _finished(
        self, summary: Summary, baseline: Baseline, result: Result, is_budget_open: bool
    ) -> Summary:
        winner = result.choices["winner"]
        return summary.replace(
            state="finished",
            budget=result.n_trials if is_budget_open else summary.budget,
            baseline=baseline.replace(
                valid=result.baseline_valid or baseline.valid, test=result.baseline_test
            ),
            winner=winner.members,
            valid=winner.valid,
            test=winner.test,
            comparison=result.comparison,
            choices=result.choices,
            relearning=result.relearning,
            diagnostics=result.diagnostics,
            model=str(self.folder / MODEL),
        )


def _findings(
    data: DataRecord | None, autofis: AutoFisFindings | None, crosses: CrossFindings | None
) -> Findings:
    return Findings(
        field_names=data.field_names if data else (),
        autofis=autofis or AutoFisFindings(),
        crosses=crosses or CrossFindings(),
    )
