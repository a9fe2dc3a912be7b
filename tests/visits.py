"""A small log, and a stored model of it."""

import numpy as np
import pandas as pd
import pytest

import autoctr
from autoctr.monitoring.stability import expected_shares
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.training.loop import Training
from autoctr.training.run import RunOptions
from autoctr.tuning.model_writer import save_models
from tests.support import prepare_data, spec_and_recipe

CITIES = ["zürich", "são paulo", "oslo", "bern", "rome", "lima", "cairo", "paris"]


def _visits(n_rows, seed=0):
    """Most users come back, a few are new, and a tenth of the ages are missing."""
    random = np.random.default_rng(seed)
    is_new = random.random(n_rows) < 0.05
    users = np.where(is_new, random.integers(10**9, size=n_rows), random.integers(200, size=n_rows))
    return pd.DataFrame(
        {
            "click": random.integers(2, size=n_rows),
            "user_id": 7_300_000_000_000_000_001 + 1_000_003 * users,
            "device": random.choice(["Mobile", "Desktop"], n_rows),
            "city": random.choice(CITIES, n_rows),
            "zip": [f"00{code}" for code in random.integers(501, 530, n_rows)],
            "age": np.where(random.random(n_rows) < 0.1, np.nan, random.uniform(18, 80, n_rows).round(1)),
            "tags": ["|".join(random.choice(list("abcdef"), 2, replace=False)) for _ in range(n_rows)],
        }
    )


@pytest.fixture(scope="session")
def visits():
    return _visits


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("visits")
    prepared = prepare_data(_visits(3000), folder)
    data = prepared.dataset
    spec, recipe = spec_and_recipe(data, "deepfm", epochs=1)
    training = Training(spec, recipe, data.train, data.valid, RunOptions())
    training.finish()
    expected = expected_shares(prepared.encoder, data.valid)
    model = ScoringPlan(prepared.encoder, [Part(1, training.predictor, {})], expected=expected)
    save_models(folder / "model", {"winner": model}, prepared.examples)
    return folder / "model"


@pytest.fixture(scope="session")
def model(model_folder):
    return autoctr.load(model_folder)
