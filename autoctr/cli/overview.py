"""What `show` and `list` print."""

import sys
from pathlib import Path

from rich.console import Console

from autoctr.cli.judging import print_refit
from autoctr.cli.results import (
    print_heading,
    print_interactions,
    print_rest,
    print_warnings,
    print_winner,
)
from autoctr.cli.tables import console_on, describe_rows, leaderboard, print_line, print_split, table
from autoctr.report.outcomes import best_first, failures, n_ended
from autoctr.report.tables import score_text, setting_text
from autoctr.training.metrics import METRIC_TITLES
from autoctr.tuning.record.plateau import describe_plateau
from autoctr.tuning.record.refits import Refit
from autoctr.tuning.record.summary import Summary

_N_TRIALS = 10
_N_INTERACTIONS = 10
_N_FAILURES = 2


def print_search(summary: Summary, show_all: bool = False) -> None:
    """Print a search. The result comes last, so that it is what stays on the screen."""
    if summary.refit:
        print_refit(summary.refit, show_all)
        return
    console = console_on(sys.stdout)
    print_heading(console, summary)
    if summary.rows:
        print_line(console, describe_rows(summary.rows))
        print_split(console, summary.rows)
    _print_trials(console, summary, show_all)
    _print_failures(console, summary, show_all)
    print_interactions(console, summary, None if show_all else _N_INTERACTIONS)
    if summary.state == "finished":
        console.print()
        print_winner(console, summary)
    print_warnings(console, summary)
    if summary.state != "finished" and (plateau := describe_plateau(summary.trials, summary.metric)):
        print_line(console, plateau)
    if summary.state == "interrupted":
        console.print(f"\nGo on with: autoctr resume {summary.name}")
    _print_damage(console, summary)


def print_searches(summaries: list[Summary]) -> None:
    if not summaries:
        print("There are no searches yet. Try: autoctr search demo --budget 8")
        return
    rows = [
        [
            summary.name,
            _describe_refit(summary.refit) if summary.refit else summary.state,
            f"{n_ended(summary)}/{summary.budget}" if summary.budget else "",
            _highest_auc(summary),
            score_text(summary.test, "auc"),
            score_text(summary.test, "logloss"),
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


def _highest_auc(summary: Summary) -> str:
    """Return the highest of the trials' AUCs, which need not be that of the trial with the best log loss."""
    aucs = [trial.scores.auc for trial in summary.trials if trial.state in ("complete", "pruned")]
    return f"{max(aucs):.4f}" if aucs else ""


def _print_trials(console: Console, summary: Summary, show_all: bool) -> None:
    trials = best_first(summary)
    if not trials:
        return
    if not show_all:
        trials = trials[:_N_TRIALS] + [trial for trial in trials[_N_TRIALS:] if trial.state == "running"]
    console.print(f"\nTrials, best first by {METRIC_TITLES[summary.metric]} on validation rows:")
    console.print(leaderboard(trials, summary.metric))
    print_rest(console, summary, len(summary.trials) - len(trials))
    if summary.best:
        settings = " ".join(f"{name}={setting_text(value)}" for name, value in summary.best.params.items())
        console.print(f"\nSettings of trial {summary.best.number}: {settings}")


def _print_failures(console: Console, summary: Summary, show_all: bool) -> None:
    tracebacks = list(failures(summary).items())
    shown = tracebacks if show_all else tracebacks[:_N_FAILURES]
    for title, traceback in shown:
        console.print(f"\n{title}:", style="red")
        for line in traceback.splitlines():
            print_line(console, f"  {line}")
    print_rest(console, summary, len(tracebacks) - len(shown))


def _print_damage(console: Console, summary: Summary) -> None:
    if summary.damage:
        console.print()
        for sentence in summary.damage:
            print_line(console, sentence, "yellow")
        console.print(f"Repair it with: autoctr resume {summary.name}")
