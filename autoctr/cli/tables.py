"""Tables that both the live display and the results use."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from autoctr.data.prepared.facts import DataFacts
    from autoctr.training.metrics import Scores
    from autoctr.tuning.record.summary import TrialSummary


class _Trimmed(Table):
    """Rich pads each line to the table's width, which in a log or a paste is noise."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in Segment.split_lines(super().__rich_console__(console, options)):  # type: ignore[arg-type]
            text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
            text.rstrip()
            yield text


def console_on(stream: TextIO) -> Console:
    """Users' names stay text, never markup, and a file gets lines of a fixed width."""
    width = None if stream.isatty() else 120
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=width)


def printable(text: str) -> str:
    """A column's name may hold control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A heading that starts with `>` is set to the right, with its column."""
    grid = _Trimmed(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for heading in headings:
        grid.add_column(heading.removeprefix(">"), justify="right" if heading.startswith(">") else "left")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return grid


def describe_rows(facts: "DataFacts") -> str:
    return (
        f"{facts.n_train:,} training, {facts.n_valid:,} validation and {facts.n_test:,} test rows, "
        f"split {printable(facts.split)}; {facts.click_rate:.1%} clicked"
    )


def describe_role(role: str) -> str:
    return {"id": "dropped row id", "ignored": "dropped"}.get(role, role)


def _describe_state(trial: "TrialSummary") -> str:
    if trial.promoted_from is not None:
        rows = f", trial {trial.promoted_from} on all rows"
    else:
        rows = ", on a sample" if trial.sample_rows else ""
    return trial.state + rows + (f": {trial.reason}" if trial.reason else "")


def score_cells(scores: "Scores | None") -> list[str]:
    return [f"{scores.auc:.4f}", f"{scores.logloss:.4f}"] if scores else ["", ""]


def leaderboard(trials: "Iterable[TrialSummary]") -> Table:
    rows = [
        [
            str(trial.number),
            trial.architecture,
            *score_cells(trial.scores if trial.metrics else None),
            f"{trial.metrics['rows_per_second']:,.0f}" if trial.metrics else "",
            _describe_state(trial),
        ]
        for trial in trials
    ]
    return table([">trial", "model", ">valid AUC", ">log loss", ">rows/s", "state"], rows)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(max(0, seconds)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
