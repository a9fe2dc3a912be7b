import numpy as np
import pytest

from autoctr.models.trees import Forest, TreeInputs, TreesPredictor
from autoctr.runtime.plan import Part, ScoringPlan
from autoctr.training.loop import Training
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.distilled import Distiller, distilled_parameters
from tests.support import spec_and_recipe


@pytest.mark.parametrize(
    ("of_best", "of_members", "expected"), [(0, [0], 0), (0, [0, 2], 2), (3, [0], 3), (0, [13], 4)]
)
def test_the_distilled_net_gets_crosses_that_the_best_model_did_without(data, of_best, of_members, expected):
    members = [{"n_crosses": n_crosses} for n_crosses in of_members]
    assert distilled_parameters(data, {"n_crosses": of_best}, members)["n_crosses"] == expected


def test_the_net_follows_the_winner_and_does_without_the_fields_that_the_winner_ignores(prepared):
    data = prepared.dataset
    ignored = [index for index, field in enumerate(data.counts) if field.name in ("user", "price")]
    spec, recipe = spec_and_recipe(data, "deepfm")
    training = Training(spec.replace(unread=ignored), recipe, data.train, data.valid, RunOptions())
    training.finish()
    teacher = ScoringPlan(prepared.encoder, [Part(1, training.predictor, {})])
    constant = TreesPredictor(TreeInputs.of(data.counts), Forest.constant(0))
    part = Distiller(data, teacher, RunOptions()).distilled(distilled_parameters(data, {}, []), constant)
    unread = part.predictor.network.spec.unread
    assert len(ignored) == 2
    assert set(ignored) <= set(unread) < set(range(len(data.counts)))
    target = teacher.logits(data.valid)
    assert np.var(part.predictor.logits(data.valid) - target) < 0.1 * np.var(target)
