"""What the commands print on stdout."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from autoctr.cli.tables import (
    console_on,
    leaderboard,
    printable,
    score_cells,
    table,
)

if TYPE_CHECKING:
    from autoctr.api.refit import Refit
    from autoctr.data.prepared.facts import DataFacts
    from autoctr.training.metrics import Scores
    from autoctr.tuning.record.summary import Summary

_SCORE_TITLES = {
    "auc": ">AUC",
    "logloss": ">log loss",
    "normalised_entropy": ">norm. entropy",
    "predicted_over_observed": ">predicted/observed",
    "group_auc": ">group AUC",
}


def print_result(summary: "Summary") -> None:
    console = console_on(sys.stdout)
    _print_heading(console, summary)
    _print_winner(console, summary)
    _print_interactions(console, summary, limit=5)
    name = summary.name
    commands = [
        [f"autoctr predict {name} FILE -o out.csv", "score new rows"],
        [f"autoctr report {name}", "the result as a page"],
        [f"autoctr export {name} DIR", "a folder to ship"],
        [f"autoctr show {name}", "every trial and interaction"],
        [f"autoctr resume {name} --budget {2 * summary.budget}", "search on"],
        ["autoctr ui", "browse the runs in MLflow"],
    ]
    print_section(console, table(["next", ""], commands))


def print_search(summary: "Summary") -> None:
    from autoctr.tuning.record.summary import ranked

    console = console_on(sys.stdout)
    _print_heading(console, summary)
    if summary.state == "finished":
        _print_winner(console, summary)
    elif summary.state == "interrupted":
        console.print(f"Go on with: autoctr resume {summary.name}")
    if summary.trials:
        others = [trial for trial in summary.trials if trial.state != "complete"]
        print_section(console, leaderboard([*ranked(summary.trials, summary.metric), *others]))
    if summary.best:
        settings = [
            [name, f"{v:.3g}" if isinstance(v, float) else str(v)] for name, v in summary.best.params.items()
        ]
        print_section(console, table([f"trial {summary.best.number}", ""], settings))
    _print_interactions(console, summary, limit=20)


def print_searches(summaries: "list[Summary]", refits: list[str]) -> None:
    if not (summaries or refits):
        print("There are no searches yet. Try: autoctr search demo --budget 8")
        return
    rows = [
        [
            s.name,
            s.state,
            f"{_n_ended(s)}/{s.budget}",
            score_cells(s.best.scores if s.best else None)[0],
            *score_cells(s.test),
        ]
        for s in summaries
    ]
    rows += [[name, "refitted model"] for name in refits]
    headings = ["name", "state", ">trials", ">best valid AUC", ">test AUC", ">test log loss"]
    console_on(sys.stdout).print(table(headings, rows))


def print_scores(heading: str, models: "Mapping[str, Scores | None]") -> None:
    """The baseline's validation scores have only the first two."""
    columns = {
        key: title
        for key, title in _SCORE_TITLES.items()
        if any(getattr(scores, key, None) is not None for scores in models.values())
    }
    rows = [
        [name, *("" if (value := getattr(scores, key, None)) is None else f"{value:.4f}" for key in columns)]
        for name, scores in models.items()
    ]
    console_on(sys.stdout).print(table([heading, *columns.values()], rows))


def print_refit(result: "Refit") -> None:
    print(f"The new model is {result.name}, in {result.model}\n")
    print_scores(
        "test rows" if result.test else "validation rows", {result.name: result.test or result.valid}
    )
    print(f"\nScore rows with: autoctr predict {result.name} FILE -o out.csv")


def print_remarks(console: Console, facts: "DataFacts") -> None:
    for note in facts.notes:
        console.print(printable(note), soft_wrap=True)
    for warning in facts.warnings:
        console.print(f"warning: {warning}", style="yellow", soft_wrap=True)


def _n_ended(summary: "Summary") -> int:
    return sum(trial.state != "running" for trial in summary.trials)


def _print_heading(console: Console, summary: "Summary") -> None:
    states = ", ".join(
        f"{n} {state}" for state, n in Counter(trial.state for trial in summary.trials).items()
    )
    trials = f"{_n_ended(summary)} of {summary.budget} trials" + (f" ({states})" if states else "")
    console.print(f"Search {summary.name}: {summary.state}, {trials}", style="bold")
    if summary.rows:
        print_remarks(console, summary.rows)


def _print_winner(console: Console, summary: "Summary") -> None:
    assert summary.baseline is not None
    members = [
        f"{member.model} ({'the baseline' if member.trial is None else f'trial {member.trial}'})"
        for member in summary.winner
    ]
    more = f" and {len(members) - 3} more" if len(members) > 3 else ""
    winner = members[0] if len(members) == 1 else f"an ensemble of {', '.join(members[:3])}{more}"
    console.print(f"Winner: {winner}", soft_wrap=True)
    console.print()
    titles = {
        name: f"{name} ({choice.latency_ms:.1f} ms, {choice.size_mb:.3g} MB)"
        for name, choice in summary.choices.items()
    }
    models: dict[str, Scores] = {
        titles[name]: choice.test or choice.valid for name, choice in summary.choices.items()
    }
    models["tuned LR"] = summary.baseline.test or summary.baseline.valid
    print_scores("test rows" if summary.test else "validation rows", models)
    if gains := summary.comparison:
        console.print(f"\n{gains.sentence}", style="bold")
        console.print(f"With 95% intervals: AUC {gains.auc}, log loss saved {gains.logloss}.", soft_wrap=True)
    if summary.baseline.was_cut_short:
        console.print("The time limit cut the LR's training short, so it could do better.")
    if summary.test is None:
        console.print(
            "There are no test rows. These validation rows also chose the winner, so they flatter it."
        )


def _print_interactions(console: Console, summary: "Summary", limit: int) -> None:
    rows = [
        [" x ".join(found.fields), f"{found.loss_saved:.4f}", ", ".join(found.found_by)]
        for found in summary.interactions[:limit]
    ]
    if rows:
        print_section(console, table(["interaction", ">log loss saved", "found by"], rows))
    elif summary.state == "finished":
        console.print("\nNo interaction was found that surely helps.")


def print_section(console: Console, content: Table) -> None:
    console.print()
    console.print(content)
