"""Keeps MLflow up to date from a thread of the driver, so that it never holds up or breaks a search."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from autoctr.tracking.client import connect, describe_failure, mlflow_settings, persisting
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import Refit, Summary, TrialSummary, ranked

if TYPE_CHECKING:
    from autoctr.tracking.mirror import Mirror


class Tracker:
    """Is shown each new state of a search, and sends the latest to MLflow every few seconds."""

    def __init__(
        self,
        home: Path,
        manifest: Manifest,
        folder: Path,
        warn: Callable[[str], None],
        pause_seconds: float = 5,
    ) -> None:
        self._home = home
        self._manifest = manifest
        self._folder = folder
        self._warn = warn
        self._pause_seconds = pause_seconds
        self._latest: tuple[Summary, Findings] | None = None
        self._mirror: Mirror | None = None
        self._has_scores_failure = False
        self._has_upload_failure = False
        self._is_uploading_result = False
        self._is_closing = threading.Event()
        self._settings = ExitStack()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    @property
    def is_started(self) -> bool:
        return self._thread.ident is not None

    def show_search(self, summary: Summary, findings: Findings) -> None:
        self._latest = (summary, findings)
        if not self.is_started:
            # The environment changes on this thread, which might otherwise be reading it at that moment.
            self._settings.enter_context(mlflow_settings)
            self._thread.start()

    def show_trials(self, trials: tuple[TrialSummary, ...]) -> None:
        if self._latest is not None:
            summary, findings = self._latest
            best = next(iter(ranked(trials, summary.metric)), None)
            self._latest = (summary.replace(trials=trials, best=best), findings)

    def close(self, patience: float, deadline: float = 0) -> bool:
        """Wait for a last update, and return whether there was time for it.

        The wait is `patience` seconds, but lasts until `deadline` if the winner is being uploaded by then.
        """
        self._is_closing.set()
        if self._thread.is_alive():
            self._thread.join(patience)
        while self._thread.is_alive() and self._is_uploading_result and time.time() < deadline:
            self._thread.join(0.2)
        return not self._thread.is_alive()

    def _keep_up(self) -> None:
        with self._settings:
            while not self._is_closing.is_set():
                self._update(is_last=False)
                self._is_closing.wait(self._pause_seconds)
            with ExitStack() as stack:
                with suppress(Exception):  # The update fails too then, and says why.
                    stack.enter_context(persisting(self._home))
                self._update(is_last=True)

    def _update(self, is_last: bool) -> None:
        assert self._latest is not None
        summary, findings = self._latest
        resume = f"`autoctr resume {self._manifest.name}`"
        try:
            mirror = self._log_scores(summary, findings)
        except Exception as error:  # MLflow's stores raise whatever their drivers do.
            if not self._has_scores_failure:
                self._warn(
                    f"MLflow is not reachable ({describe_failure(error)}). The search goes on; its runs are "
                    f"filled in once MLflow is back, or by {resume}."
                )
            self._has_scores_failure = True
            return
        # A failing upload can hold up the scores for minutes, so it is retried only at the end.
        if self._has_upload_failure and not is_last:
            return
        try:
            mirror.upload_trials(summary)
            if is_last:
                self._is_uploading_result = True
                mirror.upload_result(summary, findings, self._folder)
        except Exception as error:
            if not self._has_upload_failure:
                self._warn(
                    f"MLflow has the scores, but not the files ({describe_failure(error)}). "
                    f"Once that is mended, {resume} uploads them."
                )
            self._has_upload_failure = True

    def _log_scores(self, summary: Summary, findings: Findings) -> "Mirror":
        """Log with the runs that are known, and else look them up afresh.

        After a failure they cannot be trusted: a run may be deleted, or made by a request with no answer.
        """
        if self._mirror is not None:
            with suppress(Exception):
                self._mirror.log_scores(summary, findings)
                return self._mirror
        self._mirror = None
        client = connect(self._home)
        from autoctr.tracking.mirror import Mirror

        mirror = Mirror(client, self._home, self._manifest)
        mirror.log_scores(summary, findings)
        self._mirror = mirror
        return mirror


def log_refit(home: Path, refit: Refit, warn: Callable[[str], None]) -> None:
    """The model is stored by now, so a failure here is only a warning."""
    try:
        with persisting(home) as client:
            from autoctr.tracking.mirror import mirror_refit

            mirror_refit(client, home, refit)
    except Exception as error:  # MLflow's stores raise whatever their drivers do.
        warn(f"The refit is stored, but MLflow does not have all of it ({describe_failure(error)}).")
