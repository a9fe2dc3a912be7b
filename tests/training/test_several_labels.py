from dataclasses import replace

import numpy as np
import pytest
import torch

from autoctr.models.batch import Feed
from autoctr.models.network import Network, Tower, product_logit
from autoctr.models.predictor import Predictor
from autoctr.models.spec import MODELS
from autoctr.training.loop import Training
from autoctr.training.metrics import final_scores, loss
from autoctr.training.objective import LabelObjective
from autoctr.training.run import RunOptions
from autoctr.tuning.finishing.ensemble import ensemble_weights
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings
from autoctr.tuning.trials.range_test import range_test
from tests.support import outcome_log, prepare_data, spec_and_recipe


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    frame = outcome_log()
    frame.loc[::4, "spend"] = frame.loc[1::4, "shelf"] = frame.loc[2::9, "click"] = None
    labels = {"label": "click", "other_labels": ["bought", "spend", "shelf"]}
    return prepare_data(frame, tmp_path_factory.mktemp("several"), **labels).dataset


@pytest.mark.parametrize(
    "parameters",
    [
        {"model": "trees"},
        {"model": "lr", "learning_rate": 0.03},
        {"model": "deepfm", "amount_loss": "squared", "esmm": False},
        {"model": "mlp", "sharing": "mmoe", "amount_loss": "ziln"},
        {"model": "finalmlp", "sharing": "ple"},
        {"model": "mlp", "sharing": "ple", "expert_width": 0},
    ],
    ids=str,
)
def test_one_model_learns_every_label_and_is_stored(several, parameters):
    settings = TrialSettings.from_parameters(
        {"mlp.width": 16, "learning_rate": 0.01, "epochs": 10} | parameters
    )
    run = settings.learner(several, Findings()).run_on(several.train, several.valid, RunOptions())
    run.finish()
    logits = Predictor.from_bytes(run.predictor.to_bytes()).logits(several.valid)
    found = final_scores(several.valid, logits)
    assert list(found.labels) == ["bought", "spend", "shelf"]
    assert max(label.normalised_entropy for label in (found, *found.labels.values())) < 0.95
    assert found.labels["spend"].predicted_over_observed == pytest.approx(1, abs=0.25)
    assert found.logloss == pytest.approx(run.best.scores.logloss, abs=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_gives_every_logit_and_esmm_keeps_its_order(several, model):
    spec, _ = spec_and_recipe(several, model, sharing="mmoe", amount_loss="ziln")
    logits = Network(spec)(Feed(several.valid, spec).take(slice(50)))
    assert logits.shape == (50, 6)
    assert (logits[:, 1] <= logits[:, 0]).all()


def test_the_product_of_two_chances_stays_in_logs():
    first, second = torch.tensor([[-30.0, 0, 2, 30], [-30, 1, -3, 1]]).double()
    torch.testing.assert_close(
        product_logit(first, second).sigmoid().log(), (first.sigmoid() * second.sigmoid()).log()
    )


def gradients(data, kept_label, **parameters):
    spec, recipe = spec_and_recipe(data, "mlp", esmm=False, **parameters)
    network = Network(spec)
    batch = Feed(data.train, spec).take(slice(200))
    labels = torch.where(torch.arange(4) == kept_label, batch.labels, torch.nan)
    LabelObjective(data.train, recipe)(network, replace(batch, labels=labels))[1].backward()
    [tower] = network.towers
    return [
        [any(weight.grad.any() for weight in part.parameters()) for part in parts]
        for parts in (tower.heads, tower.experts)
    ]


@pytest.mark.parametrize("expert_width", [0, 32])
def test_a_missing_label_adds_no_gradient_and_none_reaches_anothers_experts(several, expert_width):
    heads, experts = gradients(several, 2, sharing="ple", expert_width=expert_width)
    assert heads == [False, False, True, False]
    assert experts == [True, False, False, True, False]


@pytest.mark.parametrize("sharing", ["mmoe", "ple"])
def test_experts_share_one_tower_unless_they_are_to_be_copies(several, sharing):
    def n_towers(**parameters):
        spec, _ = spec_and_recipe(several, "mlp", sharing=sharing, **parameters)
        return sum(isinstance(module, Tower) for module in Network(spec).modules())

    assert (n_towers(), n_towers(expert_width=0)) == (1, {"mmoe": 2, "ple": 5}[sharing])


def test_one_copy_of_the_tower_is_the_shared_bottom(several):
    outputs = []
    for parameters in ({"sharing": "bottom"}, {"sharing": "mmoe", "experts": 1, "expert_width": 0}):
        torch.manual_seed(0)
        spec, _ = spec_and_recipe(several, "mlp", **parameters)
        outputs.append(Network(spec)(Feed(several.valid, spec).take(slice(9))))
    assert outputs[0].equal(outputs[1])


def test_each_label_weighs_the_members_for_itself(several):
    rows = several.valid
    labels = np.nan_to_num(rows.all_labels)
    clicker, spender = np.zeros((2, len(rows), 6))
    clicker[:, 0] = 4 * labels[:, 0] - 2
    spender[:, 2] = np.log(labels[:, 2] + 1)
    weights = ensemble_weights([clicker, spender], rows, "logloss")
    assert (weights[0][0], weights[1][2]) == (1, 1)
    assert loss(rows, weights[0] * clicker + weights[1] * spender, "logloss") == loss(
        rows, clicker, "logloss"
    )


def test_the_range_test_finds_a_rate_that_trains_well(data):
    spec, recipe = spec_and_recipe(data, "deepfm", l2=1e-3)

    def run(rate):
        return Training(spec, recipe.replace(learning_rate=rate), data.train, data.valid, RunOptions())

    found, curve = range_test(run(1e-4), 1e-4)
    assert curve[0][0] == pytest.approx(1e-7)
    runs = [run(rate) for rate in (found, 1e-4)]
    for training in runs:
        training.finish()
    assert runs[0].best.scores.logloss < runs[1].best.scores.logloss - 0.05
