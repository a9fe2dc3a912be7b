"""Keeps MLflow up to date from a thread of the driver, so that it never holds up or breaks a search."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from autoctr.tracking.client import connect
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.record.manifest import Manifest
from autoctr.tuning.record.summary import Summary, TrialSummary

if TYPE_CHECKING:
    from autoctr.tracking.mirror import Figures, Mirror

_PAUSE_SECONDS = 5.0


class Tracker:
    def __init__(self, home: Path, manifest: Manifest, draw: "Figures", warn: Callable[[str], None]) -> None:
        self._home, self._manifest, self._draw, self._warn = home, manifest, draw, warn
        self._search: tuple[Summary, Findings] | None = None
        self._trials: tuple[TrialSummary, ...] = ()
        self._mirror: Mirror | None = None
        self._has_warned = False
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    @property
    def is_started(self) -> bool:
        return self._thread.ident is not None

    def show_search(self, summary: Summary, findings: Findings) -> None:
        self._search, self._trials = (summary, findings), summary.trials
        if not self.is_started:
            self._thread.start()

    def show_trials(self, trials: tuple[TrialSummary, ...]) -> None:
        self._trials = trials

    def close(self, patience: float) -> bool:
        """Wait for a last update. Returns whether there was time for it."""
        self._is_closing.set()
        if self._thread.is_alive():
            self._thread.join(patience)
        return not self._thread.is_alive()

    def _keep_up(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._is_closing.is_set()
            try:
                self._update()
            except Exception as error:  # MLflow's stores raise whatever their drivers do.
                # A request may have been carried out unanswered, so the runs are looked up afresh.
                self._mirror = None
                if not self._has_warned:
                    self._has_warned = True
                    self._warn(
                        f"MLflow is not reachable ({str(error)[:160]}). The search goes on; its runs are "
                        f"filled in once MLflow is back, or by `autoctr resume {self._manifest.name}`."
                    )
            self._is_closing.wait(_PAUSE_SECONDS)

    def _update(self) -> None:
        assert self._search is not None
        if self._mirror is None:
            client = connect(self._home)
            from autoctr.tracking.mirror import Mirror

            self._mirror = Mirror(client, self._home, self._manifest)
        summary, findings = self._search
        self._mirror.log_trials(self._trials, is_interrupted=summary.state == "interrupted")
        self._mirror.log_search(summary, findings, self._draw)
