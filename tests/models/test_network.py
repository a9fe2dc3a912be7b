import subprocess
import sys

import pytest
import torch

from autoctr.models.batch import PADDING, Batch
from autoctr.models.embedding import Embedding
from autoctr.models.feed import Feed, score
from autoctr.models.network import Network
from autoctr.models.spec import FieldSize
from autoctr.tuning.settings import MODELS
from tests.support import spec_and_recipe


@pytest.mark.parametrize("model", MODELS)
def test_contract(model, data):
    """Every model trains all its blocks, scores a row whatever its batch, and survives saving."""
    spec, _ = spec_and_recipe(data, model, **{"mlp.batch_norm": True, "mlp.dropout": 0.3})
    network, feed = Network(spec), Feed(data.valid, spec)
    network(feed.take(slice(64))).square().sum().backward()
    assert all(weight.grad.abs().sum() > 0 for weight in network.blocks.parameters())
    assert network.embedding.table.grad.is_sparse

    network.calibrate(feed.take(slice(256)))
    logits = score(network, feed)
    assert logits.shape == (len(data.valid),)
    torch.testing.assert_close(network(feed.take(slice(5, 6))), logits[5:6])
    assert torch.equal(score(Network.from_bytes(network.to_bytes()), feed), logits)


def test_rare_ids_share_a_row_and_lists_are_averaged():
    embedding = Embedding((FieldSize(ids=3), FieldSize(ids=2, tokens=3)), width=1)
    embedding.table.data = torch.tensor([1.0, 2, 3, 10, 20, 100, 200, 400]).unsqueeze(1)
    ids, tokens = torch.tensor([[2, 1], [3, 9]]), torch.tensor([[1, 2, PADDING], [PADDING] * 3])
    found = embedding(Batch(ids, torch.zeros(2, 2, 0), (tokens,), torch.zeros(2)))
    assert found.squeeze(2).tolist() == [[3, 20 + 300], [1, 10]]


def test_training_runs_without_ray_optuna_mlflow_or_the_readers():
    code = (
        "import sys, autoctr.training.loop; print({'ray', 'optuna', 'mlflow', 'duckdb'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
