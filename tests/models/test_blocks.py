"""One contract for all blocks, and each block beside its formula."""

from dataclasses import replace
from itertools import combinations

import pytest
import torch
from torch.nn import functional

import tests.plugin_blocks  # noqa: F401
from autoctr.models.block import BLOCKS, Features, Shape
from autoctr.models.spec import MODELS, BlockSpec, towers_of
from autoctr.tuning.space.parameter import Parameter

M, K, ROWS = 4, 3, 7
PAIRS = list(combinations(range(M), 2))


def built(kind, n_fields=M, **settings):
    """A block with random weights, ready to score, and features for it."""
    torch.manual_seed(0)
    block = BlockSpec.of(kind, **settings).build(Shape(n_fields, K, n_fields * K, 5)).eval()
    for weights in block.parameters():
        weights.data.normal_(std=0.5)
    sizes = [(n_fields, K), (n_fields * K,), (), (5,), (n_fields, block.table_width)]
    return block, Features(*(torch.randn(ROWS, *size, requires_grad=True) for size in sizes))


def corners(kind):
    """The defaults, and each end of each range in the block's own space."""
    entries = {
        name: Parameter.model_validate(Parameter.long_form(e)) for name, e in BLOCKS[kind].SPACE.items()
    }
    return [{}, *({name: value} for name, p in entries.items() for value in p.choices or (p.low, p.high))]


@pytest.mark.parametrize("n_fields", [1, M])
@pytest.mark.parametrize("kind", list(BLOCKS))
def test_contract(kind, n_fields):
    for settings in corners(kind):
        block, features = built(kind, n_fields, **settings)
        outputs = block(features)
        assert outputs.shape == (ROWS, block.width)
        assert outputs.isfinite().all()
        one_row = Features(*(tensor[2:3] for tensor in vars(features).values()))
        torch.testing.assert_close(block(one_row), outputs[2:3], atol=1e-4, rtol=1e-4)

        block.train()(features).square().sum().backward()
        assert {name for name, tensor in vars(features).items() if tensor.grad is not None} == block.reads
        assert all(weights.grad is not None for weights in block.parameters())


def test_every_built_in_block_is_in_a_named_model():
    used = {block.kind for model in MODELS for tower in towers_of(model) for block in tower.blocks}
    assert used == {kind for kind, block in BLOCKS.items() if block.__module__.startswith("autoctr")}


def per_pair(formula):
    return lambda block, e, row: torch.cat(
        [formula(block, e[i], e[j], p).reshape(-1) for p, (i, j) in enumerate(PAIRS)]
    )


def pair_net(block, pair, *inputs):
    return (torch.cat(inputs) @ block.first[pair] + block.bias[pair, 0]).relu() @ block.second[pair]


def ffm(block, e, row):
    vectors = row.own.reshape(M, M - 1, -1)
    return torch.stack([vectors[i, j - 1] @ vectors[j, i] for i, j in PAIRS])


def pin(block, e, row):
    outputs = per_pair(lambda block, a, b, p: pair_net(block, p, a, b, a * b))(block, e, row)
    return (outputs - outputs.mean()) / (outputs.var(correction=0) + 1e-5).sqrt()


def afm(block, e, row):
    products = [e[i] * e[j] for i, j in PAIRS]
    attention = torch.cat([block.score(block.hidden(product).relu()) / 2 for product in products]).softmax(0)
    return sum(share * product for share, product in zip(attention, products, strict=True))


def fibinet(owner):
    def formula(block, e, row):
        reweighted = e * block.excite(block.squeeze(e.mean(1)).relu()).relu()[:, None]
        sides = list(enumerate([e, reweighted]))
        return torch.cat(
            [
                (v[i] @ block.matrices[n, owner(p, i)]) * v[j]
                for n, v in sides
                for p, (i, j) in enumerate(PAIRS)
            ]
        )

    return formula


def ccpm(block, e, row):
    padded, filters = functional.pad(e, (0, 0, 3, 3)), block.layers[0].weight
    return torch.stack([(padded[f : f + 7].T * kernel).sum().relu() for kernel in filters for f in range(M)])


def cin(block, e, row):
    maps, sums = e, []
    for layer in block.layers:
        weights = layer.weight.reshape(block.n_maps, len(maps), M)
        maps = torch.stack(
            [sum(w[i, j] * maps[i] * e[j] for i in range(len(maps)) for j in range(M)) for w in weights]
        )
        sums.append(maps.sum(1))
    return torch.cat(sums)


def autoint(block, e, row):
    for layer in block.layers:
        heads = zip(*layer.weight.reshape(*block.head_shape, -1).transpose(2, 3), strict=True)
        e = torch.cat(
            [((e @ q) @ (e @ k).T).softmax(1) @ (e @ v) + e @ r for q, k, v, r in heads], dim=1
        ).relu()
    return e.flatten()


def mlp(layers, x):
    for linear in layers[::3]:
        x = (linear.weight @ x + linear.bias).relu()
    return x


def dcnv2(block, e, row):
    x = row.flat
    for layer in block.layers:
        is_full = isinstance(layer, torch.nn.Linear)
        matrix, bias = (
            (layer.weight, layer.bias) if is_full else (layer[1].weight @ layer[0].weight, layer[1].bias)
        )
        x = row.flat * (matrix @ x + bias) + x
    return x


def masknet(block, e, row):
    x = row.flat
    for (first, _, second), (linear, norm, *_) in zip(block.masks, block.layers, strict=True):
        x = norm(linear.weight @ (second(first(row.flat).relu()) * x)).relu()
    return x


def finalmlp(block, e, row):
    a, b = (mlp(block.streams[n], row.flat * 2 * block.gate_logits[n].sigmoid()) for n in (0, 1))
    heads = zip(a.chunk(4), block.forms, b.chunk(4), strict=True)
    return block.linear.weight @ torch.cat([a, b]) + sum(left @ form @ right for left, form, right in heads)


FORMULAS = [
    ("linear", {}, lambda block, e, row: row.linear[None]),
    ("flat", {}, lambda block, e, row: row.flat),
    ("fm", {}, lambda block, e, row: sum(e[i] @ e[j] for i, j in PAIRS)[None]),
    ("gates", {}, lambda block, e, row: (block.gates * row.products).sum()[None]),
    ("inner", {}, per_pair(lambda block, a, b, p: a @ b)),
    ("weighted", {}, per_pair(lambda block, a, b, p: block.weights[p] * (a @ b))),
    ("kernel", {}, per_pair(lambda block, a, b, p: a @ block.kernels[p] @ b)),
    ("kernel", {"form": "diagonal"}, per_pair(lambda block, a, b, p: a @ block.kernels[p, 0].diag() @ b)),
    ("aware", {}, ffm),
    ("pair_mlp", {}, per_pair(lambda block, a, b, p: pair_net(block, p, a, b))),
    ("product_nets", {}, pin),
    ("pair_attention", {"temperature": 2}, afm),
    ("bilinear", {"matrix_per": "all"}, fibinet(lambda pair, left: 0)),
    ("bilinear", {"matrix_per": "field"}, fibinet(lambda pair, left: left)),
    ("bilinear", {"matrix_per": "pair"}, fibinet(lambda pair, left: pair)),
    ("convolution", {}, ccpm),
    ("cin", {"maps": 3}, cin),
    ("attention", {"depth": 2, "head_size": 2}, autoint),
    ("mlp", {"width": 8}, lambda block, e, row: mlp(block.layers, row.flat)),
    ("cross", {"rank": 0}, dcnv2),
    ("cross", {"rank": 2}, dcnv2),
    ("mask", {"width": 8}, masknet),
    ("streams", {"width": 16}, finalmlp),
]


@pytest.mark.parametrize(("kind", "settings", "formula"), FORMULAS)
def test_a_block_equals_its_formula(kind, settings, formula):
    block, features = built(kind, **settings)
    rows = [Features(*(tensor[row] for tensor in vars(features).values())) for row in range(ROWS)]
    naive = torch.stack([formula(block, row.vectors, row) for row in rows])
    torch.testing.assert_close(block(features), naive, atol=1e-4, rtol=1e-4)


def test_every_built_in_block_has_a_formula():
    assert {kind for kind, *_ in FORMULAS} == set(BLOCKS) - {"extremes"}


@pytest.mark.parametrize("kind", ["kernel", "weighted", "aware"])
def test_untrained_kernels_and_tied_vectors_give_fm(kind):
    fm, features = built("fm")
    block = BlockSpec.of(kind, **({"size": K} if kind == "aware" else {})).build(Shape(M, K, M * K, 0))
    tied = replace(features, own=features.vectors.repeat(1, 1, M - 1))
    torch.testing.assert_close(block(tied).sum(dim=1, keepdim=True), fm(features))
