"""Tables and lines that several commands print."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, TextIO

from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from autoctr.dataset.facts import DataFacts, FoundFeature
    from autoctr.training.metrics import Metric
    from autoctr.tuning.record.summary import TrialSummary

_FILE_WIDTH = 120


class _Trimmed(Table):
    """A table without the spaces that Rich pads each line with, which in a log or a paste are noise."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in Segment.split_lines(super().__rich_console__(console, options)):  # type: ignore[arg-type]
            text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
            text.rstrip()
            yield text


def console_on(stream: TextIO) -> Console:
    """Return a console on which users' names stay text, never markup. A file gets lines of a fixed width."""
    width = None if stream.isatty() else _FILE_WIDTH
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=width)


def printable(text: str) -> str:
    """Replace control characters, which a column's name may hold and a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Return a table in which a heading that starts with `>` is set to the right, with its column."""
    grid = _Trimmed(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for heading in headings:
        justify: Literal["left", "right"] = "right" if heading.startswith(">") else "left"
        grid.add_column(printable(heading.removeprefix(">")), justify=justify, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return grid


def print_line(console: Console, text: str | None, style: str | None = None) -> None:
    """Print the text, if there is any, and leave its wrapping to the terminal."""
    if text:
        console.print(printable(text), style=style, soft_wrap=True)


def print_section(console: Console, content: Table) -> None:
    console.print()
    console.print(content)


def print_split(console: Console, facts: "DataFacts") -> None:
    """Print each part's rows, click rate, dates and share of unseen ids."""
    from autoctr.reporting.tables import split_table  # Imported here, so that `--help` does not wait for it.

    if facts.parts:
        print_section(console, table(*split_table(facts)))


def print_features(console: Console, features: "Sequence[FoundFeature]") -> None:
    from autoctr.reporting.tables import (
        feature_table,
    )  # Imported here, so that `--help` does not wait for it.

    if features:
        print_section(console, table(*feature_table(features)))


def print_remarks(console: Console, facts: "DataFacts") -> None:
    for note in facts.notes:
        print_line(console, note)
    for warning in facts.warnings:
        print_line(console, f"warning: {warning}", "yellow")


def describe_rows(facts: "DataFacts") -> str:
    return printable(facts.sentence)


def describe_role(role: str) -> str:
    return {"id": "dropped row id", "ignored": "dropped"}.get(role, role)


def leaderboard(trials: "Iterable[TrialSummary]", metric: "Metric" = "logloss") -> Table:
    from autoctr.reporting.tables import trial_table  # Imported here, so that `--help` does not wait for it.

    return table(*trial_table(trials, metric))
