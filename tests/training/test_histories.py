"""What the encoders and side vectors can learn from generated logs."""

import numpy as np
import pandas as pd
import pytest

from autoctr.schema import Schema
from autoctr.training.loop import Training
from autoctr.training.run import RunOptions
from tests.support import prepare_data, spec_and_recipe


def auc_of(data, **parameters):
    training = Training(*spec_and_recipe(data, "deepfm", **parameters), data.train, data.valid, RunOptions())
    training.finish()
    return training.best.scores.auc


@pytest.fixture(scope="module")
def ordered(tmp_path_factory):
    """Every history holds the same six items, and a click follows if item 0 came before item 1."""
    random = np.random.default_rng(0)
    orders = np.array([random.permutation(6) for _ in range(5000)])
    frame = pd.DataFrame(
        {
            "click": (orders == 0).argmax(axis=1) < (orders == 1).argmax(axis=1),
            "item": random.integers(6, size=5000),
            "history": list(orders),
        }
    )
    return prepare_data(frame, tmp_path_factory.mktemp("ordered")).dataset


@pytest.mark.parametrize("encoder", ["sum", "mean", "din", "dien", "transformer"])
def test_where_only_order_matters_dien_and_the_transformer_learn_and_pooling_does_not(encoder, ordered):
    settings = {
        "history.encoder": encoder,
        "history.length": 6,
        "history.segment": 3,
        "history.auxiliary": 0.1,
    }
    auc = auc_of(ordered, batch_size=128, epochs=8, **settings)
    assert auc > 0.95 if encoder in ("dien", "transformer") else auc < 0.57


def test_side_vectors_score_items_that_training_never_saw(tmp_path):
    random = np.random.default_rng(0)
    vectors, tastes = random.normal(size=(900, 12)), random.normal(size=(5, 12))
    np.save(tmp_path / "items.npy", vectors)
    (tmp_path / "log").mkdir()
    for split, n_rows, items in (("train", 8000, range(700)), ("valid", 2000, range(700, 900))):
        item, user = random.choice(items, n_rows), random.integers(5, size=n_rows)
        click = random.logistic(size=n_rows) < (vectors[item] * tastes[user]).sum(axis=1)
        frame = pd.DataFrame({"click": click, "user": user, "item": item})
        frame.to_csv(tmp_path / "log" / f"{split}.csv", index=False)
    given = Schema(columns=[{"name": "item", "role": "category", "vectors": str(tmp_path / "items.npy")}])
    data = prepare_data(tmp_path / "log", tmp_path, given=given).dataset
    assert auc_of(data, l2=0.01, side_vectors=False) < 0.6 < 0.85 < auc_of(data, l2=0.01)
