from itertools import combinations

import pytest
import torch

from autoctr.models.batch import Features, Shape
from autoctr.models.blocks import CrossSpec, FmSpec, GatesSpec, MlpSpec

SHAPE = Shape(n_fields=4, embedding_size=3, width=12, n_products=5)


@pytest.fixture
def features():
    torch.manual_seed(0)
    vectors = torch.randn(7, 4, 3)
    return Features(vectors, vectors.flatten(1), torch.randn(7), torch.randn(7, 5))


def test_fm_is_the_sum_over_pairs(features):
    naive = sum(
        (features.vectors[:, i] * features.vectors[:, j]).sum(1) for i, j in combinations(range(4), 2)
    )
    torch.testing.assert_close(FmSpec().build(SHAPE)(features), naive)


def test_gates_weigh_each_product(features):
    block = GatesSpec().build(SHAPE)
    block.gates.data = torch.tensor([0, 2.0, 0, 0, -1])
    torch.testing.assert_close(block(features), 2 * features.products[:, 1] - features.products[:, 4])


@pytest.mark.parametrize("rank", [0, 2])
def test_cross_layers_follow_dcnv2(features, rank):
    block = CrossSpec(depth=2, rank=rank).build(SHAPE)
    crossed = features.flat
    for layer in block.layers:
        matrix, bias = (
            (layer[1].weight @ layer[0].weight, layer[1].bias) if rank else (layer.weight, layer.bias)
        )
        crossed = features.flat * (crossed @ matrix.T + bias) + crossed
    torch.testing.assert_close(block(features), crossed @ block.output.weight[0])


def test_an_mlp_reads_products_only_if_told_to(features):
    other = Features(features.vectors, features.flat, features.linear, features.products + 1)
    for reads_products in (False, True):
        block = MlpSpec(reads_products=reads_products).build(SHAPE)
        assert torch.equal(block(features), block(other)) != reads_products
