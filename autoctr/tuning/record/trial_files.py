"""The files that one trial keeps."""

import io

import numpy as np
from safetensors import SafetensorError

from autoctr.errors import DamagedFileError
from autoctr.models.predictor import Predictor
from autoctr.storage import Store
from autoctr.tasks.task import Array

CHECKPOINTS = "checkpoints"
_WEIGHTS = "weights.safetensors"
_LOGITS = "valid.npy"


class TrialFiles:
    """A trial's checkpoints while it runs, and its weights and validation logits once it has ended."""

    def __init__(self, trials: Store, name: int | str) -> None:
        self._store = trials / str(name)
        self.checkpoints = self._store / CHECKPOINTS

    def save(self, predictor: Predictor, valid_logits: Array) -> None:
        buffer = io.BytesIO()
        np.save(buffer, valid_logits)
        self._store.write(_LOGITS, buffer.getvalue())
        self._store.write(_WEIGHTS, predictor.to_bytes())

    def predictor(self) -> Predictor:
        content = self._read(_WEIGHTS)
        try:
            return Predictor.from_bytes(content)
        except (SafetensorError, ValueError, KeyError):
            raise DamagedFileError.unreadable(self._store.place_of(_WEIGHTS)) from None

    def valid_logits(self) -> Array:
        content = self._read(_LOGITS)
        try:
            return np.load(io.BytesIO(content))
        except (ValueError, EOFError):
            raise DamagedFileError.unreadable(self._store.place_of(_LOGITS)) from None

    def check(self) -> None:
        """Raise `DamagedFileError` unless the files of an ended trial can be read."""
        self.valid_logits()
        self.predictor()

    def _read(self, name: str) -> bytes:
        content = self._store.read(name)
        if content is None:
            raise DamagedFileError.missing(self._store.place_of(name))
        return content
