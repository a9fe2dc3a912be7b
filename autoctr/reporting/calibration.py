"""The winner's predictions beside what came true, in tenths of the rows."""

from typing import NamedTuple

from autoctr.dataset.facts import DataFacts
from autoctr.tasks.intervals import wilson_intervals
from autoctr.tuning.record.summary import Diagnostics


class CalibrationBin(NamedTuple):
    predicted: float
    observed: float
    standard_error: float
    low: float
    high: float


def bins_of(diagnostics: Diagnostics, facts: DataFacts) -> list[CalibrationBin]:
    bins = diagnostics.calibration
    intervals = wilson_intervals(
        [(observed, error) for _, observed, error in bins],
        n_rows=(facts.n_test or facts.n_valid) / len(bins),
        is_share=facts.task != "amount",
    )
    return [CalibrationBin(*measured, *interval) for measured, interval in zip(bins, intervals, strict=True)]
