"""What the training loop needs of a network, be it one that scores rows or one that retrieves items."""

from typing import Self

import torch
from torch import Tensor, nn

from autoctr.models.batch import Batch
from autoctr.models.blocks.simple import Gates
from autoctr.models.embedding import Embedding
from autoctr.models.normalisation import BatchNorm
from autoctr.models.spec import NetworkSpec


class TableNetwork(nn.Module):
    """One table, whose gradient is sparse, and dense weights."""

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
        weights["spec"] = torch.tensor(list(self.spec.model_dump_json().encode()), dtype=torch.uint8)
        return weights

    @classmethod
    def from_tensors(cls, weights: dict[str, Tensor]) -> Self:
        with torch.random.fork_rng(devices=[]):
            network = cls(NetworkSpec.model_validate_json(weights.pop("spec").numpy().tobytes()))
        network.load_state_dict(weights)
        return network.eval()
