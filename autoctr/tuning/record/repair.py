"""Makes a record's copies equal and whole before its search goes on. What is lost is computed again."""

from collections.abc import Callable
from functools import partial

from autoctr.config import Config
from autoctr.errors import DamagedFileError
from autoctr.runtime.folder import check_model
from autoctr.runtime.observed import LOCK_FILE, keeping_observed
from autoctr.storage import Store
from autoctr.tuning.record import journal
from autoctr.tuning.record.findings import AutoFisFindings, CrossFindings
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.record import FILES, MODEL, Record, parse_document
from autoctr.tuning.record.summary import Result, TrialSummary

_SET_ASIDE = "damaged"


class Repair:
    """Only the driver that holds the search may repair it. Each damaged file is named in a warning."""

    def __init__(self, record: Record, warn: Callable[[str], None]) -> None:
        self._record = record
        self._warn = warn

    def manifest(self) -> Manifest | None:
        """Restore what the search was asked, which nothing else can stand in for. None if it is new."""
        record = self._record
        try:
            if not self._restore_document(Manifest) and record.has_begun:
                raise DamagedFileError.missing(record.folder / FILES[Manifest])
        except DamagedFileError as error:
            error.add_note("It has no intact copy. Restore it, or search again under another --name.")
            raise
        return record.read(Manifest)

    def everything(self) -> None:
        record = self._record
        manifest = self.manifest()
        if manifest is None:
            return
        if record.remote and record.remote.read(FILES[Result]) != record.local.read(FILES[Result]):
            with keeping_observed(record.folder / MODEL):
                record.local.delete(MODEL)  # Another machine has chosen a winner since.
        for kind in FILES:
            try:
                self._restore_document(kind)
            except DamagedFileError as error:
                self._warn(f"{error}. Its stage runs again.")
                self._set_aside(FILES[kind])
                record.forget(Result)
        self._restore_journal()
        self._discard_stale_trial_files(record.trial_summaries(manifest.problem.metric))
        if record.read(Result):
            with keeping_observed(record.folder / MODEL):
                self._restore_model()

    def _restore_document(self, kind: type[Config]) -> bool:
        """Returns whether the record has this document."""
        record = self._record
        if record.remote and not record.remote.versions(FILES[kind]):
            record.forget(kind)  # Another machine may have withdrawn it.
            return False
        return self._restore(FILES[kind], partial(parse_document, kind), record.copies)

    def _restore(self, name: str, parse: Callable[[bytes, str], object], stores: list[Store]) -> bool:
        """Write the first intact copy over those that differ. Returns whether there was any copy."""
        contents = {store: store.read(name) for store in stores}
        intact = []
        errors = []
        for store, content in contents.items():
            if content is not None:
                try:
                    parse(content, store.place_of(name))
                    intact.append(content)
                except DamagedFileError as error:
                    errors.append(error)
        if not intact:
            if errors:
                raise errors[0]
            return False
        for store, content in contents.items():
            if content != intact[0]:
                store.write(name, intact[0])
        for damage in errors:
            self._warn(f"{damage}. It was restored from a copy.")
        return True

    def _restore_journal(self) -> None:
        record = self._record
        n_objects = max(map(journal.n_objects, record.copies))
        local = record.local.sizes(journal.FOLDER)
        shared = record.shared.sizes(journal.FOLDER)
        for number in range(n_objects):
            name = journal.object_name(number)
            try:
                # Objects never change, so one of the same size need not be fetched.
                is_fetched = name in local and local[name] == shared.get(name)
                stores = [s for s in record.copies if s is not record.remote or not is_fetched]
                if not self._restore(name, journal.parse_entries, stores):
                    raise DamagedFileError.missing(record.shared.place_of(name))
            except DamagedFileError as error:
                self._warn(
                    f"{error}, and has no intact copy. The trials recorded from there on run again; "
                    f"their entries are kept in {record.local.place_of(_SET_ASIDE)}."
                )
                self._cut_journal(number, n_objects)
                return

    def _cut_journal(self, first: int, n_objects: int) -> None:
        self._record.forget(Result)
        for number in reversed(range(first, n_objects)):
            self._set_aside(journal.object_name(number))

    def _set_aside(self, name: str) -> None:
        record = self._record
        content = record.shared.read(name)
        if content is not None:
            record.local.write(f"{_SET_ASIDE}/{name}", content)
        for store in reversed(record.copies):
            store.delete(name)

    def _discard_stale_trial_files(self, trials: tuple[TrialSummary, ...]) -> None:
        """Files are stale if their trial has left the journal, or if the findings that it used are lost."""
        record = self._record
        lost = []
        if record.read(AutoFisFindings) is None:
            lost += ["n_pairs", "n_triples"]
        if record.read(CrossFindings) is None:
            lost += ["n_crosses"]
        sound = {str(t.number) for t in trials if not any(t.params.get(name) for name in lost)}
        for folder in {name.partition("/")[0] for name in record.trials.names()}:
            if folder.isdecimal() and folder not in sound:
                record.forget(Result)
                record.trials.delete(folder)

    def _restore_model(self) -> None:
        record = self._record
        was_here = (record.folder / MODEL).exists()
        damage = self._model_damage()
        if record.remote and damage:
            record.local.delete(MODEL)
            record.remote.copy_to(record.local, record.remote.names(MODEL))
            if was_here:
                self._warn(f"{damage}. The model is fetched again.")
            damage = self._model_damage()
        if damage:
            self._warn(f"{damage}. The model is built again.")
            record.forget(Result)
        elif record.remote and _model_sizes(record.remote) != _model_sizes(record.local):
            self._warn(f"{record.remote.place_of(MODEL)} is damaged. It was restored from a copy.")
            record.push(MODEL)

    def _model_damage(self) -> DamagedFileError | None:
        try:
            check_model(self._record.folder / MODEL)
        except DamagedFileError as error:
            return error
        return None


def _model_sizes(store: Store) -> dict[str, int]:
    return {name: size for name, size in store.sizes(MODEL).items() if not name.endswith(LOCK_FILE)}
