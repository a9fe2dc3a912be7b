import numpy as np
import pytest
import torch

from autoctr.rows import Rows
from autoctr.tasks.binary import BINARY
from autoctr.training.batches import ShuffledRows
from autoctr.training.run import RunOptions
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from tests.support import prepare_data, request_log, spec_and_recipe


@pytest.fixture(scope="module")
def requests(tmp_path_factory):
    log = request_log(3000, size=5, appeal=1.5)
    return prepare_data(log, tmp_path_factory.mktemp("requests"), request="x7").dataset


@pytest.mark.parametrize("seed", range(5))
def test_the_true_probabilities_minimise_it_and_trees_get_its_gradient(seed):
    random = np.random.default_rng(seed)
    groups = np.sort(random.integers(6, size=40))
    weights = random.uniform(0.2, 3, 40)
    logits = random.normal(size=40)

    def gradient(labels):
        tensor = torch.tensor(logits, requires_grad=True)
        BINARY.tensor_list_loss(tensor, *map(torch.tensor, (labels, weights, groups))).backward()
        return tensor.grad.numpy()

    np.testing.assert_allclose(gradient(BINARY.predictions(logits)), 0, atol=1e-12)
    labels = random.integers(2, size=40).astype(float)
    slopes, curvatures = BINARY.list_derivatives(Rows((), labels, weights), logits, groups)
    np.testing.assert_allclose(-slopes, gradient(labels), atol=1e-12)
    assert np.abs(slopes).max() > 0.1
    assert curvatures.min() >= 0


def test_batches_hold_whole_requests_and_every_row_once(requests):
    spec, recipe = spec_and_recipe(requests, "lr", listwise=1, batch_size=200)
    source = ShuffledRows(requests.train, spec, recipe, 0, torch.device("cpu"))
    groups = torch.cat([batch.groups for batch in source.batches(0, source.steps_per_epoch)])
    assert groups.unique_consecutive(return_counts=True)[1].tolist() == [5] * (len(requests.train) // 5)


@pytest.mark.parametrize("model", ["deepfm", "trees"])
def test_a_model_trained_with_it_ranks_and_stays_calibrated(requests, model):
    def logits(listwise):
        settings = {"model": model, "listwise": listwise, "learning_rate": 0.01, "min_count": 50}
        learner = TrialSettings.from_parameters(settings).learner(requests, Findings())
        run = learner.run_on(requests.train, requests.valid, RunOptions())
        run.finish()
        return run.valid_logits()

    with_lists = logits(4)
    assert np.abs(with_lists - logits(0)).max() > 0.01
    assert BINARY.score("group_auc", requests.valid, with_lists) > 0.65
    assert BINARY.predictions(with_lists).mean() == pytest.approx(0.2, abs=0.02)
