import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from autoctr.models.batch import HIDDEN, PADDING, Batch, Feed
from autoctr.models.embedding import Embedding, Pieces
from autoctr.models.layers import Dropout
from autoctr.models.network import Network, score
from autoctr.models.predictor import Predictor
from autoctr.models.spec import MODELS, FieldSize
from autoctr.training.loop import Training
from autoctr.training.run import RunOptions
from tests.support import spec_and_recipe


@pytest.mark.parametrize("model", [*MODELS, "cross > mlp + flat & cin > mask > streams + fm"])
def test_every_model_trains_all_its_weights_and_survives_saving(model, data):
    parameters = {"mlp.norm": "batch", "mlp.dropout": 0.3, "numbers": "piecewise"}
    spec, recipe = spec_and_recipe(data, model, epochs=1, **parameters)
    torch.manual_seed(0)
    untrained = Network(spec)
    training = Training(spec, recipe, data.train, data.valid, RunOptions())
    training.finish()
    network, feed = training.network, Feed(data.valid, spec)
    assert training.best.scores.auc > 0.65
    assert not any(map(torch.equal, network.towers.parameters(), untrained.towers.parameters()))

    logits = score(network, feed)
    torch.testing.assert_close(network(feed.take(slice(5, 6))), logits[5:6])
    assert torch.equal(score(Predictor.from_bytes(training.predictor.to_bytes()).network, feed), logits)


def test_the_signals_scale_multiplies_them_and_is_saved(data):
    spec, recipe = spec_and_recipe(data, "deepfm", epochs=1, signal_scale=0.25)
    training = Training(spec, recipe, data.train, data.valid, RunOptions())
    training.finish()
    scaled = Predictor.from_bytes(training.predictor.to_bytes()).network
    unscaled = Network(spec.replace(signal_scale=1)).eval()
    unscaled.load_state_dict(scaled.state_dict())
    batch = Feed(data.valid, spec).take(slice(50))
    torch.testing.assert_close(scaled(batch), unscaled(replace(batch, signals=batch.signals / 4)))
    assert not torch.allclose(scaled(batch), unscaled(batch))


def test_a_stack_feeds_the_joined_outputs_upwards_and_towers_add(data):
    spec, _ = spec_and_recipe(data, "FM + flat & inner > mlp + linear")
    assert list(map(str, spec.towers)) == ["linear", "fm", "flat & inner > mlp"]
    network, batch = Network(spec), Feed(data.valid, spec).take(slice(9))
    features, _ = network.features(batch)
    _, inner, mlp = network.towers[2].blocks
    deep = network.towers[2].head(mlp.layers(torch.cat([features.flat, inner(features)], dim=1)))
    torch.testing.assert_close(network(batch), features.linear + inner(features).sum(dim=1) + deep[:, 0])


def test_rare_and_hidden_ids_share_a_row_and_lists_are_averaged():
    embedding = Embedding((FieldSize(ids=3), FieldSize(ids=2, tokens=3)), size=1, n_extras=0)
    embedding.table.data[:, 0] = torch.tensor([1.0, 2, 3, 10, 20, 100, 200, 400])
    ids, tokens = torch.tensor([[2, 1], [3, 1 | HIDDEN]]), torch.tensor([[1, 2, PADDING], [PADDING] * 3])
    vectors, _, _ = embedding(Batch(ids, torch.zeros(2, 2, 0), {1: tokens}, torch.zeros(2)))
    assert vectors.squeeze(2).tolist() == [[3, 20 + 300], [1, 10]]


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("lr", {}),
        ("mlp", {"mlp.dropout": 0.3, "mlp.width": 21}),
        ("mlp", {"mlp.dropout": 0.3, "mlp.norm": "batch", "embedding_size": 19}),
        ("masknet", {"mask.dropout": 0.1}),
        ("deepfm + aware", {"embedding_size": 19}),
        ("autofm", {}),
        ("dcnv2", {"cross.rank": 4, "cross.depth": 3}),
        ("cross > cross", {"cross.rank": 0, "cross.depth": 1}),
    ],
)
@pytest.mark.parametrize("is_bf16", [False, True], ids=["fp32", "bf16"])
def test_the_cpus_kernels_give_what_torch_gives(model, parameters, is_bf16, data, monkeypatch):
    spec, _ = spec_and_recipe(data, model, **parameters)
    torch.manual_seed(0)
    network, batch = Network(spec), Feed(data.valid, spec).take(slice(300))
    network.embedding.table.data.normal_(std=0.3)

    def logits_and_gradients(is_bf16):
        torch.manual_seed(0)
        with torch.autocast("cpu", enabled=is_bf16):
            logits = network(batch)
        found = torch.autograd.grad(logits.square().sum(), list(network.parameters()), materialize_grads=True)
        return [logits, *(gradient.to_dense() for gradient in found)]

    by_numba = logits_and_gradients(is_bf16)
    for module in ("embedding", "blocks", "layers", "products"):
        monkeypatch.setattr(f"autoctr.models.{module}.runs_on_numba", lambda tensor: False)
    for ours, torchs in zip(by_numba, logits_and_gradients(False), strict=True):
        assert (ours - torchs).norm() <= (0.1 if is_bf16 else 1e-4) * torchs.norm()


def test_many_rows_score_as_each_does_alone(data):
    spec, _ = spec_and_recipe(data, "dcnv2")
    network, feed = Network(spec).eval(), Feed(data.valid, spec)
    with torch.no_grad():
        torch.testing.assert_close(network(feed.take(slice(300)))[:7], network(feed.take(slice(7))))


def test_a_held_feed_gives_the_same_batches(data):
    spec, _ = spec_and_recipe(data, "mlp")
    for rows in (slice(5, 2500), np.random.default_rng(0).integers(len(data.train), size=99)):
        batches = (Feed(data.train, spec).take(rows), Feed(data.train, spec).held().take(rows))
        torch.testing.assert_close(*map(vars, batches), rtol=0, atol=0)


def test_the_piecewise_code_rises_without_jumps(data):
    pieces = Pieces(spec_and_recipe(data, "mlp")[0])
    code = pieces.code(torch.linspace(-2, 2, 401))
    assert 0 <= code.diff(dim=0).min() < code.diff(dim=0).max() < 0.03
    assert (code[0].unique().tolist(), code[-1].unique().tolist()) == ([-0.5], [0.5])


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    outputs = Dropout(share)(torch.ones(999, 301))
    assert (outputs == 0).float().mean().item() == pytest.approx(share, abs=0.005)
    assert outputs.mean().item() == pytest.approx(1, abs=0.02)


def test_training_runs_without_ray_optuna_mlflow_or_the_readers():
    code = "import sys, autoctr.training.loop; print({'ray', 'optuna', 'mlflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
