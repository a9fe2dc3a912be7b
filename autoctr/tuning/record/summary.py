"""A search or a refit as users see it: what `autoctr.search` returns and `show --json` prints."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from optuna.trial import FrozenTrial, TrialState
from pydantic import Field

from autoctr.config import Config, Value
from autoctr.dataset.facts import ColumnDrift, DataFacts, FoundFeature
from autoctr.errors import DamagedFileError
from autoctr.storage import Store
from autoctr.training.metrics import METRIC_TITLES, FinalScores, Metric, Progress, Scores
from autoctr.tuning.record.comparison import Comparison, HeadToHead
from autoctr.tuning.record.findings import Interaction, StageOutcome

REFIT_FILE = "refit.json"
NOTHING = "none"
"""The value of `beside` that adds no block."""
TREES = "trees"
"""The value of `model` that stands for boosted trees, and not for a network."""
RETRIEVAL_MODELS = ("two_towers", "sasrec", "tdm")
_STATES = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}
_WITHOUT_GATES = {"autofm": "lr", "autodeepfm": "wide_deep"}
"""What is left of each Auto model when it has no pair and no triple."""
_N_TRIALS = 20
_SMALL_GAIN = 0.001
"""As a share of the score. Each trial gains a little by chance, since the same rows judge them all."""

Relearning = Literal["folds", "afresh", "warm"]
"""How the models learned from the validation rows, after all choices."""


class Refit(Config):
    """A refitted model, with its scores and its comparison against the old one."""

    name: str
    model: str
    """The new model's folder."""
    valid: FinalScores | None
    test: FinalScores | None
    parent: str | None = None
    """The model that was refitted."""
    data: str | None = None
    warm: bool = False
    dropped: tuple[str, ...] = ()
    dropped_too: tuple[str, ...] = ()
    """What is joined on or built from the `dropped` columns."""
    relearning: Relearning | None = None
    metric: Metric = "logloss"
    rows: DataFacts | None = Field(None, repr=False)
    comparison: HeadToHead | None = None
    """Against the parent, if enough held-out rows are new to both."""
    parent_lacks_columns: bool = False
    """Whether the new rows lack columns that the parent needs."""
    drift: tuple[ColumnDrift, ...] = Field((), repr=False)
    """The new rows beside the parent's."""
    created_at: float = 0
    id: str = ""
    """Tells refits of the same name apart in MLflow."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The folder gives the name, since it can be moved."""
        content = Store(folder).read(REFIT_FILE)
        if content is None:
            return cls(name=folder.name, model=str(folder), valid=None, test=None)
        try:
            return cls.model_validate_json(content).replace(name=folder.name, model=str(folder))
        except ValueError:
            raise DamagedFileError.unreadable(folder / REFIT_FILE) from None


def architecture_of(parameters: Mapping[str, Value]) -> str:
    beside = parameters.get("beside", NOTHING)
    return f"{parameters['model']}" + ("" if beside == NOTHING else f" + {beside}")


class Blend(Config):
    """A weighted mean of trials' logits."""

    weights: dict[int, float]
    loss: float
    """The search's metric on validation rows, as something to minimise."""


class TrialSummary(Config):
    number: int
    state: Literal["running", "complete", "pruned", "failed", "outdated"]
    """An outdated trial ran on rows that an earlier release prepared otherwise."""
    params: dict[str, Value]
    metrics: dict[str, float]
    """The best validation's scores, `rows_per_second`, `latency_ms` and `size_mb`."""
    curve: tuple[Progress, ...]
    reason: str | None
    """Why the trial failed, or ended early."""
    started_at: float
    """In seconds since 1970."""
    finished_at: float | None
    sample_rows: int | None = None
    """The rows of its rung, if that is not the last."""
    promoted_from: int | None = None
    """The trial that this one goes on from."""
    traceback: str | None = None
    blend: Blend | None = None
    """The running ensemble when the trial ended."""
    earlier_curve: tuple[Progress, ...] = ()
    """From before a migration, and not comparable."""

    @classmethod
    def of(cls, trial: FrozenTrial, metric: Metric) -> Self:
        notes = trial.user_attrs
        curve = [
            Progress.model_validate(notes[f"validation {step}"]) for step in sorted(trial.intermediate_values)
        ]
        metrics = {}
        if curve:
            best = min((progress.scores for progress in curve), key=lambda scores: scores.loss(metric))
            metrics = best.by_metric | {"rows_per_second": round(curve[-1].rows_seen / curve[-1].seconds)}
        return cls(
            number=trial.number,
            state="outdated" if notes.get("is_outdated") else _STATES[trial.state],
            params=notes["params"],
            metrics=metrics | notes.get("metrics", {}),
            curve=curve,
            reason=notes.get("reason"),
            started_at=notes["started_at"],
            finished_at=notes.get("finished_at"),
            sample_rows=notes["sample_rows"],
            promoted_from=notes["promoted_from"],
            traceback=notes.get("traceback"),
            blend=notes.get("blend"),
            earlier_curve=notes.get("earlier_curve", ()),
        )

    def n_rows(self, n_train: int) -> int:
        return self.sample_rows or n_train

    @property
    def architecture(self) -> str:
        return architecture_of(self.params)

    @property
    def scores(self) -> Scores:
        """The scores at the best validation."""
        best = Scores(**{name: value for name, value in self.metrics.items() if name in Scores.model_fields})
        return next((point.scores for point in self.curve if point.scores.by_metric == best.by_metric), best)


class Baseline(StageOutcome):
    """Logistic regression on the values alone, with its penalty and rate tuned on validation rows."""

    model: str = "tuned LR"
    """For retrieval, the better of `popularity` and `co-occurrence`."""
    l2: float
    learning_rate: float
    settings: dict[str, float] = {}  # noqa: RUF012
    """Those of co-occurrence, and any other that is not as usual."""
    valid: Scores
    test: FinalScores | None = None
    validation: int | None = None
    """The validation whose weights were kept."""


class Member(Config):
    trial: int | None
    """None for the baseline and the distilled net."""
    model: str
    weight: float


class Footprint(Config):
    latency_ms: float
    """For 100 raw rows, on one core."""
    size_mb: float


class Choice(Footprint):
    """One of the models that a search hands over."""

    members: tuple[Member, ...]
    is_calibrated: bool
    valid: FinalScores
    test: FinalScores | None


class Diagram(Config):
    inputs: tuple[str, ...]
    towers: tuple[tuple[tuple[tuple[str, str], ...], ...], ...]
    """Each block's kind and settings, by tower and stage."""
    tuples: tuple[tuple[str, ...], ...] = ()
    """The fields of each pair and triple that it reads."""


class Diagnostics(Config):
    importances: dict[str, float]
    """The rise in the best trial's validation loss when a column is shuffled."""
    calibration: tuple[tuple[float, float, float], ...]
    """For each tenth of the winner's predictions: their mean, the click rate, and its standard error."""
    diagram: Diagram
    """Of the best single model."""
    drift: tuple[ColumnDrift, ...] = ()
    """The last held-out part beside the training rows."""
    importance_errors: dict[str, float] = {}  # noqa: RUF012
    """The standard error of each of the `importances`."""


class Result(Config):
    """What finishing chose and measured."""

    budget: int
    n_trials: int
    choices: dict[str, Choice]
    baseline_valid: FinalScores | None = None
    baseline_test: FinalScores | None
    """The baseline's scores, once it is calibrated as the winner is."""
    comparison: Comparison
    diagnostics: Diagnostics | None
    """Retrieval has none."""
    relearning: Relearning | None = None

    def is_up_to_date(self, budget: int, trials: Sequence[TrialSummary]) -> bool:
        return self.budget == budget and self.n_trials == len(trials)


class Summary(Config):
    name: str
    state: Literal["running", "interrupted", "finished", "damaged"]
    data: str
    metric: Metric
    budget: int
    rows: DataFacts | None
    trials: tuple[TrialSummary, ...]
    best: TrialSummary | None
    """The best single trial, by validation rows."""
    baseline: Baseline | None
    interactions: tuple[Interaction, ...]
    """Those that surely help, strongest first."""
    winner: tuple[Member, ...] = ()
    valid: FinalScores | None = None
    """The winner's, once the search has finished."""
    test: FinalScores | None = None
    comparison: Comparison | None = None
    """The winner against the baseline."""
    choices: dict[str, Choice] = {}  # noqa: RUF012
    """Under `winner`, `single` and `light`."""
    relearning: Relearning | None = None
    """How those learned from the validation rows, after their `valid` scores were taken."""
    model: str | None = None
    """The winner's folder."""
    damage: tuple[str, ...] = ()
    """A sentence for each damaged file."""
    diagnostics: Diagnostics | None = None
    refit: Refit | None = None
    """Set for a refit, which has no trials."""

    @property
    def is_retrieval(self) -> bool:
        return self.rows is not None and self.rows.task == "retrieval"

    @property
    def features(self) -> tuple[FoundFeature, ...]:
        return self.rows.features if self.rows else ()

    @property
    def next_command(self) -> str:
        return f"autoctr {'recommend' if self.is_retrieval else 'predict'} {self.name} FILE -o out.csv"

    @classmethod
    def of_refit(cls, refit: Refit) -> Self:
        names = ("metric", "rows", "valid", "test", "relearning", "model")
        shared = {name: getattr(refit, name) for name in names}
        blank = cls.unreadable(refit.name, "")
        return blank.replace(state="finished", damage=(), data=refit.data or "", refit=refit, **shared)

    @classmethod
    def unreadable(cls, name: str, reason: str) -> Self:
        """The summary of a search of which nothing is known but its name."""
        return cls(
            name=name,
            state="damaged",
            damage=(reason,),
            data="",
            metric="logloss",
            budget=0,
            rows=None,
            trials=(),
            best=None,
            baseline=None,
            interactions=(),
        )


def ranked(trials: Iterable[TrialSummary], metric: Metric) -> list[TrialSummary]:
    """The complete trials, best first."""
    complete = [trial for trial in trials if trial.state == "complete"]
    return sorted(complete, key=lambda trial: trial.scores.loss(metric))


def in_order_of_ending(trials: Iterable[TrialSummary]) -> list[TrialSummary]:
    """The trials that have ended."""
    return sorted((trial for trial in trials if trial.finished_at), key=lambda trial: trial.finished_at or 0)


def latest_blend(trials: Iterable[TrialSummary]) -> Blend | None:
    return next((trial.blend for trial in reversed(in_order_of_ending(trials)) if trial.blend), None)


def blended(trials: Sequence[TrialSummary]) -> list[TrialSummary]:
    """The members of the running ensemble."""
    blend = latest_blend(trials)
    return [trial for trial in trials if blend and trial.number in blend.weights]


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
    rows = f"{trial.sample_rows:,}" if trial.sample_rows else "all"
    if trial.promoted_from is not None:
        text += f", trial {trial.promoted_from} on {rows} rows"
    elif trial.sample_rows:
        text += f", on {rows} rows"
    return f"{text}: {trial.reason}" if trial.reason else text


def has_tuples(trial: TrialSummary) -> bool:
    """Return whether the network has any pair or triple. One that is still choosing its own may have."""
    counts = trial.params | trial.metrics
    return counts.get("n_pairs") != 0 or bool(counts.get("n_triples"))


def describe_plateau(trials: Sequence[TrialSummary], metric: Metric) -> str | None:
    """A sentence if the latest trials have added next to nothing to the running ensemble."""
    before = latest_blend(in_order_of_ending(trials)[:-_N_TRIALS])
    now = latest_blend(trials)
    if before is None or now is None or before.loss - now.loss > _SMALL_GAIN * abs(before.loss):
        return None
    return (
        f"More trials have stopped helping: the last {_N_TRIALS} improved the validation "
        f"{METRIC_TITLES[metric]} by {before.loss - now.loss:.4f}. More rows or columns are likelier to help."
    )
