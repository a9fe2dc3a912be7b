"""The stage that tests learning rates, on the first network that a space would try."""

from autoctr.rows import Dataset
from autoctr.training.loop import Training
from autoctr.training.range_test import range_test
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings, RangeTest
from autoctr.tuning.record.summary import TREES
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.space.space import Space


def find_rate(data: Dataset, task: tuple[Space, RunOptions]) -> RangeTest:
    space, run_options = task
    fitted = space.fitted(data, Findings())
    usual = {
        name: next(choice for choice in (*parameter.choices, "deepfm") if choice != TREES)
        for name, parameter in fitted.parameters.items()
        if parameter.choices
    }
    first = next((trial for trial in fitted.start if trial.get("model") != TREES), {})
    settings = TrialSettings.from_parameters(usual | first)
    training = Training(
        settings.network(data, Findings()), settings.recipe, data.train, data.valid, run_options
    )
    rate, curve = range_test(training, space.usual_rate(data) or settings.learning_rate)
    return RangeTest(rate=rate, curve=curve)
