"""Progress on stderr: one live display on a terminal, and plain lines anywhere else."""

import math
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from autoctr.cli.interrupts import interrupts
from autoctr.cli.tables import (
    console_on,
    describe_role,
    describe_rows,
    leaderboard,
    printable,
    table,
)
from autoctr.config import as_clock
from autoctr.errors import StorageError, WorkerError
from autoctr.host import repeating
from autoctr.tuning.observer import Observer

if TYPE_CHECKING:
    from autoctr.dataset.prepared import Prepared
    from autoctr.tuning.forecast import Forecast
    from autoctr.tuning.record.summary import Summary, TrialSummary

_LEADERBOARD_ROWS = 5
_MAX_SILENCE_SECONDS = 10


class Display(Observer):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._spinner = Spinner("dots")
        self._stage = "Starting"
        self._progress: tuple[int, int] | None = None
        self._printed_at = self.started_at
        self._deadline = math.inf
        self._fills_time = False
        self._foreseen_end: float | None = None
        self._summary: Summary | None = None
        self._trials_began_at = self.started_at
        self._ended_before = 0
        self._download = _Download(self)
        self.progress_bar = self._download

    def stage(self, text: str) -> None:
        if text == self._stage:
            return
        if not self._console.is_terminal:
            self._line(text)
        self._progress = None
        self._stage = text

    def progress(self, n_done: int, n_all: int) -> None:
        self._progress = (n_done, n_all)

    def break_silence(self, max_seconds: float = _MAX_SILENCE_SECONDS) -> None:
        """Where nothing is drawn live, repeat the stage if no line has come for a while."""
        if time.time() - self._printed_at >= max_seconds:
            self._line(self._stage + (": {} of {}".format(*self._progress) if self._progress else " ..."))

    def note(self, text: str) -> None:
        self._printed_at = time.time()
        self._console.print(text, soft_wrap=True)

    def warn(self, text: str) -> None:
        self._console.print(f"warning: {text}", style="yellow", soft_wrap=True)

    def opened(self, name: str, storage: str | None, deadline: float, is_budget_open: bool) -> None:
        self._deadline = deadline
        self._fills_time = is_budget_open and math.isfinite(deadline)
        interrupts.post_witness(
            shlex.join(["autoctr", "resume", name, *(["--storage", storage] if storage else [])])
        )

    def prepared(self, data: "Prepared") -> None:
        self.note(describe_rows(data.facts))
        by_role: dict[str, list[str]] = {}
        for column in data.encoder.schema.columns:
            why = f" ({column.reason})" if column.role == "ignored" and column.reason else ""
            by_role.setdefault(describe_role(column.role), []).append(column.name + why)
        self._console.print(
            table(["role", "columns"], [[role, ", ".join(names)] for role, names in by_role.items()])
        )
        for note in data.facts.notes:
            self.note(printable(note))

    def foresaw(self, forecast: "Forecast", n_free_bytes: int) -> None:
        super().foresaw(forecast, n_free_bytes)
        self._foreseen_end = time.time() + forecast.seconds

    def searched(self, summary: "Summary") -> None:
        if summary.baseline and not (self._summary and self._summary.baseline):
            self.note(f"Baseline ({summary.baseline.model}): validation {summary.baseline.valid.text}")
        self._summary = summary
        self._trials_began_at = time.time()
        self._ended_before = len(_ended(summary))

    def trials(self, trials: "tuple[TrialSummary, ...]") -> None:
        from autoctr.tuning.record.summary import describe_state, model_name

        assert self._summary is not None
        known = {trial.number for trial in _ended(self._summary)}
        self._summary = self._summary.replace(trials=trials)
        ended = _ended(self._summary)
        for trial in ended:
            if (
                trial.number not in known
                and trial.state == "complete"
                and not (known or self._summary.baseline)
            ):
                self._line(f"A first model is ready: validation {trial.scores.text}")
            if trial.number not in known and not self._console.is_terminal:
                outcome = f"{model_name(trial)} {describe_state(trial.replace(reason=None))}"
                if trial.metrics:
                    outcome += f", {trial.scores.text}"
                self._line(f"{self._count(self._summary)}  trial {trial.number}: {outcome}")

    def _count(self, summary: "Summary") -> str:
        return f"{len(_ended(summary))}" + ("" if self._fills_time else f"/{summary.budget}")

    def __rich__(self) -> RenderableType:
        self._spinner.update(text=Text(f"{self._stage}  {as_clock(time.time() - self.started_at)}"))
        parts: list[RenderableType] = [self._spinner]
        if progress := self._progress:
            parts.append(_bar(*progress, "{}/{}".format(*progress)))
        if self._download.total:
            done = self._download.done
            total = self._download.total
            parts.append(_bar(done, total, f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB"))
        if (summary := self._summary) and summary.trials:
            from autoctr.tuning.record.summary import ranked

            done, total = len(_ended(summary)), summary.budget
            if self._fills_time:
                done, total = (round(at - self.started_at) for at in (time.time(), self._deadline))
            parts.append(_bar(done, total, self._count(summary) + self._time_left(summary)))
            running = [trial for trial in summary.trials if trial.state == "running"]
            best = ranked(summary.trials, summary.metric)
            parts.append(leaderboard(best[:_LEADERBOARD_ROWS] + running[:_LEADERBOARD_ROWS], summary.metric))
        return Group(*parts)

    def _time_left(self, summary: "Summary") -> str:
        n_ended = len(_ended(summary))
        now = time.time()
        left = self._deadline - now
        if self._foreseen_end:  # Later trials have more rows, so the pace so far says little.
            left = min(left, self._foreseen_end - now)
        elif n_ended > self._ended_before and not self._fills_time:
            pace = (now - self._trials_began_at) / (n_ended - self._ended_before)
            left = min(left, pace * (summary.budget - n_ended))
        return f", about {as_clock(left)} left" if 0 < left < math.inf else ""

    def _line(self, text: str) -> None:
        self.note(f"[{as_clock(time.time() - self.started_at)}] {text}")


class _Download:
    """The part of tqdm's interface that pooch uses."""

    def __init__(self, display: Display) -> None:
        self._display = display
        self.total = 0
        self.done = 0

    def update(self, n_bytes: int) -> None:
        self.done += n_bytes
        share = f": {min(100, 10 * (10 * self.done // self.total))}%" if self.total else ""
        self._display.stage(f"Downloading{share}")

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        self.total = 0
        self._display.stage("Checking the download")


@contextmanager
def displaying() -> Iterator[Display]:
    with _libraries_silenced() as stderr:
        console = console_on(stderr)
        display = Display(console)
        live = Live(display, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
        try:
            with live if console.is_terminal else repeating(display.break_silence, seconds=1):
                yield display
        except (StorageError, WorkerError) as error:
            if interrupts.resume_command:
                error.add_note(
                    f"Nothing is lost. Once that is put right, go on with: {interrupts.resume_command}"
                )
            raise
        finally:
            interrupts.dismiss_witness()


@contextmanager
def _libraries_silenced() -> Iterator[TextIO]:
    """Ray's own processes and C++ write straight to the descriptors, so these are what must be moved."""
    if os.environ.get("AUTOCTR_DEBUG"):
        yield sys.stderr
        return
    saved = [os.dup(1), os.dup(2)]
    with Path(os.devnull).open("wb") as sink, open(saved[1], "w", encoding="utf-8", closefd=False) as stderr:
        for descriptor in (1, 2):
            os.dup2(sink.fileno(), descriptor)
        try:
            yield stderr
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for descriptor, original in enumerate(saved, start=1):
                os.dup2(original, descriptor)


def _ended(summary: "Summary") -> "list[TrialSummary]":
    return [trial for trial in summary.trials if trial.state != "running"]


def _bar(done: int, total: int, text: str) -> Table:
    row = Table.grid(padding=(0, 2))
    row.add_row("", ProgressBar(total, done, width=36), Text(text))
    return row
