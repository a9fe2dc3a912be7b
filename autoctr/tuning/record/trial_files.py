"""The files that one trial keeps."""

import io

import numpy as np

from autoctr.data.arrays import Array
from autoctr.errors import StorageError
from autoctr.models.network import Network
from autoctr.storage import Store


class TrialFiles:
    """A trial's checkpoints while it runs, and its weights and validation logits once it has ended."""

    def __init__(self, trials: Store, name: int | str) -> None:
        self._store = trials / str(name)
        self.checkpoints = self._store / "checkpoints"

    def save(self, network: Network, valid_logits: Array) -> None:
        buffer = io.BytesIO()
        np.save(buffer, valid_logits)
        self._store.write("valid.npy", buffer.getvalue())
        self._store.write("weights.safetensors", network.to_bytes())

    def network(self) -> Network:
        return Network.from_bytes(self._read("weights.safetensors"))

    def valid_logits(self) -> Array:
        return np.load(io.BytesIO(self._read("valid.npy")))

    def _read(self, name: str) -> bytes:
        if (content := self._store.read(name)) is None:
            raise StorageError(f"{self._store.address}/{name} is missing")
        return content
