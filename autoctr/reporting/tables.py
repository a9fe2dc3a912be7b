"""Tables of text that both the terminal and the report show."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from autoctr.config import Value
from autoctr.dataset.facts import ColumnDrift, DataFacts, FoundFeature, PartFacts
from autoctr.training.metrics import METRIC_TITLES, FinalScores, Metric, Scores
from autoctr.tuning.record.comparison import Comparison, HeadToHead, Interval
from autoctr.tuning.record.summary import (
    Refit,
    Summary,
    TrialSummary,
    describe_state,
    member_name,
    model_name,
    ranked,
)

METRICS = tuple(METRIC_TITLES)
SCORE_TITLES = METRIC_TITLES | {
    "coverage": "coverage",
    "gini": "Gini",
    "macro_f1": "macro F1",
    "normalised_entropy": "norm. entropy",
    "predicted_over_observed": "predicted/observed",
}
_N_NAMES = 4
_MEANS = {"binary": ("click rate", ".2%"), "amount": ("mean", ",.6g"), "class": ("commonest class", ".2%")}


class TextTable(NamedTuple):
    """Headings and rows of cells. A heading that starts with `>` is set to the right, with its column."""

    headings: list[str]
    rows: list[list[str]]


def score_table(heading: str, models: Mapping[str, Scores | None]) -> TextTable:
    """Return a row for each model, with a column for each score that any of them has."""
    names = [name for name in SCORE_TITLES if any(score_text(scores, name) for scores in models.values())]
    rows = [[model, *(score_text(scores, name) for name in names)] for model, scores in models.items()]
    titles = SCORE_TITLES | ({"normalised_entropy": "norm. deviance"} if "deviance" in names else {})
    return TextTable([heading, *(f">{titles[name]}" for name in names)], rows)


def label_table(scores: FinalScores, comparison: Comparison | None) -> TextTable:
    """Return a row for each label but the first, with its gain in loss if there is a baseline."""
    rows = []
    for name, label in scores.labels.items():
        rows.append([name, label.text, score_text(label, "predicted_over_observed")])
        if comparison:
            rows[-1].append(str(comparison.labels[name].gains[list(label.main)[-1]]))
    gains = [">loss saved on the tuned LR"] if comparison else []
    return TextTable(["other labels", "scores", ">predicted/observed", *gains], rows)


def trial_metrics(trials: Sequence[TrialSummary], metric: Metric) -> list[str]:
    """The two main scores of the trials' task, and the search's own metric."""
    main = next((trial.scores.main for trial in trials if trial.curve), ())
    return list(dict.fromkeys([*main, metric]))


def shipped_table(summary: Summary) -> TextTable:
    """Return the scores of a finished search's models, and of its baseline."""
    assert summary.baseline is not None
    models: dict[str, Scores | None] = {
        f"{name} ({choice.latency_ms:.1f} ms, {choice.size_mb:.3g} MB)": choice.test or choice.valid
        for name, choice in summary.choices.items()
    }
    if summary.baseline.model not in summary.choices:
        models[summary.baseline.model] = summary.baseline.test or summary.baseline.valid
    return score_table("test rows" if summary.test else "validation rows", _with_position_rows(models))


def trial_table(trials: Iterable[TrialSummary], metric: Metric) -> TextTable:
    """Return a row for each trial, with its scores on validation rows."""
    trials = list(trials)
    names = trial_metrics(trials, metric)
    rows = [
        [
            str(trial.number),
            model_name(trial),
            *(f"{trial.metrics[name]:.4f}" if name in trial.metrics else "" for name in names),
            f"{trial.metrics['rows_per_second']:,.0f}" if trial.metrics else "",
            describe_state(trial),
        ]
        for trial in trials
    ]
    scores = [f">valid {METRIC_TITLES[names[0]]}", *(f">{METRIC_TITLES[name]}" for name in names[1:])]
    return TextTable([">trial", "model", *scores, ">rows/s", "state"], rows)


def gain_table(summary: Summary) -> TextTable:
    """Return each of the winner's scores and its gain over the baseline, both with their 95% intervals."""
    winner = summary.test or summary.valid
    assert winner is not None
    rows = []
    for name in METRICS:
        gain = getattr(summary.comparison, name)
        if gain is not None:
            rows.append([METRIC_TITLES[name], score_with_interval(winner, name), str(gain)])
    return TextTable(["with 95% intervals", ">winner", f">better than {_rival(summary)} by"], rows)


def deciding_metric(summary: Summary) -> str:
    """Return the score that a finished search's verdict is by. These rows may not allow its own metric."""
    assert summary.comparison is not None
    return (
        summary.metric if summary.metric in summary.comparison.gains else next(iter(summary.comparison.gains))
    )


def describe_gain(summary: Summary) -> str:
    name = deciding_metric(summary)
    gain = gain_text(getattr(summary.comparison, name))
    return f"Its gain in {METRIC_TITLES[name]} over {_rival(summary)} is {gain}."


def gain_text(gain: Interval) -> str:
    return f"{gain.gain:+.4f} (95% interval: {gain.low:+.4f} to {gain.high:+.4f})"


def _rival(summary: Summary) -> str:
    return summary.baseline.model if summary.is_retrieval and summary.baseline else "the tuned LR"


def member_table(summary: Summary) -> TextTable:
    rows = [[member_name(member, summary.trials), f"{member.weight:.2f}"] for member in summary.winner]
    return TextTable(["in the winner", ">weight"], rows)


def family_table(summary: Summary) -> TextTable:
    """Return the best trial of each family of retrievers."""
    best = {trial.architecture: trial for trial in reversed(ranked(summary.trials, summary.metric))}
    rows = trial_table(ranked(best.values(), summary.metric), summary.metric)
    return rows._replace(headings=[rows.headings[0], "each family's best", *rows.headings[2:]])


def head_to_head_table(comparison: HeadToHead) -> TextTable:
    rows = [
        [
            METRIC_TITLES[name],
            f"{comparison.old_scores[name]:.4f}",
            f"{comparison.new_scores[name]:.4f}",
            str(gain),
        ]
        for name, gain in comparison.gains.items()
    ]
    headings = [f">old: {comparison.old}", f">new: {comparison.new}", ">better by, with 95% interval"]
    return TextTable([f"{comparison.rows:,} rows", *headings], rows)


def feature_table(features: Sequence[FoundFeature]) -> TextTable:
    by_saving = sorted(features, key=lambda feature: -feature.loss_saved)
    rows = [[feature.name, _saving_text(feature.loss_saved)] for feature in by_saving]
    return TextTable(["built feature", ">log loss saved"], rows)


def _saving_text(saving: float) -> str:
    return f"{saving:.4f}" if round(saving, 4) else "<0.0001"


def drift_table(columns: Sequence[ColumnDrift]) -> TextTable:
    def shares(found: float | None, trained: float | None) -> str:
        return "" if found is None else f"{found:.1%} ({trained:.1%})"

    def number(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    rows = [
        [
            drift.column,
            shares(drift.unseen, drift.unseen_in_training),
            shares(drift.missing, drift.missing_in_training),
            number(drift.psi, ".3f"),
            number(drift.importance, ".0%"),
            number(drift.weighted, ".3f"),
        ]
        for drift in columns
    ]
    headings = ["drift", ">unseen (training)", ">missing (training)", ">PSI", ">importance", ">weighted PSI"]
    return TextTable(headings, rows)


def describe_refit(refit: Refit) -> str:
    if refit.parent is None:
        return "An earlier release refitted it, and kept no scores."
    if refit.rows is None:
        return f"It is {refit.parent} with its held-out rows taken in, so no row is left to score it."
    how = "went on from" if refit.warm else "has the recipe of"
    data = Path(refit.data or "").name
    without = f" without {_listed(refit.dropped)}" if refit.dropped else ""
    n_rows = refit.rows.n_train + (refit.rows.n_valid if refit.relearning else 0)
    text = f"It {how} {refit.parent}{without}, and learned from {n_rows:,} rows of {data}."
    return f"{text} It also does without {_listed(refit.dropped_too)}." if refit.dropped_too else text


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _N_NAMES} more" if len(names) > _N_NAMES else ""
    return ", ".join(map(repr, names[:_N_NAMES])) + more


def split_table(facts: DataFacts) -> TextTable:
    """Return a row for each part of the split. A column that is empty for all of them is left out."""
    heading, form = _MEANS[facts.task]
    columns: dict[str, list[str]] = {
        "part": [part.name for part in facts.parts],
        ">rows": [f"{part.n_rows:,}" for part in facts.parts],
        f">{heading}": [format(part.click_rate, form) for part in facts.parts],
        "from": [part.first_time or "" for part in facts.parts],
        "to": [part.last_time or "" for part in facts.parts],
        "rows with an unseen id": [_unseen_text(part) for part in facts.parts],
    }
    filled = {heading: cells for heading, cells in columns.items() if any(cells)}
    return TextTable(list(filled), [list(row) for row in zip(*filled.values(), strict=True)])


def score_text(scores: Scores | None, name: str) -> str:
    value = getattr(scores, name, None)
    return "" if value is None else f"{value:.4f}"


def score_with_interval(scores: FinalScores, name: str) -> str:
    if name not in scores.intervals:  # Format 1 stored none.
        return score_text(scores, name)
    low, high = scores.intervals[name]
    return f"{score_text(scores, name)} ({low:.4f} to {high:.4f})"


def setting_text(value: Value) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def describe_groups(scores: FinalScores, column: str | None) -> str | None:
    """Return a sentence on what the ranking scores are means over, if there are any."""
    if scores.n_groups is None:
        return None
    groups = f"values of {column}" if column else "requests or groups"
    return (
        f"Group AUC, MRR and NDCG are means over the {scores.n_groups:,} {groups} "
        "that have both a click and a non-click."
    )


def result_notes(summary: Summary) -> list[str]:
    """Return what a reader must know beside a finished search's verdict, in whole sentences."""
    assert summary.comparison is not None
    notes = list(summary.comparison.notes)
    if summary.baseline and summary.baseline.was_cut_short:
        notes.append("The time limit cut the LR's training short, so it could do better.")
    if summary.test is None:
        notes.append(
            "There are no test rows. These validation rows also chose the winner, so they flatter it."
        )
    return notes


def _unseen_text(part: PartFacts) -> str:
    if part.unseen_share is None:
        return ""
    return f"{part.unseen_share:.1%}" + (f", mostly in {part.most_unseen}" if part.most_unseen else "")


def _with_position_rows(models: Mapping[str, Scores | None]) -> dict[str, Scores | None]:
    """Add a row under the first model, with its scores when the logged position is counted too."""
    (name, scores), *others = models.items()
    rows = {name: scores}
    if isinstance(scores, FinalScores) and scores.with_position:
        rows["  with the logged position"] = scores.with_position
    return rows | dict(others)
