import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from autoctr.models.embedding import NO_SLOT
from autoctr.training.optimisers import (
    GRDA_POWER,
    INITIAL_GATE,
    Adagrad,
    Adam,
    Ftrl,
    Grda,
    Lamb,
    Momentum,
    RmsProp,
    adam_rows,
    adam_rows_with_torch,
    decay_matrices,
    optimiser_named,
)
from autoctr.training.table_optimisers import RowWise, WholeTable, merge_rows, merge_rows_with_torch

lookups = st.lists(st.integers(0, 9), min_size=1, max_size=30).map(torch.tensor)


def merged(rows, gradients):
    return merge_rows(rows, gradients, lambda: np.full(10, NO_SLOT, np.int32))


@given(st.lists(lookups, min_size=1, max_size=4))
def test_row_adam_equals_torchs_sparse_adam_and_leaves_other_rows_alone(steps):
    torch.manual_seed(0)
    start = torch.randn(11, 3)
    ours, theirs = start.clone(), start.clone().requires_grad_()
    optimiser, reference = RowWise(ours, Adam(), decay=0), torch.optim.SparseAdam([theirs], lr=0.1)
    for step, rows in enumerate(steps, start=1):
        gradients = torch.randn(len(rows), 3)
        optimiser.step(*merged(rows, gradients), 0.1, step)
        theirs.grad = torch.sparse_coo_tensor(rows[None], gradients, (11, 3), check_invariants=True)
        reference.step()
    torch.testing.assert_close(ours, theirs.detach())
    assert torch.equal(ours[10], start[10])


@given(lookups)
def test_the_gpus_row_step_equals_the_cpus(rows):
    torch.manual_seed(0)
    gradients, start, moments = torch.randn(len(rows), 3), torch.randn(10, 3), torch.rand(10, 2, 3)
    by_numba, by_torch = (start.clone(), moments.clone()), (start.clone(), moments.clone())
    adam_rows(*by_numba, *merged(rows, gradients), 0.1)
    adam_rows_with_torch(*by_torch, *merge_rows_with_torch(rows, gradients), 0.1)
    torch.testing.assert_close(by_numba, by_torch)


def test_whole_table_l2_is_a_penalty_in_the_loss():
    torch.manual_seed(0)
    ours = torch.randn(10, 3)
    theirs = ours.clone().requires_grad_()
    optimiser, reference = WholeTable(ours, Adam(), l2=0.3), torch.optim.Adam([theirs], lr=0.1)
    for step in range(1, 5):
        # All rows in their order are taken as the table's own gradient, and in another order they are not.
        rows = [torch.randint(10, (4,)), torch.arange(10), torch.randperm(10), torch.randint(10, (4,))][
            step - 1
        ]
        gradients = torch.randn(len(rows), 3)
        optimiser.step(*merged(rows, gradients), 0.1, step)
        reference.zero_grad()
        ((theirs[rows] * gradients).sum() + 0.3 / 2 * theirs.square().sum()).backward()
        reference.step()
    torch.testing.assert_close(ours, theirs.detach())


def test_weight_decay_is_adamws_and_spares_all_but_matrices():
    torch.manual_seed(0)
    ours = [torch.randn(3, 4), torch.randn(4)]
    theirs = [weight.clone().requires_grad_() for weight in ours]
    reference = torch.optim.AdamW(
        [{"params": theirs[:1]}, {"params": theirs[1:], "weight_decay": 0}], 1e-3, weight_decay=2
    )
    moments = list(map(Adam().start, ours))
    for step in range(1, 21):
        gradients = list(map(torch.randn_like, ours))
        for weight, gradient in zip(theirs, gradients, strict=True):
            weight.grad = gradient.clone()
        reference.step()
        decay_matrices(ours, 2, 1e-3)
        Adam().step(ours, gradients, moments, 1e-3, step)
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=0)


def test_a_row_pays_the_decay_that_it_missed():
    table = torch.ones(2, 1)
    optimiser = RowWise(table, Adam(), decay=0.5)
    for step in range(1, 11):
        optimiser.step(torch.tensor([0]), torch.zeros(1, 1), 0.1, step)
    assert table[1] == 1
    optimiser.settle(slice(None))
    assert table.flatten().tolist() == pytest.approx([math.exp(-0.5)] * 2)


@given(st.floats(0.1, 5), st.integers(1, 10**6), st.floats(0, 1))
def test_grda_reaches_its_threshold_at_the_last_step_of_any_run(threshold, n_steps, share):
    gates, step = torch.zeros(1), max(1, round(share * n_steps))
    Grda(gates, threshold, n_steps).step(torch.zeros(1), step)
    assert gates.item() == pytest.approx(
        max(INITIAL_GATE - threshold * (step / n_steps) ** GRDA_POWER, 0), abs=1e-6
    )


def test_a_closed_gate_can_reopen_with_either_sign():
    gates = torch.zeros(1)
    grda = Grda(gates, final_threshold=1, n_steps=1)
    grda.step(torch.zeros(1), 1)
    assert gates.item() == 0
    grda.step(torch.tensor([2.0]), 1)
    assert gates.item() == pytest.approx(INITIAL_GATE - 2 + 1)


def trained(rule, start, gradients, rate=0.01):
    weights, moments = start.clone(), rule.start(start)
    for step, gradient in enumerate(gradients, start=1):
        rule.step([weights], [gradient], [moments], rate / rule.rate_factor, step)
    return weights


@pytest.mark.parametrize(
    ("rule", "reference"),
    [
        (Adagrad(), lambda weights: torch.optim.Adagrad(weights, 0.01, eps=1e-8)),
        (Momentum(), lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9)),
        (RmsProp(), lambda weights: torch.optim.RMSprop(weights, 0.01)),
    ],
)
def test_a_rule_equals_torchs(rule, reference):
    torch.manual_seed(0)
    start, gradients = torch.randn(4, 3), torch.randn(5, 4, 3)
    optimiser = reference([theirs := start.clone().requires_grad_()])
    for theirs.grad in gradients:
        optimiser.step()
    torch.testing.assert_close(trained(rule, start, gradients), theirs.detach())


@given(st.sampled_from([0.0, 0.5, 2.0]), st.integers(0, 99))
def test_ftrl_follows_its_formula(l1, seed):
    torch.manual_seed(seed)
    gradients, alpha = torch.randn(6, 20).double(), 0.1
    weights, z, n = torch.zeros(3, 20).double()
    for gradient in gradients:
        z = z + gradient - weights * ((n + gradient**2).sqrt() - n.sqrt()) / alpha
        n = n + gradient**2
        weights = torch.where(z.abs() <= l1, 0, -(z - z.sign() * l1) * alpha / (Ftrl.beta + n.sqrt()))
    torch.testing.assert_close(trained(Ftrl(l1), 0 * weights, gradients, alpha), weights)


@given(st.floats(0.01, 30))
def test_lambs_step_is_in_proportion_to_the_weights(norm):
    start = torch.full((4,), norm / 2)
    moved = trained(Lamb(), start, torch.tensor([[1.0, -2, 3, 0]]))
    assert (moved - start).norm().item() == pytest.approx(0.01 * min(norm, 10), rel=1e-3)


@pytest.mark.parametrize("name", ["adagrad", "ftrl", "sgd", "rmsprop", "lamb"])
def test_a_row_step_is_the_dense_step_of_its_rows_and_leaves_the_others_alone(name):
    torch.manual_seed(0)
    rule, rows, start, gradients = (
        optimiser_named(name),
        torch.tensor([3, 1]),
        torch.randn(5, 1),
        torch.randn(4, 2, 1),
    )
    optimiser = RowWise(table := start.clone(), rule, decay=0)
    for step, gradient in enumerate(gradients, start=1):
        optimiser.step(rows, gradient, 0.01 / rule.rate_factor, step)
    torch.testing.assert_close(table[rows], trained(rule, start[rows], gradients))
    assert torch.equal(table[::2], start[::2])


def test_row_wise_adagrad_divides_by_the_mean_square_of_a_row():
    optimiser = RowWise(table := torch.zeros(1, 2), Adagrad(), decay=0)
    optimiser.step(torch.tensor([0]), torch.tensor([[1.0, 7]]), 1 / Adagrad.rate_factor, 1)
    assert table[0].tolist() == pytest.approx([-1 / 5, -7 / 5])
