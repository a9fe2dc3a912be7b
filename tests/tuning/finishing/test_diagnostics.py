from dataclasses import replace

import numpy as np
import pytest

from autoctr.rows import Rows
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.diagnostics import calibration_bins, diagram, importances
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings


@pytest.fixture(scope="module")
def model(prepared):
    """It multiplies `user` and `ad`, as if it had searched its own gates."""
    data = prepared.dataset
    names = [field.name for field in data.counts]
    parameters = {"model": "autofm", "learning_rate": 0.05, "epochs": 4, "batch_size": 128}
    learner = TrialSettings.from_parameters(parameters).learner(data, Findings())
    learner = learner.with_tuples(lambda spec: [(names.index("user"), names.index("ad"))])
    run = learner.run_on(data.train, data.valid, RunOptions())
    run.finish()
    return ScoringPlan(prepared.encoder, [Part(1, run.predictor, parameters)])


def test_an_importance_s_error_is_how_much_it_differs_between_samples(model, data):
    random = np.random.default_rng(0)
    samples = [data.train[random.integers(len(data.train), size=300)] for _ in range(60)]
    rises = [importances(model, rows)["site"] for rows in samples]
    spread = np.std([rise.value for rise in rises])
    assert np.mean([rise.standard_error for rise in rises]) == pytest.approx(spread, rel=0.25)


def test_the_diagram_names_the_model_s_own_pairs(model, data):
    assert diagram(model, data).tuples == (("user", "ad"),)


def test_the_rows_of_one_request_count_once_in_a_tenth_s_error():
    logits = np.linspace(-1, 1, 500)
    labels = (np.random.default_rng(0).random(500) < 0.5).astype(np.uint8)
    once = Rows((), labels)
    thrice = replace(once, labels=labels.repeat(3), units=np.arange(500).repeat(3))
    np.testing.assert_allclose(
        calibration_bins(thrice, logits.repeat(3)), calibration_bins(once, logits), atol=1e-12
    )
