"""Prints the result of a search."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.console import Console

from autoctr.cli.tables import console_on, print_line, print_section, table
from autoctr.reporting import tables
from autoctr.reporting.outcomes import describe_progress
from autoctr.training.metrics import METRIC_TITLES, FinalScores, Scores
from autoctr.tuning.record.names import member_name

if TYPE_CHECKING:
    from autoctr.tuning.record.summary import Summary

_N_MEMBERS = 3
_N_INTERACTIONS = 5


def print_result(summary: "Summary") -> None:
    console = console_on(sys.stdout)
    print_heading(console, summary)
    print_winner(console, summary)
    print_warnings(console, summary)
    print_interactions(console, summary, _N_INTERACTIONS)
    name = summary.name
    commands = [
        [summary.next_command, "list users' next items" if summary.is_retrieval else "score new rows"],
        [f"autoctr report {name}", "the result as a page"],
        *(
            [[f"autoctr refit {name}", "learn from the test rows too"]]
            if summary.test and summary.relearning and not summary.is_retrieval
            else []
        ),
        [f"autoctr export {name} DIR", "a folder to ship"],
        [f"autoctr show {name}", "the best trials"],
        [f"autoctr resume {name} --budget {2 * summary.budget}", "search on"],
        ["autoctr ui", "browse the runs in MLflow"],
    ]
    print_section(console, table(["next", ""], commands))


def print_scores(heading: str, models: Mapping[str, Scores | None]) -> None:
    """Print the models' scores, and the 95% intervals of the first model's."""
    console = console_on(sys.stdout)
    console.print(table(*tables.score_table(heading, models)))
    first = next(iter(models.values()))
    if isinstance(first, FinalScores) and first.intervals:
        names = [name for name in tables.METRICS if name in first.intervals]
        rows = [[METRIC_TITLES[name], tables.score_with_interval(first, name)] for name in names]
        print_section(console, table(["with 95% intervals", ""], rows))
        print_line(console, tables.describe_groups(first, None))
        if first.labels:
            print_section(console, table(*tables.label_table(first, None)))


def print_heading(console: Console, summary: "Summary") -> None:
    print_line(console, describe_progress(summary), "bold")
    if summary.rows:
        for note in summary.rows.notes:
            print_line(console, note)


def print_warnings(console: Console, summary: "Summary") -> None:
    if summary.rows and summary.rows.warnings:
        console.print()
        for warning in summary.rows.warnings:
            print_line(console, f"warning: {warning}", "yellow")


def print_winner(console: Console, summary: "Summary") -> None:
    assert summary.comparison is not None
    print_line(console, describe_winner(summary))
    print_section(console, table(*tables.shipped_table(summary)))
    print_section(console, table(*tables.gain_table(summary)))
    print_other_labels(console, summary)
    console.print()
    print_line(console, summary.comparison.sentence, "bold")
    for note in tables.result_notes(summary):
        print_line(console, note)
    winner = summary.test or summary.valid
    if winner and summary.rows:
        print_line(console, tables.describe_groups(winner, summary.rows.ranked_within))


def print_other_labels(console: Console, summary: "Summary") -> None:
    winner = summary.test or summary.valid
    if winner and winner.labels:
        print_section(console, table(*tables.label_table(winner, summary.comparison)))


def print_interactions(console: Console, summary: "Summary", limit: int | None) -> None:
    rows = [
        [" x ".join(found.fields), f"{found.loss_saved:.4f}", ", ".join(found.found_by)]
        for found in summary.interactions[:limit]
    ]
    if rows:
        print_section(
            console,
            table(
                [
                    "interaction",
                    ">loss saved" if summary.rows and summary.rows.task == "amount" else ">log loss saved",
                    "found by",
                ],
                rows,
            ),
        )
    elif summary.is_retrieval:
        print_section(console, table(*tables.family_table(summary)))
    elif summary.state == "finished":
        console.print("\nNo interaction was found that surely helps.")
    print_rest(console, summary, len(summary.interactions) - len(rows))


def print_rest(console: Console, summary: "Summary", n_left_out: int) -> None:
    """Say how to see the entries that a list left out, if there are any."""
    if n_left_out:
        print_line(console, f"  and {n_left_out} more: autoctr show {summary.name} --all", "dim")


def describe_winner(summary: "Summary") -> str:
    members = [member_name(member, summary.trials) for member in summary.winner]
    if len(members) == 1:
        return f"Winner: {members[0]}"
    more = f" and {len(members) - _N_MEMBERS} more" if len(members) > _N_MEMBERS else ""
    return f"Winner: an ensemble of {', '.join(members[:_N_MEMBERS])}{more}"
