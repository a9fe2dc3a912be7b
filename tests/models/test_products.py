from functools import partial
from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from autoctr.models.products import (
    TRIPLE_SIZE,
    CpuPairs,
    Products,
    chunked_triple_products,
    triple_products,
)


@pytest.mark.parametrize("compute", [triple_products, partial(chunked_triple_products, n_elements=200)])
@given(n_rows=st.integers(1, 150), n_fields=st.integers(3, 6), size=st.integers(1, 5))
def test_triples_and_their_gradients_match_the_formula(compute, n_rows, n_fields, size):
    torch.manual_seed(n_rows)
    vectors = torch.randn(n_rows, n_fields, size, requires_grad=True)
    triples = list(combinations(range(n_fields), 3))[::2]
    naive = torch.stack(
        [(vectors[:, a] * vectors[:, b] * vectors[:, c]).sum(1) for a, b, c in triples], dim=1
    )
    ours = compute(vectors, torch.tensor(triples))
    incoming = torch.randn_like(naive)
    torch.testing.assert_close(ours, naive)
    torch.testing.assert_close(
        *(torch.autograd.grad(products, vectors, incoming) for products in (ours, naive))
    )


@given(n_rows=st.integers(1, 150), n_fields=st.integers(2, 6), size=st.integers(1, 20))
def test_pairs_and_their_gradients_match_the_formula(n_rows, n_fields, size):
    torch.manual_seed(n_rows)
    vectors = torch.randn(n_rows, n_fields, size, requires_grad=True)
    pairs = list(combinations(range(n_fields), 2))[::2]
    naive = torch.stack([(vectors[:, a] * vectors[:, b]).sum(1) for a, b in pairs], dim=1)
    passed_on, ours = CpuPairs.apply(vectors, torch.tensor(pairs))
    ours, naive = ours + passed_on[:, 0, :1], naive + vectors[:, 0, :1]
    incoming = torch.randn_like(naive)
    torch.testing.assert_close(ours, naive)
    torch.testing.assert_close(
        *(torch.autograd.grad(products, vectors, incoming) for products in (ours, naive))
    )


def test_only_the_chosen_tuples_come_out_each_normalised_alone():
    torch.manual_seed(0)
    vectors, short = 3 * torch.randn(500, 4, 6), 3 * torch.randn(500, 4, TRIPLE_SIZE)
    raw = torch.stack([(vectors[:, 1] * vectors[:, 3]).sum(1), short[:, :3].prod(1).sum(1)], dim=1)
    expected = (raw - raw.mean(0)) / raw.std(0, correction=0)
    torch.testing.assert_close(
        Products(4, ((1, 3),), ((0, 1, 2),))(vectors, short)[1], expected, atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("kind", [torch.float32, torch.float64], ids=["kernel", "torch"])
def test_among_many_fields_only_the_paired_ones_are_multiplied(kind):
    vectors, pairs = torch.randn(5, 3000, 4, dtype=kind), ((7, 2999), (3, 7))
    products = Products(3000, pairs, ()).to(kind).eval()
    naive = torch.stack([(vectors[:, a] * vectors[:, b]).sum(1) for a, b in pairs], dim=1)
    torch.testing.assert_close(products(vectors, torch.zeros(0))[1], products.norm(naive))
    assert products.fields.tolist() == [3, 7, 2999]
