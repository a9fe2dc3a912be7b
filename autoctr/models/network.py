"""The network that a spec describes: a table, towers of blocks, and experts for several labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.models.batch import Batch, Feed, lists_read
from autoctr.models.block import Block, Features, Shape
from autoctr.models.blocks import Gates
from autoctr.models.embedding import CounterInputs, Embedding, Mask, Pieces
from autoctr.models.layers import BatchNorm, Dropout, dense_type, weighted_sums
from autoctr.models.predictor import Predictor, text_in, text_tensor
from autoctr.models.products import Products
from autoctr.models.spec import CounterSpec, HeadsSpec, NetworkSpec, TowerSpec
from autoctr.rows import Rows
from autoctr.tasks.task import Array

if TYPE_CHECKING:
    from autoctr.models.cooccurrence import Cooccurrence

_INITIAL_EXTRA_SPREAD = 0.05
_HEAD_WIDTH = 16


class TableNetwork(nn.Module):
    """What training needs of a network that scores or retrieves: a sparse table, and dense weights."""

    embedding: Embedding

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.spec = spec

    @property
    def gates(self) -> nn.Parameter | None:
        return next((block.gates for block in self.modules() if isinstance(block, Gates)), None)

    @property
    def n_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.state_dict().values())

    @property
    def norms(self) -> list[BatchNorm]:
        return [module for module in self.modules() if isinstance(module, BatchNorm) and len(module.mean)]

    @torch.no_grad()
    def calibrate(self, batch: Batch) -> None:
        """Switch to scoring, with the normalisation statistics of these training rows."""
        self.eval()
        if norms := self.norms:
            for norm in norms:
                norm.is_calibrating = True
            self(batch)
            for norm in norms:
                norm.is_calibrating = False

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the weights, and the spec as the bytes of its JSON."""
        weights = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        return weights | {"spec": text_tensor(self.spec.model_dump_json())}

    @classmethod
    def from_tensors(cls, weights: dict[str, Tensor]) -> Self:
        with torch.random.fork_rng(devices=[]):
            network = cls(NetworkSpec.model_validate_json(text_in(weights.pop("spec"))))
        network.load_state_dict(weights)
        return network.eval()


class Network(TableNetwork):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        n_fields = len(spec.fields)
        size = spec.embedding_size
        n_signals = len(spec.signals)
        self._has_signals = n_signals > 0
        self.products = Products(n_fields, spec.pairs, spec.triples)
        # With no block to gate them, the chosen tuples' products join the flat input, as in IPNN.
        is_gated = any("products" in block.block.reads for block in spec.blocks)
        self._n_flat_products = 0 if is_gated else len(spec.tuples)
        width = n_fields * (size + n_signals) + size * len(spec.histories) + self._n_flat_products
        width += spec.past.width if spec.past else 0
        heads = spec.heads
        shape = Shape(n_fields, size, width, len(spec.tuples), heads.n_outputs if heads else 1)
        self.towers = nn.ModuleList(
            shared_tower(tower, shape, heads) if heads else Tower(tower, shape) for tower in spec.towers
        )
        self._reads_linear = any("linear" in b.block.reads for b in spec.blocks)
        self._reads_flat = heads is not None or any("flat" in b.block.reads or b.plugin for b in spec.blocks)
        self._n_more_linear = shape.n_outputs - 1 if self._reads_linear else 0
        """Each value has a linear weight for each later output too, at the end of its extras."""
        self._keepers = [block for block in self.modules() if isinstance(block, Block) and block.table_width]
        self._extra_widths = [self.products.triple_width, *(block.table_width for block in self._keepers)]
        self.embedding = Embedding(spec.fields, size, sum(self._extra_widths) + self._n_more_linear)
        self.embedding.spread_out(slice(size, -1 - self._n_more_linear), _INITIAL_EXTRA_SPREAD)
        self.pieces = Pieces(spec) if spec.numbers == "piecewise" else None
        self.items = _item_embeddings(spec) if spec.histories or spec.with_vectors else None
        self.cooccurrence: Cooccurrence | None = None
        """Set only while the network trains."""
        self.from_past = CounterInputs(spec.past) if spec.past else None
        self.mask = Mask(spec) if spec.past or spec.unread else None
        self.input_dropout = Dropout(spec.input_dropout)
        self.signal_weights = nn.Parameter(torch.zeros(n_fields * n_signals))
        if self._n_more_linear:
            n_numbers = n_fields * n_signals + (spec.past.width if spec.past else 0)
            self.more_weights = nn.Parameter(torch.zeros(n_numbers, self._n_more_linear))
        self.bias = nn.Parameter(torch.zeros(heads.n_outputs if heads else ()))

    def forward(self, batch: Batch) -> Tensor:
        return self.logits_in(self.outputs(batch)[0])

    def outputs(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """The logits with any shapes after them, and the histories' auxiliary loss as a mean over rows."""
        features, start, loss = self.begin(batch)
        kept = self.kept_by_blocks(features)
        return self.end(sum((tower(features, kept) for tower in self.towers), start=start)), loss

    def begin(self, batch: Batch) -> tuple[Features, Tensor, Tensor | None]:
        """All that comes before the towers: their input, what their terms add to, and the auxiliary loss."""
        if self.mask:
            batch = self.mask(batch)
        features, loss = self.features(batch)
        if not self._n_more_linear:
            return features, self.bias, loss
        numbers = torch.cat([batch.signals.flatten(1), *([] if batch.past is None else [batch.past])], 1)
        terms = features.own[:, :, -self._n_more_linear :].sum(dim=1)
        terms = terms + numbers @ self.more_weights if len(self.more_weights) else terms
        return features, self.bias + functional.pad(terms, (1, 0)), loss

    def end(self, total: Tensor) -> Tensor:
        return total.squeeze(1) if self.spec.heads is None else logits_and_shapes(total, self.spec.heads)

    def kept_by_blocks(self, features: Features) -> dict[Block, Tensor]:
        if not self._keepers:
            return {}
        columns = features.own[:, :, : sum(self._extra_widths)].split(self._extra_widths, dim=2)[1:]
        return dict(zip(self._keepers, columns, strict=True))

    def logits_in(self, outputs: Tensor) -> Tensor:
        if self.spec.heads is None or not any(self.spec.heads.shapes):
            return outputs
        width = sum(self.spec.heads.widths)
        return outputs[:, 0] if width == 1 else outputs[:, :width]

    def features(self, batch: Batch) -> tuple[Features, Tensor | None]:
        vectors, extras, linear = self.embedding(batch)
        has_others = self._keepers or self._n_more_linear
        triple_vectors = extras[:, :, : self.products.triple_width] if has_others else extras
        flat = []
        loss = None
        if self.cooccurrence:
            vectors = self.cooccurrence(vectors, batch.ids)
        if self.pieces:
            vectors = self.pieces(vectors, batch)
        if self.items:
            vectors, flat, loss = self.items(vectors, batch, self.embedding)
        if self._has_signals:
            flat.append(self._scaled(batch.signals.flatten(1)))
            linear = linear + weighted_sums(flat[-1], self.signal_weights) if self._reads_linear else linear
        if self.from_past and batch.past is not None:
            flat.append(self._scaled(batch.past))
            linear = (
                linear + weighted_sums(flat[-1], self.from_past.weights) if self._reads_linear else linear
            )
        vectors, products = self.products(vectors, triple_vectors)
        if self._n_flat_products:
            flat.append(products)
        joined = vectors.flatten(1)
        if flat and self._reads_flat:
            joined = torch.cat([part.to(dense_type(vectors)) for part in (joined, *flat)], dim=1)
        features = Features(vectors, self.input_dropout(joined), linear, products, extras)
        return features, loss

    def _scaled(self, signals: Tensor) -> Tensor:
        return signals if self.spec.signal_scale == 1 else self.spec.signal_scale * signals


def _item_embeddings(spec: NetworkSpec) -> nn.Module:
    from autoctr.models.sequences import ItemEmbeddings  # Most models are loaded without it.

    return ItemEmbeddings(spec)


class Tower(nn.Module):
    def __init__(self, spec: TowerSpec, shape: Shape) -> None:
        super().__init__()
        self._stages: list[list[Block]] = []
        for stage in spec.stages:
            self._stages.append([block.build(shape) for block in stage])
            shape = replace(shape, width=sum(block.width for block in self._stages[-1]))
        self.blocks = nn.ModuleList(block for stage in self._stages for block in stage)
        self.width = shape.width
        self.adds_up = all(block.adds_up for block in self._stages[-1])
        has_head = not self.adds_up and shape.n_outputs == 1
        self.head = nn.Linear(shape.width, 1, bias=False) if has_head else None

    def forward(self, features: Features, kept: Mapping[Block, Tensor]) -> Tensor:
        """Return the logit's term as [rows, 1] or, for several outputs, the numbers that their heads read.

        `kept` has the table columns of the blocks that keep any.
        """
        outputs = features.flat
        for stage in self._stages:
            given = features if outputs is features.flat else replace(features, flat=outputs)
            parts = [block(replace(given, own=kept[block]) if block in kept else given) for block in stage]
            outputs = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        if self.head is not None:
            return self.head(outputs)
        is_one_term = len(stage) == 1 and stage[0].width == 1
        return outputs if is_one_term or not self.adds_up else outputs.sum(dim=1, keepdim=True)


def shared_tower(spec: TowerSpec, shape: Shape, heads: HeadsSpec) -> nn.Module:
    """A tower that gives [rows, outputs]: each label's logits, and then its shapes."""
    tower = Tower(spec, shape)
    return _SharedTerm(tower, heads) if tower.adds_up else Experts(tower, spec, shape, heads)


class _SharedTerm(nn.Module):
    def __init__(self, tower: Tower, heads: HeadsSpec) -> None:
        super().__init__()
        self.tower = tower
        self.scales = nn.Parameter(torch.eye(1, heads.n_outputs))

    def forward(self, features: Features, kept: Mapping[Block, Tensor]) -> Tensor:
        return self.tower(features, kept) * self.scales


class Experts(nn.Module):
    """A shared bottom, MMoE (Ma et al., 2018) or PLE (Tang et al., 2020).

    Each label's gate mixes the shared experts and its own, for its head to read.
    An expert is a small layer on top of the one tower (Zhao et al., 2019), or else a copy of the tower.
    """

    def __init__(self, first: Tower, spec: TowerSpec, shape: Shape, heads: HeadsSpec) -> None:
        super().__init__()
        n_labels = len(heads.widths)
        self._n_shared = 1 if heads.sharing == "bottom" else heads.experts
        self._has_private = heads.sharing == "ple"
        n_experts = self._n_shared + self._has_private * n_labels
        width = heads.expert_width or first.width
        self.bottom = first if heads.expert_width else None
        self.experts = nn.ModuleList(
            [nn.Linear(first.width, width) for _ in range(n_experts)]
            if heads.expert_width
            else [first, *(Tower(spec, shape) for _ in range(n_experts - 1))]
        )
        self._n_mixed = self._n_shared + self._has_private
        self.gates = nn.Linear(shape.width, n_labels * self._n_mixed) if self._n_mixed > 1 else None
        sizes = map(sum, zip(heads.widths, heads.shapes, strict=True))
        self.heads = nn.ModuleList(_Head(width, size) for size in sizes)

    def forward(self, features: Features, kept: Mapping[Block, Tensor]) -> Tensor:
        found = self._experts_outputs(features, kept)
        if self.gates is None:
            return torch.cat([head(found[0]) for head in self.heads], dim=1)
        # Gates are few. With the rows last, their product and softmax are vectorised over the rows instead.
        logits = torch.addmm(self.gates.bias[:, None], self.gates.weight, features.flat.T)
        all_gates = logits.reshape(len(self.heads), self._n_mixed, -1, 1).softmax(dim=1)
        outputs = []
        for label, (head, gates) in enumerate(zip(self.heads, all_gates, strict=True)):
            mixed = found[: self._n_shared] + ([found[self._n_shared + label]] if self._has_private else [])
            outputs.append(head(sum(share * part for share, part in zip(gates, mixed, strict=True))))
        return torch.cat(outputs, dim=1)

    def _experts_outputs(self, features: Features, kept: Mapping[Block, Tensor]) -> list[Tensor]:
        if self.bottom is None:
            return [expert(features, kept) for expert in self.experts]
        # One product for all experts reads the tower's output once.
        weights, biases = map(torch.cat, zip(*(expert.parameters() for expert in self.experts), strict=True))
        outputs = functional.linear(self.bottom(features, kept), weights, biases).relu_()
        return list(outputs.split(len(biases) // len(self.experts), dim=1))


class _Head(nn.Module):
    """A linear layer, beside a small hidden one."""

    def __init__(self, width: int, n_outputs: int) -> None:
        super().__init__()
        self._sizes = [n_outputs, _HEAD_WIDTH]
        self.first = nn.Linear(width, n_outputs + _HEAD_WIDTH)
        self.last = nn.Linear(_HEAD_WIDTH, n_outputs, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        direct, hidden = self.first(inputs).split(self._sizes, dim=1)
        return direct + self.last(hidden.relu())


def logits_and_shapes(outputs: Tensor, heads: HeadsSpec) -> Tensor:
    """Put all logits first, with each step of a funnel as the product of its own chance and those before."""
    if not any(heads.shapes) and all(before is None for before in heads.steps_before):
        return outputs
    parts = outputs.split(
        [size for pair in zip(heads.widths, heads.shapes, strict=True) for size in pair if size], 1
    )
    remaining = iter(parts)
    alone: list[Tensor] = []
    shapes = []
    for n_shapes in heads.shapes:
        alone.append(next(remaining))
        shapes += [next(remaining)] if n_shapes else []

    def logits(label: int) -> Tensor:
        before = heads.steps_before[label] if heads.steps_before else None
        return alone[label] if before is None else product_logit(logits(before), alone[label])

    return torch.cat([*map(logits, range(len(alone))), *shapes], dim=1)


def product_logit(first: Tensor, second: Tensor) -> Tensor:
    """The logit of the product of two probabilities, without leaving logs."""
    return first - functional.softplus(functional.softplus(first) - second)


@torch.no_grad()
def score(network: TableNetwork, feed: Feed) -> Tensor:
    """The logit of each row."""
    return torch.cat(list(map(network, feed.in_order())) or [torch.zeros(0, device=feed.device)])


def logits_of(network: TableNetwork, rows: Rows) -> Array:
    return score(network, Feed(rows, network.spec)).double().numpy()


class NetworkPredictor(Predictor, kind="network"):
    scores_batches = True

    def __init__(self, network: Network) -> None:
        self.network = network

    @property
    def n_fields(self) -> int:
        return len(self.network.spec.fields)

    @property
    def lists(self) -> dict[int, int | None]:
        return lists_read(self.network.spec)

    @property
    def past(self) -> CounterSpec | None:
        return self.network.spec.past

    @property
    def plugins(self) -> set[str]:
        return {block.plugin for block in self.network.spec.blocks if block.plugin}

    def logits(self, rows: Rows) -> Array:
        return logits_of(self.network, rows)

    @property
    def module(self) -> nn.Module:
        return self.network

    def traced_logits(self, batch: Batch) -> Tensor:
        used = batch.signals.index_select(2, torch.tensor(self.network.spec.signals, dtype=torch.long))
        return self.network(replace(batch, signals=used))

    def to_tensors(self) -> dict[str, Tensor]:
        return self.network.to_tensors()

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        return cls(Network.from_tensors(tensors))
