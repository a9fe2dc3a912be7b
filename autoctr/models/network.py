"""Builds the network that a spec describes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoctr.models.architecture import Tower
from autoctr.models.batch import Batch, Features, Shape
from autoctr.models.block import Block
from autoctr.models.cooccurrence import Cooccurrence
from autoctr.models.embedding import Embedding
from autoctr.models.heads import logits_and_shapes, shared_tower
from autoctr.models.inputs import FromPast, Items, Pieces
from autoctr.models.layers import Dropout
from autoctr.models.products import Products
from autoctr.models.spec import NetworkSpec
from autoctr.models.table_network import TableNetwork

_INITIAL_EXTRA_SPREAD = 0.05


class Network(TableNetwork):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        n_fields = len(spec.fields)
        size = spec.embedding_size
        n_signals = len(spec.signals)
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
        self._n_more_linear = shape.n_outputs - 1 if self._reads_linear else 0
        """Each value has a linear weight for each later output too, at the end of its extras."""
        self._keepers = [block for block in self.modules() if isinstance(block, Block) and block.table_width]
        self._extra_widths = [self.products.triple_width, *(block.table_width for block in self._keepers)]
        self.embedding = Embedding(spec.fields, size, sum(self._extra_widths) + self._n_more_linear)
        self.embedding.spread_out(slice(size, -1 - self._n_more_linear), _INITIAL_EXTRA_SPREAD)
        self.pieces = Pieces(spec) if spec.numbers == "piecewise" else None
        self.items = Items(spec) if spec.histories or spec.with_vectors else None
        self.cooccurrence: Cooccurrence | None = None
        """Set only while the network trains."""
        self.from_past = FromPast(spec, spec.past) if spec.past else None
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
        own = self.kept_by_blocks(features)
        return self.end(sum((tower(features, own) for tower in self.towers), start=start)), loss

    def begin(self, batch: Batch) -> tuple[Features, Tensor, Tensor | None]:
        """All that comes before the towers: their input, what their terms add to, and the auxiliary loss."""
        if self.from_past:
            batch = self.from_past(batch)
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
        own = features.own[:, :, : sum(self._extra_widths)].split(self._extra_widths, dim=2)[1:]
        return dict(zip(self._keepers, own, strict=True))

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
        if self.spec.signals:
            flat.append(self.spec.signal_scale * batch.signals.flatten(1))
            linear = linear + flat[-1] @ self.signal_weights if self._reads_linear else linear
        if self.from_past and batch.past is not None:
            flat.append(self.spec.signal_scale * batch.past)
            linear = linear + flat[-1] @ self.from_past.weights if self._reads_linear else linear
        products = self.products(vectors, triple_vectors)
        if self._n_flat_products:
            flat.append(products)
        joined = torch.cat([vectors.flatten(1), *flat], dim=1) if flat else vectors.flatten(1)
        features = Features(vectors, self.input_dropout(joined), linear, products, extras)
        return features, loss
