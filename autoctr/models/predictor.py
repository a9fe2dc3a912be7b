"""What an ensemble holds: a trained model that can score rows, be saved and join an exported graph."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import ClassVar, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from autoctr.models.batch import Batch
from autoctr.models.spec import CounterSpec
from autoctr.rows import Rows
from autoctr.tasks.task import Array

_KINDS: dict[str, type["Predictor"]] = {}
_MODULES = {
    "network": "autoctr.models.network",
    "trees": "autoctr.models.trees",
    "retriever": "autoctr.models.finders",
    "neighbours": "autoctr.models.finders",
}
"""Where each kind is defined. Loading a model imports only the kinds that it holds."""


class Predictor(ABC):
    kind: ClassVar[str]
    scores_batches: ClassVar[bool] = False
    """Whether it has `traced_logits`, so that an ensemble's members can share a batch."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        """Register the class under the name by which its files are known."""
        if kind is not None:
            cls.kind = kind
            _KINDS[kind] = cls

    @property
    @abstractmethod
    def n_fields(self) -> int:
        """It reads this many of the encoder's first fields."""

    @property
    def lists(self) -> dict[int, int | None]:
        """The fields whose own values it reads: a history with its number of events, a list with None."""
        return {}

    @property
    def past(self) -> CounterSpec | None:
        """The counters that it reads, if any."""
        return None

    @property
    def plugins(self) -> set[str]:
        """The user's modules that it needs in order to load."""
        return set()

    @property
    def n_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.module.state_dict().values())

    @abstractmethod
    def logits(self, rows: Rows) -> Array:
        """Return each row's logit. Several threads may call this at once."""

    @property
    def module(self) -> nn.Module:
        """It holds the weights."""
        raise NotImplementedError

    def traced_logits(self, batch: Batch) -> Tensor:
        """Return the logits of a batch that has its own fields, with all signals."""
        raise NotImplementedError

    @abstractmethod
    def to_tensors(self) -> dict[str, Tensor]: ...

    @classmethod
    @abstractmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self: ...

    def to_bytes(self) -> bytes:
        """Return a safetensors file that needs nothing else to be loaded."""
        return safetensors.torch.save(self.to_tensors() | {"kind": text_tensor(self.kind)})

    @staticmethod
    def from_bytes(content: bytes) -> "Predictor":
        tensors = safetensors.torch.load(content)
        # The files of format 1 name no kind.
        kind = text_in(tensors.pop("kind")) if "kind" in tensors else "network"
        if kind not in _KINDS:
            import_module(_MODULES[kind])
        return _KINDS[kind].from_tensors(tensors)


def text_tensor(text: str) -> Tensor:
    """Text as the bytes of a tensor, to be stored beside weights."""
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def text_in(tensor: Tensor) -> str:
    return tensor.numpy().tobytes().decode()
