"""Built features and counters have parts of their own, and all parts sum to the logit."""

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.api.model import Model
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.schema import Schema
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from tests.purchases import START
from tests.support import prepare_data
from tests.trained import NET, stored_model

pytestmark = pytest.mark.filterwarnings("ignore::autoctr.DriftWarning", "ignore::autoctr.StaleWarning")


def story_log(by_age, by_appeal, n_rows=12_000):
    """A story comes out each hour, and is shown for a day."""
    random = np.random.default_rng(0)
    hours = np.sort(random.uniform(24, 300, n_rows))
    stories = (hours - random.uniform(0, 23, n_rows)).astype(int)
    logits = by_age * (12 - (hours - stories)) / 6 + by_appeal * random.normal(size=300)[stories] - 1
    return pd.DataFrame(
        {
            "click": (random.logistic(size=n_rows) < logits).astype(int),
            "time": START + pd.to_timedelta(hours, "h").round("s"),
            "story": [f"s{story}" for story in stories],
            "device": random.choice(["phone", "desk"], n_rows),
        }
    )


def logits_of(model, rows):
    probabilities = model.predict(rows)
    return np.log(probabilities / (1 - probabilities))


@pytest.mark.parametrize(("by_age", "by_appeal"), [(1, 0), (0, 1.5)])
def test_a_story_s_click_rate_gets_the_credit_only_where_stories_differ(by_age, by_appeal, tmp_path):
    log = story_log(by_age, by_appeal)
    model = autoctr.load(stored_model(log[:-100], tmp_path / "model", given=Schema(feedback_delay="10m")))
    model.observe(log[:-100])
    parts = model.explain(log[-100:])
    np.testing.assert_allclose(parts.sum(axis=1), logits_of(model, log[-100:]), atol=1e-5)
    spreads = parts.std()
    assert spreads["story"] == 0
    if by_age:
        assert spreads["story (age)"] > spreads["story (click rate)"]
        ages = log["time"] - log.groupby("story")["time"].transform("min")
        assert parts["story (age)"].corr(ages[-100:].dt.total_seconds()) < -0.8
    else:
        assert spreads["story (click rate)"] > 5 * spreads["story (age)"]


def test_parts_sum_to_the_logit_with_crosses_that_have_counters(tmp_path):
    log = story_log(1, 1, 4000).assign(slot=lambda log: np.array(list("abc"))[log.index % 3])
    prepared = prepare_data(log, tmp_path, given=Schema(feedback_delay="10m"))
    places = {fitted.field.name: place for place, fitted in enumerate(prepared.encoder.fields)}
    prepared = prepared.with_crosses([(places["story"], places["device"], places["slot"])])
    data, parameters = prepared.dataset, NET | {"n_crosses": 1}
    learner = TrialSettings.from_parameters(parameters).learner(data, Findings())
    run = learner.run_on(data.train, data.valid, RunOptions())
    run.finish()
    model = Model(ScoringPlan(prepared.encoder, [Part(1, run.predictor, parameters)]))
    parts = model.explain(log[-20:])
    assert "story x device x slot (count)" in parts
    np.testing.assert_allclose(parts.sum(axis=1), logits_of(model, log[-20:]), atol=1e-5)
