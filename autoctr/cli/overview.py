"""What `show` and `list` print."""

import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from autoctr.cli.judging import print_refit
from autoctr.cli.results import (
    describe_winner,
    print_heading,
    print_interactions,
    print_other_labels,
    print_warnings,
    print_winner,
)
from autoctr.cli.tables import (
    console_on,
    describe_rows,
    leaderboard,
    print_line,
    print_section,
    print_split,
    table,
)
from autoctr.reporting.outcomes import best_first, describe_progress, failures, n_ended
from autoctr.reporting.tables import result_notes, setting_text, shipped_table
from autoctr.training.metrics import MAIN_METRICS, METRIC_TITLES
from autoctr.tuning.record.plateau import describe_plateau
from autoctr.tuning.record.refits import Refit
from autoctr.tuning.record.summary import Summary

_N_TRIALS = 5
_N_RUNNING = 3
_N_FAILURES = 2


def print_search(summary: Summary, show_all: bool = False) -> None:
    if summary.refit:
        print_refit(summary.refit, show_all)
        return
    console = console_on(sys.stdout)
    (_print_all if show_all else _print_one_screen)(console, summary)
    print_warnings(console, summary)
    if summary.state != "finished" and (plateau := describe_plateau(summary.trials, summary.metric)):
        print_line(console, plateau)
    _print_damage(console, summary)
    name = summary.name
    commands = {
        "finished": [summary.next_command],
        "interrupted": [f"autoctr resume {name}"],
    }.get(summary.state, [])
    commands.append(f"autoctr report {name}" if show_all else f"autoctr show {name} --all")
    print_line(console, f"Next: {', or '.join(commands)}")


def _print_one_screen(console: Console, summary: Summary) -> None:
    print_line(console, describe_progress(summary), "bold")
    if comparison := summary.comparison:
        metric = summary.metric if getattr(comparison, summary.metric) else "auc"
        print_line(console, describe_winner(summary))
        console.print(table(*shipped_table(summary)))
        print_line(console, comparison.sentence, "bold")
        print_line(console, f"Its gain in {METRIC_TITLES[metric]} is {getattr(comparison, metric)}.")
        for note in result_notes(summary):
            print_line(console, note)
        print_other_labels(console, summary)
    trials = best_first(summary)
    running = [trial for trial in trials[_N_TRIALS:] if trial.state == "running"]
    if trials:
        print_section(console, leaderboard(trials[:_N_TRIALS] + running[:_N_RUNNING], summary.metric))
    for title, traceback in list(failures(summary).items())[:_N_FAILURES]:
        print_line(console, f"{title}: {traceback.splitlines()[-1]}", "red")


def _print_all(console: Console, summary: Summary) -> None:
    """The result comes last, so that it is what stays on the screen."""
    print_heading(console, summary)
    if summary.rows:
        print_line(console, describe_rows(summary.rows))
        print_split(console, summary.rows)
    _print_trials(console, summary)
    for title, traceback in failures(summary).items():
        console.print(f"\n{title}:", style="red")
        for line in traceback.splitlines():
            print_line(console, f"  {line}")
    print_interactions(console, summary, None)
    if summary.state == "finished":
        console.print()
        print_winner(console, summary)


def print_searches(summaries: Sequence[Summary]) -> None:
    if not summaries:
        print("There are no searches yet. Try: autoctr search demo --budget 8")
        return
    rows = [
        [
            summary.name,
            _describe_refit(summary.refit) if summary.refit else summary.state,
            f"{n_ended(summary)}/{summary.budget}" if summary.budget else "",
            _highest_auc(summary),
            *_test_scores(summary),
        ]
        for summary in summaries
    ]
    headings = ["name", "state", ">trials", ">trials' best valid AUC", ">test AUC", ">test log loss"]
    console = console_on(sys.stdout)
    console.print(table(headings, rows))
    for summary in summaries:
        _print_damage(console, summary)


def _describe_refit(refit: Refit) -> str:
    if refit.parent is None:
        return "refitted model"
    return f"refit of {Path(refit.parent).name}" + (
        f": {refit.comparison.verdict}" if refit.comparison else ""
    )


def _test_scores(summary: Summary) -> list[str]:
    """A score that is not the one in the heading has its name before it."""
    if summary.test is None:
        return ["", ""]
    return [
        f"{value:.4f}" if name in MAIN_METRICS["binary"] else f"{METRIC_TITLES[name]} {value:.4f}"
        for name, value in summary.test.main.items()
    ]


def _highest_auc(summary: Summary) -> str:
    """Return the highest of the trials' AUCs, which need not be that of the trial with the best log loss."""
    aucs = [trial.scores.auc or 0 for trial in summary.trials if trial.state in ("complete", "pruned")]
    return f"{max(aucs):.4f}" if any(aucs) else ""


def _print_trials(console: Console, summary: Summary) -> None:
    if summary.trials:
        console.print(f"\nTrials, best first by {METRIC_TITLES[summary.metric]} on validation rows:")
        console.print(leaderboard(best_first(summary), summary.metric))
    if summary.best:
        settings = " ".join(f"{name}={setting_text(value)}" for name, value in summary.best.params.items())
        console.print(f"\nSettings of trial {summary.best.number}: {settings}")


def _print_damage(console: Console, summary: Summary) -> None:
    if summary.damage:
        console.print()
        for sentence in summary.damage:
            print_line(console, sentence, "yellow")
        console.print(f"Repair it with: autoctr resume {summary.name}")
