"""The names under which trials and the members of an ensemble are shown."""

from collections.abc import Sequence

from autoctr.tuning.record.summary import Member, TrialSummary

_WITHOUT_GATES = {"autofm": "lr", "autodeepfm": "wide_deep"}
"""What is left of each Auto model when it has no pair and no triple."""


def model_name(trial: TrialSummary) -> str:
    """Return the name of the network that the trial trained, which may be less than it asked for."""
    if has_tuples(trial):
        return trial.architecture
    parts = [part.strip() for part in trial.architecture.split("+")]
    return " + ".join(dict.fromkeys(_WITHOUT_GATES.get(part, part) for part in parts))


def member_name(member: Member, trials: Sequence[TrialSummary]) -> str:
    """Return a name such as `mlp + autofm (trial 3)`."""
    if member.trial is None:
        return f"{member.model} (the baseline)" if member.model == "lr" else member.model
    return f"{model_name(trials[member.trial])} (trial {member.trial})"


def describe_state(trial: TrialSummary) -> str:
    """Return the trial's state, with the rows that it trained on and why it ended, where those matter."""
    text: str = trial.state
    if trial.promoted_from is not None:
        text += f", trial {trial.promoted_from} on all rows"
    elif trial.sample_rows:
        text += ", on a sample"
    return f"{text}: {trial.reason}" if trial.reason else text


def has_tuples(trial: TrialSummary) -> bool:
    """Return whether the network has any pair or triple. One that is still choosing its own may have."""
    counts = trial.params | trial.metrics
    return counts.get("n_pairs") != 0 or bool(counts.get("n_triples"))
