"""What the interaction stage found, as it is stored and shown."""

from typing import Literal, Self

from autoctr.config import Config
from autoctr.rows import FieldTuple
from autoctr.tasks.task import Array, Measurement

_SURE_ERRORS = 3.0
"""The best of thousands of useless candidates saves up to about 2.5 standard errors by chance."""
_MUCH_MORE_TIME = 1.5


class Saving(Config):
    """The mean log loss that something saves on held-out training rows."""

    loss_saved: float
    standard_error: float

    @classmethod
    def of_rows(cls, savings: Array, weights: Array | None, units: Array | None = None) -> "Saving":
        """The rows of one unit, such as a request, are one observation for the error."""
        mean = Measurement.of_mean(savings if weights is None else savings * weights, None)
        return cls(loss_saved=mean.value, standard_error=mean.error_over(units))

    def exceeds(self, n_errors: float = _SURE_ERRORS) -> bool:
        return self.loss_saved > max(n_errors * self.standard_error, 1e-7)


class FoundTuple(Config):
    fields: FieldTuple
    saving: Saving


class GateCurve(Config):
    fields: FieldTuple
    gates: tuple[float, ...]


class StageOutcome(Config):
    """The outcome of a stage that a time limit can cut short, and that a later run then repeats."""

    was_cut_short: bool = False
    seconds_allowed: float | None = None
    """The search's time, if this stage was cut short."""

    def made_within(self, seconds_allowed: float) -> Self:
        return self.replace(seconds_allowed=seconds_allowed) if self.was_cut_short else self


def is_due(outcome: StageOutcome | None, seconds_allowed: float) -> bool:
    """Whether a stage should run: it never has, or it was cut short and there is much more time now."""
    if outcome is None:
        return True
    return outcome.was_cut_short and seconds_allowed > _MUCH_MORE_TIME * (outcome.seconds_allowed or 0)


class AutoFisFindings(StageOutcome):
    tuples: tuple[FoundTuple, ...] = ()
    """The tuples whose gates stayed open, strongest first."""
    n_pairs_searched: int = 0
    n_triples_searched: int = 0
    curves: tuple[GateCurve, ...] = ()
    pinned: tuple[FieldTuple, ...] = ()
    """What trials took from an earlier, hurried search. It stays first, so that they keep their meaning."""


class CrossFindings(StageOutcome):
    crosses: tuple[FoundTuple, ...] = ()
    """The crosses in the order in which they were chosen. Each one's saving is on top of those before it."""
    pairs: tuple[FieldTuple, ...] = ()
    """The pairs that trees chose beside those, strongest first."""
    context: FieldTuple | None = None
    """Only searches of format 1 have this cross, and they offer it second."""
    pinned: tuple[FieldTuple, ...] = ()
    """What trials took from an earlier, hurried search. It stays first, so that they keep their meaning."""
    n_evaluations: int = 0
    rewards: tuple[tuple[int, float, float], ...] = ()
    """After each batch: evaluations so far, the batch's mean saving, and the chosen set's total."""

    @property
    def offered(self) -> list[FieldTuple]:
        """The crosses in the order in which trials take them."""
        found = [cross.fields for cross in self.crosses]
        if self.context:
            found.insert(1, self.context)
        return _after(self.pinned, [*found, *self.pairs])


class RangeTest(Config):
    rate: float
    """The learning rate on which the search is centred."""
    curve: tuple[tuple[float, float], ...]
    """Each rate that was tried, with the smoothed training loss."""


class Interaction(Config):
    fields: tuple[str, ...]
    loss_saved: float
    standard_error: float
    found_by: tuple[Literal["autofis", "crosses"], ...]


class Findings(Config):
    field_names: tuple[str, ...] = ()
    autofis: AutoFisFindings = AutoFisFindings()
    crosses: CrossFindings = CrossFindings()
    range_test: RangeTest | None = None

    def tuples(self, order: int) -> list[FieldTuple]:
        """The pairs or the triples, in the order in which trials take them."""
        offered = _after(self.autofis.pinned, [found.fields for found in self.autofis.tuples])
        return [fields for fields in offered if len(fields) == order]

    @property
    def interactions(self) -> list[Interaction]:
        """The interactions that surely help, strongest first. Trials may also use the doubtful ones."""
        merged: dict[FieldTuple, Interaction] = {}
        found = [("autofis", candidate) for candidate in self.autofis.tuples]
        found += [("crosses", candidate) for candidate in self.crosses.crosses]
        for source, candidate in sorted(found, key=lambda pair: -pair[1].saving.loss_saved):
            if candidate.fields in merged:
                merged[candidate.fields] = merged[candidate.fields].replace(found_by=("autofis", "crosses"))
            elif candidate.saving.exceeds():
                names = [self.field_names[field] for field in candidate.fields]
                merged[candidate.fields] = Interaction(
                    fields=names, found_by=[source], **dict(candidate.saving)
                )
        return list(merged.values())


def _after(pinned: tuple[FieldTuple, ...], found: list[FieldTuple]) -> list[FieldTuple]:
    return [*pinned, *(fields for fields in found if fields not in pinned)]
