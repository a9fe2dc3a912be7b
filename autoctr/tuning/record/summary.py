"""A search as users see it: what `autoctr.search` returns and `show --json` prints."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

from optuna.trial import FrozenTrial, TrialState

from autoctr.config import Config, Value
from autoctr.dataset.facts import ColumnDrift, DataFacts
from autoctr.training.metrics import FinalScores, Metric, Scores
from autoctr.training.progress import Progress
from autoctr.tuning.record.comparison import Comparison
from autoctr.tuning.record.findings import Interaction, StageOutcome
from autoctr.tuning.record.refits import Refit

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


def architecture_of(parameters: Mapping[str, Value]) -> str:
    beside = parameters.get("beside", NOTHING)
    return f"{parameters['model']}" + ("" if beside == NOTHING else f" + {beside}")


Relearning = Literal["folds", "afresh", "warm", "bag"]
"""How the models learned from the validation rows, after all choices. Only stored searches have `bag`."""


class Blend(Config):
    """A weighted mean of trials' logits."""

    weights: dict[int, float]
    loss: float
    """The search's metric on validation rows, as something to minimise."""


class TrialSummary(Config):
    number: int
    state: Literal["running", "complete", "pruned", "failed", "outdated"]
    """An outdated trial ran on rows that an earlier release prepared otherwise, and has no scores."""
    params: dict[str, Value]
    metrics: dict[str, float]
    """`auc` and `logloss` at the best validation, `rows_per_second`, `latency_ms`, `size_mb`, and so on."""
    curve: tuple[Progress, ...]
    """The scores at each validation."""
    reason: str | None
    """Why the trial failed, or ended early."""
    started_at: float
    """In seconds since 1970."""
    finished_at: float | None
    sample_rows: int | None = None
    """The size of the sample, if the trial trains on a sample of a large set."""
    promoted_from: int | None = None
    """The trial on a sample that this one repeats on all rows."""
    traceback: str | None = None
    """Python's account of the error that failed the trial."""
    blend: Blend | None = None
    """The running ensemble when the trial was complete. It holds the trial if that added to the others."""
    earlier_curve: tuple[Progress, ...] = ()
    """The curve from before the search was migrated. It cannot be compared with the others."""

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

    @property
    def architecture(self) -> str:
        return architecture_of(self.params)

    @property
    def scores(self) -> Scores:
        """The scores at the best validation."""
        own = Scores(**{name: value for name, value in self.metrics.items() if name in Scores.model_fields})
        return next((point.scores for point in self.curve if point.scores.by_metric == own.by_metric), own)


class Baseline(StageOutcome):
    """Logistic regression on the values alone, with its penalty and rate tuned on validation rows."""

    model: str = "tuned LR"
    """For retrieval it is the better of `popularity` and `co-occurrence`, which have no penalty or rate."""
    l2: float
    learning_rate: float
    settings: dict[str, float] = {}  # noqa: RUF012
    """Those of co-occurrence."""
    valid: Scores
    test: FinalScores | None = None
    validation: int | None = None
    """The validation whose weights were kept."""


class Member(Config):
    trial: int | None
    """The trial's number, or None for the baseline and the light net."""
    model: str
    weight: float


class Footprint(Config):
    latency_ms: float
    """CPU time on one core to score 100 raw rows, encoding included."""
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


class Diagnostics(Config):
    importances: dict[str, float]
    """How much the best single model's validation log loss rises when a column is shuffled."""
    calibration: tuple[tuple[float, float, float], ...]
    """For each tenth of the winner's predictions: their mean, the click rate, and its standard error."""
    diagram: Diagram
    """The blocks of the best single model."""
    drift: tuple[ColumnDrift, ...] = ()
    """The last held-out part beside the training rows."""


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
    """The data, as it was named."""
    metric: Metric
    """The score by which trials are compared."""
    budget: int
    """The number of trials that was asked for."""
    rows: DataFacts | None
    """The split, with any notes and warnings."""
    trials: tuple[TrialSummary, ...]
    best: TrialSummary | None
    """The best single trial, by validation rows."""
    baseline: Baseline | None
    """The simple model that the winner has to beat."""
    interactions: tuple[Interaction, ...]
    """The pairs, triples and crosses that surely help, strongest first."""
    winner: tuple[Member, ...] = ()
    """The trials whose logits the final model averages."""
    valid: FinalScores | None = None
    """The winner's scores on the validation rows; None until the search has finished."""
    test: FinalScores | None = None
    """The winner's scores on the test rows, if there are any."""
    comparison: Comparison | None = None
    """The winner against the baseline, on the test rows if there are any."""
    choices: dict[str, Choice] = {}  # noqa: RUF012
    """The `winner`, the best `single` model and the `light` net."""
    relearning: Relearning | None = None
    """How those models learned from the validation rows. Their `valid` scores are from before that."""
    model: str | None = None
    """The winner's folder."""
    damage: tuple[str, ...] = ()
    """A sentence for each damaged file, which names it. `resume` repairs them."""
    diagnostics: Diagnostics | None = None
    refit: Refit | None = None
    """Set if this is no search but a refitted model, which has no trials."""

    @property
    def is_retrieval(self) -> bool:
        return self.rows is not None and self.rows.task == "retrieval"

    @property
    def next_command(self) -> str:
        return f"autoctr {'recommend' if self.is_retrieval else 'predict'} {self.name} FILE -o out.csv"

    @classmethod
    def of_refit(cls, refit: Refit) -> Self:
        shared = {name: getattr(refit, name) for name in ("metric", "rows", "valid", "test", "model")}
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
