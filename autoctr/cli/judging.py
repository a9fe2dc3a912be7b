"""Prints an evaluation, a comparison or a refit."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from autoctr.cli.results import print_scores
from autoctr.cli.tables import console_on, print_line, print_section, table
from autoctr.config import describe_age
from autoctr.dataset.facts import ColumnDrift
from autoctr.reporting import tables
from autoctr.training.metrics import METRIC_TITLES
from autoctr.tuning.record.comparison import Estimator, HeadToHead, Interval, TopChoice
from autoctr.tuning.record.summary import Refit

if TYPE_CHECKING:
    from autoctr.api.evaluate import Evaluation

_N_COLUMNS = 6
_ESTIMATORS = {"replay": "replay", "self_normalised": "self-normalised", "doubly_robust": "doubly robust"}


def print_evaluation(name: str, evaluation: "Evaluation", by: str | None, is_replay: bool) -> None:
    console = console_on(sys.stdout)
    if evaluation.rows_left_out:
        print_line(
            console, f"{evaluation.rows_left_out:,} rows are left out: {name} may have learned from them."
        )
    fed = {f"{name}, replayed": evaluation.replayed} if evaluation.replayed else {}
    print_scores(f"{evaluation.rows:,} rows", fed if is_replay else {name: evaluation} | fed)
    if evaluation.age is not None:
        print_line(
            console,
            f"Its latest outcome is from {evaluation.latest_outcome}, {describe_age(evaluation.age)} "
            "before the newest row. Replayed, it is given each outcome as that falls due.",
        )
    if choice := evaluation.top_choice:
        _print_top_choices(console, {name: choice}, choice.gains, "above the log by")
    if by is not None:
        lead, loss = evaluation.main
        metrics = [lead] if evaluation.group_auc is None else [lead, "group_auc"]
        form = ",.6g" if lead == "rmse" else ".2%"
        observed = "click rate" if lead == "auc" else "observed"
        headings = [by, ">rows", f">{observed}", ">predicted", f">{METRIC_TITLES[loss]}"]
        rows = [
            [
                *(
                    segment.name,
                    f"{segment.rows:,}",
                    format(segment.click_rate, form),
                    format(segment.predicted, form),
                    f"{segment.logloss:.4f}",
                ),
                *(
                    tables.score_with_interval(segment.scores, name) if segment.scores else ""
                    for name in metrics
                ),
            ]
            for segment in evaluation.segments
        ]
        print_section(console, table([*headings, *(f">{METRIC_TITLES[name]}" for name in metrics)], rows))
    _print_drift(console, evaluation.drift, _N_COLUMNS, "--json")


def print_comparison(comparison: HeadToHead) -> None:
    console = console_on(sys.stdout)
    console.print(table(*tables.head_to_head_table(comparison)))
    console.print()
    print_line(console, comparison.sentence, "bold")
    for note in comparison.notes:
        print_line(console, note)
    if (old := comparison.old_top_choice) and (new := comparison.new_top_choice):
        choices = {f"old: {comparison.old}": old, f"new: {comparison.new}": new}
        _print_top_choices(console, choices, comparison.top_choice_gains, "better by")


def print_refit(refit: Refit, show_all: bool = False) -> None:
    console = console_on(sys.stdout)
    print_line(console, f"The new model is {refit.name}, in {refit.model}")
    print_line(console, tables.describe_refit(refit))
    _print_drift(console, refit.drift, None if show_all else _N_COLUMNS, f"autoctr show {refit.name} --all")
    commands = [[f"autoctr predict {refit.name} FILE -o out.csv", "score new rows"]]
    if refit.comparison:
        console.print()
        print_comparison(refit.comparison)
    elif refit.rows:
        why = "needs columns that are not in" if refit.parent_lacks_columns else "has learned from"
        print_line(console, f"{refit.parent} {why} the held-out rows, so they cannot judge the two.")
        commands.append(
            [f"autoctr compare {refit.parent} {refit.name} --on FILE", "judge them on newer rows"]
        )
    if refit.rows:
        commands.append([f"autoctr refit {refit.name}", "learn from the held-out rows too"])
    print_section(console, table(["next", ""], commands))


def _print_top_choices(
    console: Console, choices: Mapping[str, TopChoice], gains: Mapping[Estimator, Interval], gain_heading: str
) -> None:
    """The sides share their requests and their notes."""
    *_, last = sides = list(choices.values())
    console.print()
    if last.logged:
        rows = [
            [_ESTIMATORS[name], *(str(side.rates.get(name, "")) for side in sides), str(gains.get(name, ""))]
            for name in dict.fromkeys(name for side in sides for name in side.rates)
        ]
        rows.append(["effective sample size", *(f"{side.effective_sample_size:,.0f}" for side in sides), ""])
        headings = [f">{heading}" for heading in (*choices, gain_heading)]
        console.print(table(["top choice's click rate", *headings], rows))
        print_line(console, f"The log's click rate in these {last.requests:,} requests is {last.logged}.")
    for note in last.notes:
        print_line(console, note)


def _print_drift(console: Console, columns: Sequence[ColumnDrift], limit: int | None, rest: str) -> None:
    if columns:
        print_section(console, table(*tables.drift_table(columns[:limit])))
    if n_left_out := len(columns) - len(columns[:limit]):
        print_line(console, f"  and {n_left_out} more: {rest}", "dim")
