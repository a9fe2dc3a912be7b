"""Builds the network that a spec describes."""

from typing import Self

import safetensors.torch
import torch
from torch import Tensor, nn

from autoctr.models.batch import Batch, Features, Shape
from autoctr.models.blocks import Gates
from autoctr.models.embedding import Embedding
from autoctr.models.normalisation import BatchNorm
from autoctr.models.products import Products
from autoctr.models.spec import NetworkSpec

_INITIAL_TRIPLE_SPREAD = 0.05


class Network(nn.Module):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.spec = spec
        n_fields, n_signals = len(spec.fields), len(spec.signals)
        self.products = Products(n_fields, spec.pairs, spec.triples)
        # A table row holds a value's vector, its vectors for triples, and its linear weight.
        self._row_parts = [spec.embedding_size, self.products.triple_width, 1]
        self.embedding = Embedding(spec.fields, sum(self._row_parts))
        with torch.no_grad():
            self.embedding.table[:, spec.embedding_size : -1].normal_(std=_INITIAL_TRIPLE_SPREAD)
        self.signal_weights = nn.Parameter(torch.zeros(n_fields * n_signals))
        self.bias = nn.Parameter(torch.zeros(()))
        width = n_fields * (spec.embedding_size + n_signals)
        shape = Shape(n_fields, spec.embedding_size, width, len(spec.tuples))
        self.blocks = nn.ModuleList(block.build(shape) for block in spec.blocks)

    def forward(self, batch: Batch) -> Tensor:
        features = self.features(batch)
        return sum((block(features) for block in self.blocks), start=self.bias)

    def features(self, batch: Batch) -> Features:
        vectors, triple_vectors, weights = self.embedding(batch).split(self._row_parts, dim=2)
        vectors = vectors.contiguous()
        flat, linear = vectors.flatten(1), weights.sum(dim=(1, 2))
        if self.spec.signals:
            signals = batch.signals.flatten(1)
            flat, linear = torch.cat([flat, signals], dim=1), linear + signals @ self.signal_weights
        return Features(vectors, flat, linear, self.products(vectors, triple_vectors))

    @property
    def gates(self) -> nn.Parameter | None:
        return next((block.gates for block in self.blocks if isinstance(block, Gates)), None)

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

    def to_bytes(self) -> bytes:
        """A safetensors file that carries its own spec."""
        weights = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        weights["spec"] = torch.tensor(list(self.spec.model_dump_json().encode()), dtype=torch.uint8)
        return safetensors.torch.save(weights)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        weights = safetensors.torch.load(content)
        with torch.random.fork_rng(devices=[]):
            network = cls(NetworkSpec.model_validate_json(weights.pop("spec").numpy().tobytes()))
        network.load_state_dict(weights)
        return network.eval()
