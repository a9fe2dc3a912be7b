"""How sure it is that one model beats another on the same rows."""

from dataclasses import dataclass
from typing import Literal, Self

from autoctr.config import Config
from autoctr.rows import Rows
from autoctr.tasks.task import Array, Measurement, clusterings_of
from autoctr.training.metrics import (
    LOWER_IS_BETTER,
    METRIC_TITLES,
    RANKING_METRICS,
    Metric,
    constant_logits,
    first_label,
    list_measurements,
    metric_for,
    scored_labels,
)

Estimator = Literal["replay", "self_normalised", "doubly_robust"]

_ERRORS_TO_LEARN = {"test": 2.5, "validation": 4.0}
"""Validation rows chose the winner from many, so there it beats chance by more through luck alone."""
_SMALLEST_GAIN = 5e-5
"""A smaller one prints as 0.0000, and is a tie however sure it is."""
_MAX_LEVEL_FACTOR = 1.2
_ERRORS_TO_BE_OFF = 3.0
"""A winner is off in level if it predicts this many times too much or too little, and surely so."""
_VERDICTS = {
    "better": "The winner beats the tuned baseline.",
    "tie": "The winner ties with the tuned baseline: these rows cannot tell them apart.",
    "worse": "The winner is worse than the tuned baseline.",
    "nothing learned": "Nothing was learned: the winner ranks these rows no better than chance.",
    "loses to a constant": "The winner loses to a constant: the latest mean label has a lower loss.",
    "off in level": "The winner's predictions are far off in level.",
}


class Interval(Config):
    """A gain over another model on the same rows, with its 95% interval."""

    gain: float
    low: float
    high: float

    @classmethod
    def of(cls, gain: Measurement) -> Self:
        low, high = gain.interval
        return cls(gain=gain.value, low=low, high=high)

    @property
    def verdict(self) -> Literal["better", "tie", "worse"]:
        if abs(self.gain) < _SMALLEST_GAIN or self.low <= 0 <= self.high:
            return "tie"
        return "better" if self.gain > 0 else "worse"

    def __str__(self) -> str:
        return f"{self.gain:+.4f} ({self.low:+.4f} to {self.high:+.4f})"


class Comparison(Config):
    verdict: Literal["better", "tie", "worse", "nothing learned", "loses to a constant", "off in level"]
    rows: Literal["test", "validation"]
    auc: Interval | None = None
    logloss: Interval | None = None
    """The log loss saved."""
    group_auc: Interval | None = None
    mrr: Interval | None = None
    ndcg: Interval | None = None
    accuracy: Interval | None = None
    rmse: Interval | None = None
    deviance: Interval | None = None
    recall: Interval | None = None
    labels: dict[str, "Comparison"] = {}  # noqa: RUF012
    """For the other labels."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        rows: Rows,
        split: Literal["test", "validation"],
        winner: Array,
        baseline: Array,
        metric: Metric,
        latest: Rows,
    ) -> Self:
        """Compare two models' logits, which must have been calibrated in the same way.

        The `latest` rows that the winner knows give the constant that it has to beat too.
        """
        rivals = scored_labels(rows, baseline)
        latest_by_name = dict(zip(latest.outputs.names, latest.by_label, strict=True))
        labels = {
            name: cls.of(label_rows, split, logits, rivals[name][1], "logloss", latest_by_name[name])
            for name, (label_rows, logits) in scored_labels(rows, winner).items()
        }
        _, baseline = first_label(rows, baseline)
        rows, winner = first_label(rows, winner)
        task = rows.task
        metric = metric_for(task.kind, metric)
        measured = task.measurements(rows, winner)
        gains = _gains(measured, task.measurements(rows, baseline))

        def beats_chance(name: str) -> bool:
            if task.kind != "binary":
                lead = (
                    task.measurements(rows, constant_logits(rows))[task.loss_name] - measured[task.loss_name]
                )
                return lead.value > _ERRORS_TO_LEARN[split] * lead.standard_error
            return (
                name in measured
                and measured[name].value - 0.5 > _ERRORS_TO_LEARN[split] * measured[name].standard_error
            )

        notes = []
        if metric not in gains:
            notes.append(f"No group of the {split} rows has both classes, so the verdict is by AUC.")
            metric = "auc"
        if not beats_chance("group_auc" if metric in RANKING_METRICS else "auc"):
            return cls(verdict="nothing learned", rows=split, notes=notes, labels=labels, **gains)
        notes += _disagreements(gains, metric, "the winner")
        if "group_auc" in measured and not beats_chance("group_auc"):
            notes.append("Within a request or group, the winner ranks no better than chance.")
        verdict: str = gains[metric].verdict
        if faults := _level_error(rows, winner) | _loss_to_constant(rows, winner, latest.by_label[0]):
            notes = [*faults.values(), _VERDICTS[verdict], *notes]
            verdict = next(reversed(faults))
        return cls(verdict=verdict, rows=split, notes=notes, labels=labels, **gains)

    @classmethod
    def of_lists(
        cls, rows: Rows, split: Literal["test", "validation"], winner: Array, baseline: Array, metric: Metric
    ) -> Self:
        gains = _gains(list_measurements(rows, winner), list_measurements(rows, baseline))
        return cls(
            verdict=gains[metric].verdict,
            rows=split,
            notes=_disagreements(gains, metric, "the winner"),
            **gains,
        )

    def with_notes(self, *notes: str | None) -> Self:
        return self.replace(notes=(*self.notes, *filter(None, notes)))

    @property
    def gains(self) -> dict[str, Interval]:
        return {name: gain for name in METRIC_TITLES if (gain := getattr(self, name))}

    @property
    def sentence(self) -> str:
        return _VERDICTS[self.verdict]


class ClickRate(Config):
    """An estimate, with its 95% interval."""

    rate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.rate:.4f} ({self.low:.4f} to {self.high:.4f})"


class TopChoice(Config):
    """How often the row that a model puts first in its request is clicked."""

    requests: int = 0
    """Those with several candidates."""
    logged: ClickRate | None = None
    """Of the rows that they showed."""
    rates: dict[Estimator, ClickRate] = {}  # noqa: RUF012
    """Without propensities, only the `replay`."""
    gains: dict[Estimator, Interval] = {}  # noqa: RUF012
    """Over the `logged` rate."""
    effective_sample_size: float = 0
    """How many requests of equal weight would tell as much."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Contender:
    name: str
    logits: Array
    has_probabilities: bool = True
    """Without them, `logits` are scores that only put the rows in order."""


class HeadToHead(Config):
    """A new model against the one that it would replace."""

    verdict: Literal["better", "tie", "worse"]
    """On the new model."""
    metric: Metric
    rows: int
    old: str
    new: str
    old_scores: dict[str, float]
    new_scores: dict[str, float]
    gains: dict[str, Interval]
    """Positive where the new model is better."""
    old_top_choice: TopChoice | None = None
    new_top_choice: TopChoice | None = None
    top_choice_gains: dict[Estimator, Interval] = {}  # noqa: RUF012
    """The new model's over the old one's."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, rows: Rows, n_rows: int, old: Contender, new: Contender, metric: Metric) -> Self:
        """Each side has the logits of the rows' first label alone."""
        rows = rows.by_label[0]
        metric = metric_for(rows.task.kind, metric)
        before = rows.task.measurements(rows, old.logits)
        after = rows.task.measurements(rows, new.logits)
        gains = _gains(after, before)
        notes = []
        for side in (old, new):
            if not side.has_probabilities:
                notes.append(f"{side.name!r} is not between 0 and 1, so only its order counts.")
                del gains["logloss"]
        if metric not in gains:
            notes.append(f"There is no {METRIC_TITLES[metric]} to compare, so the verdict is by AUC.")
            metric = "auc"
        return cls(
            verdict=gains[metric].verdict,
            metric=metric,
            rows=n_rows,
            old=old.name,
            new=new.name,
            old_scores={name: before[name].value for name in gains},
            new_scores={name: after[name].value for name in gains},
            gains=gains,
            notes=notes + _disagreements(gains, metric, new.name),
        )

    @property
    def sentence(self) -> str:
        words = {"better": "beats", "tie": "ties with", "worse": "is worse than"}[self.verdict]
        why = ": these rows cannot tell them apart" if self.verdict == "tie" else ""
        return f"By {METRIC_TITLES[self.metric]}, {self.new} {words} {self.old}{why}."


def _level_error(rows: Rows, logits: Array) -> dict[str, str]:
    """The verdict with its evidence, if the predictions' mean is far from the labels'."""
    predicted, observed = (
        Measurement.of_mean(values, rows.weights, clusterings_of(rows))
        for values in rows.task.reliability(rows.labels, logits)
    )
    excess = predicted - observed
    factor = predicted.value / observed.value
    is_far = max(factor, 1 / factor) > _MAX_LEVEL_FACTOR
    if not (is_far and abs(excess.value) > _ERRORS_TO_BE_OFF * excess.standard_error):
        return {}
    evidence = f"It predicts a mean of {predicted.value:.3g}, where these rows have {observed.value:.3g}."
    return {"off in level": evidence}


def _loss_to_constant(rows: Rows, logits: Array, latest: Rows) -> dict[str, str]:
    """The verdict with its evidence, if the latest rows' constant has a lower loss."""
    task = rows.task
    constant = rows.outputs.blank(len(rows)) + task.constant_logit(latest)
    loss, constant_loss = (task.score(task.loss_name, rows, side) for side in (logits, constant))
    if loss - constant_loss < _SMALLEST_GAIN:
        return {}
    title = METRIC_TITLES[task.loss_name]
    return {"loses to a constant": f"Its {title} is {loss:.4f}, and the constant's {constant_loss:.4f}."}


def _gains(new: dict[str, Measurement], old: dict[str, Measurement]) -> dict[str, Interval]:
    return {
        name: Interval.of(old[name] - new[name] if name in LOWER_IS_BETTER else new[name] - old[name])
        for name in new
    }


def _disagreements(gains: dict[str, Interval], metric: Metric, subject: str) -> list[str]:
    """A sentence that names the scores which do not bear out the verdict, if there are any."""
    words = {"better": "is better", "tie": "ties", "worse": "is worse"}
    deciding = gains[metric].verdict
    others = [
        f"by {METRIC_TITLES[name]} it {words[gain.verdict]}"
        for name, gain in gains.items()
        if gain.verdict != deciding
    ]
    if not others:
        return []
    verdict = f"by {METRIC_TITLES[metric]} {subject} {words[deciding]}"
    return [f"The scores disagree: {verdict}, but {', and '.join(others)}."]
