"""Counts and groups a search's trials by how they ended."""

from collections import Counter, defaultdict

from autoctr.tuning.record.summary import Summary, TrialSummary, ranked


def n_ended(summary: Summary) -> int:
    return sum(trial.state != "running" for trial in summary.trials)


def describe_progress(summary: Summary) -> str:
    if summary.refit:
        return f"Refit {summary.name}"
    counts = Counter(trial.state for trial in summary.trials)
    heading = f"Search {summary.name}: {summary.state}, {n_ended(summary)} of {summary.budget} trials"
    return heading + (
        f" ({', '.join(f'{count} {state}' for state, count in counts.items())})" if counts else ""
    )


def best_first(summary: Summary) -> list[TrialSummary]:
    """Return the complete trials by the search's metric, and then the others in the order they began."""
    others = [trial for trial in summary.trials if trial.state != "complete"]
    return ranked(summary.trials, summary.metric) + others


def roles_of(trial: TrialSummary, summary: Summary) -> list[str]:
    roles = {
        "best trial": summary.best is not None and summary.best.number == trial.number,
        "in the winner": any(member.trial == trial.number for member in summary.winner),
    }
    return [role for role, has_it in roles.items() if has_it]


def training_rows(summary: Summary) -> dict[int, int]:
    """Return how many rows each trial had, by its number, or nothing if every trial had them all."""
    if summary.rows is None or not any(trial.sample_rows for trial in summary.trials):
        return {}
    return {trial.number: trial.n_rows(summary.rows.n_train) for trial in summary.trials}


def failures(summary: Summary) -> dict[str, str]:
    """Return each distinct traceback, under a title such as `Trials 3, 7 failed`."""
    numbers: dict[str, list[str]] = defaultdict(list)
    for trial in summary.trials:
        if trial.state == "failed":
            numbers[trial.traceback or trial.reason or "No reason was recorded."].append(str(trial.number))
    return {
        f"{'Trials' if len(alike) > 1 else 'Trial'} {', '.join(alike)} failed": text.rstrip()
        for text, alike in numbers.items()
    }
