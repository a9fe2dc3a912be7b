import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from autoctr.rows import Rows
from autoctr.tasks.amount import Amount
from autoctr.tasks.binary import BINARY
from autoctr.tasks.classes import Classes
from autoctr.tasks.outputs import Outputs
from autoctr.training.metrics import final_scores

CLASSES = Classes(("a", "b", "c"))


def amounts(seed, n_rows=300):
    random = np.random.default_rng(seed)
    labels = ((random.random(n_rows) < 0.5) * random.lognormal(4, size=n_rows)).astype(np.float32)
    return Rows((), labels, random.random(n_rows), task=Amount(40)), random.normal(3.5, 0.5, n_rows)


def classes(seed, n_rows=300):
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=n_rows).astype(np.uint8)
    return Rows((), labels, random.random(n_rows), task=CLASSES), random.normal(size=(n_rows, 3))


@given(st.integers(0, 1000))
def test_an_amount_is_scored_as_scikit_learn_does(seed):
    rows, logits = amounts(seed)
    found = final_scores(rows, logits)
    arguments = {"y_true": rows.labels, "y_pred": np.exp(logits), "sample_weight": rows.weights}
    assert found.deviance == pytest.approx(metrics.mean_tweedie_deviance(power=1.5, **arguments))
    assert found.rmse == pytest.approx(metrics.root_mean_squared_error(**arguments))
    assert final_scores(rows, np.log(rows.labels + 0.01)).gini == pytest.approx(1)


@given(st.integers(0, 1000))
def test_a_class_is_scored_as_scikit_learn_does(seed):
    rows, logits = classes(seed)
    found = final_scores(rows, logits)
    probabilities = torch.tensor(logits).softmax(1).numpy()
    assert found.logloss == pytest.approx(
        metrics.log_loss(rows.labels, probabilities, sample_weight=rows.weights)
    )
    assert found.accuracy == pytest.approx(
        metrics.accuracy_score(rows.labels, logits.argmax(1), sample_weight=rows.weights)
    )


@pytest.mark.parametrize("make", [amounts, classes])
def test_the_losses_and_their_derivatives_agree(make):
    rows, logits = make(0)
    tensor = torch.tensor(logits, requires_grad=True)
    loss = rows.task.tensor_loss(tensor, torch.tensor(rows.labels).double(), None)
    loss.backward()
    assert loss.item() == pytest.approx(rows.task.row_losses(rows.labels, logits).sum())
    np.testing.assert_allclose(-tensor.grad, rows.task.derivatives(rows.labels, logits)[0], atol=1e-5)


@pytest.mark.parametrize("loss", ["tweedie", "squared"])
def test_the_best_constant_amount_is_the_mean(loss):
    rows, _ = amounts(0)
    logit = torch.tensor(rows.task.constant_logit(rows), requires_grad=True)
    rows.task.with_loss(loss).tensor_loss(
        logit, torch.tensor(rows.labels), torch.tensor(rows.weights)
    ).backward()
    assert logit.grad == pytest.approx(0, abs=1e-3)


def test_ziln_is_the_likelihood_of_a_distribution_whose_mean_the_logit_gives():
    chance, sigma, mean = 0.5, 0.05 + 2.95 / 2, 30
    size = stats.lognorm(sigma, scale=mean / chance / np.exp(sigma**2 / 2))

    def loss(amount):
        tensors = (torch.tensor(values) for values in ([np.log(mean)], [[0.0, 1.0]], [amount]))
        return Amount(40).with_loss("ziln").tensor_shaped_loss(*tensors, None).item()

    assert chance * size.mean() == pytest.approx(mean)
    assert loss(0.0) == pytest.approx(-np.log(1 - chance))
    assert loss(90.0) - loss(5.0) == pytest.approx(np.log(5 * size.pdf(5) / (90 * size.pdf(90))), rel=1e-5)


def test_calibration_finds_a_planted_line():
    random = np.random.default_rng(0)
    truth = random.normal(3, 1, 20_000)
    rows = Rows((), random.gamma(2, np.exp(truth) / 2).astype(np.float32), task=Amount(30))
    np.testing.assert_allclose(
        rows.task.fit_calibration(rows, 2 * truth - 1)(2 * truth - 1), truth, atol=0.06
    )
    truth = random.normal(size=(20_000, 3))
    rows = Rows((), (truth + random.gumbel(size=truth.shape)).argmax(1).astype(np.uint8), task=CLASSES)
    assert CLASSES.fit_calibration(rows, 2 * truth).scale == pytest.approx(0.5, abs=0.02)


def test_a_class_that_training_lacked_is_wrong_and_teaches_nothing():
    labels, logits = np.array([3], np.uint8), np.zeros((1, 3))
    assert CLASSES.scores(Rows((), labels), logits) == {"accuracy": 0, "logloss": 14}
    assert CLASSES.tensor_loss(torch.tensor(logits), torch.tensor(labels), None) == 0


@given(st.integers(0, 1000))
def test_no_step_of_a_funnel_is_likelier_than_the_one_before(seed):
    outputs = Outputs(("buy", "click", "cart"), (BINARY,) * 3, (2, None, 1))
    logits = np.random.default_rng(seed).normal(size=(50, 3))
    buy, click, cart = outputs.predictions(logits).T
    assert ((buy <= cart) & (cart <= click)).all()
    np.testing.assert_allclose(outputs.tensor_predictions(torch.tensor(logits)), outputs.predictions(logits))
