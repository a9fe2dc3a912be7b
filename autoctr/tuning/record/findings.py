"""What the interaction stage found, as it is stored and shown."""

from typing import Literal

import numpy as np

from autoctr.config import Config
from autoctr.data.arrays import Array, FieldTuple

_SURE_ERRORS = 3.0
"""The best of thousands of useless candidates saves up to about 2.5 standard errors by chance."""


class Saving(Config):
    """The mean log loss that something saves on held-out training rows."""

    loss_saved: float
    standard_error: float

    @classmethod
    def of_rows(cls, savings: Array, weights: Array | None) -> "Saving":
        savings = savings if weights is None else savings * weights
        return cls(loss_saved=savings.mean(), standard_error=savings.std() / np.sqrt(len(savings)))

    def exceeds(self, n_errors: float = _SURE_ERRORS) -> bool:
        return self.loss_saved > max(n_errors * self.standard_error, 1e-7)


class Candidate(Config):
    fields: FieldTuple
    saving: Saving


class GateCurve(Config):
    fields: FieldTuple
    gates: tuple[float, ...]


class Hurriable(Config):
    """The outcome of a stage that a time limit can cut short, and that a later run then repeats."""

    was_cut_short: bool = False
    seconds_allowed: float | None = None
    """The time that the stage had, if it was cut short."""


class AutoFisFindings(Hurriable):
    tuples: tuple[Candidate, ...] = ()
    """Those whose gates stayed open, strongest first."""
    n_pairs_searched: int = 0
    n_triples_searched: int = 0
    curves: tuple[GateCurve, ...] = ()


class CrossFindings(Hurriable):
    crosses: tuple[Candidate, ...] = ()
    """In the order chosen. Each one's saving is on top of those before it."""
    context: FieldTuple | None = None
    """All fields but one, where rows that share them compete for a click. It is the second cross offered."""
    n_evaluations: int = 0
    rewards: tuple[tuple[int, float, float], ...] = ()
    """After each batch: evaluations so far, the batch's mean saving, and the chosen set's total."""

    @property
    def offered(self) -> list[FieldTuple]:
        found = [cross.fields for cross in self.crosses]
        return [*found[:1], self.context, *found[1:]] if self.context else found


class Interaction(Config):
    fields: tuple[str, ...]
    loss_saved: float
    standard_error: float
    found_by: tuple[Literal["autofis", "crosses"], ...]


class Findings(Config):
    field_names: tuple[str, ...] = ()
    autofis: AutoFisFindings = AutoFisFindings()
    crosses: CrossFindings = CrossFindings()

    def tuples(self, order: int) -> list[FieldTuple]:
        return [found.fields for found in self.autofis.tuples if len(found.fields) == order]

    @property
    def interactions(self) -> list[Interaction]:
        """Those that surely help, strongest first. Trials may also use the doubtful ones."""
        merged: dict[FieldTuple, Interaction] = {}
        found = [("autofis", candidate) for candidate in self.autofis.tuples]
        found += [("crosses", candidate) for candidate in self.crosses.crosses]
        for source, candidate in sorted(found, key=lambda pair: -pair[1].saving.loss_saved):
            if known := merged.get(candidate.fields):
                merged[candidate.fields] = known.replace(found_by=("autofis", "crosses"))
            elif candidate.saving.exceeds():
                names = [self.field_names[field] for field in candidate.fields]
                merged[candidate.fields] = Interaction(
                    fields=names, found_by=[source], **dict(candidate.saving)
                )
        return list(merged.values())
